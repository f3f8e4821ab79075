"""HTTP/1.1, as far as the stand-in's clients use it."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import parse_qsl

from lab.client import Json

HEAD = b"HTTP/1.1 %d %s\r\nContent-Type: application/json\r\n%s\r\n\r\n"


@dataclass
class Request:
    """A request, with its whole body."""

    method: str
    path: str
    query: dict[str, str]
    headers: dict[str, str]  # By lower-case name.
    body: bytes

    def json(self) -> Json:
        return json.loads(self.body or b"{}")


@dataclass
class Connection:
    """The server's end of a connection."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def next_request(self) -> Request:
        head = await self.reader.readuntil(b"\r\n\r\n")
        first_line, *lines = head.decode().rstrip().split("\r\n")
        method, target, _version = first_line.split(" ")
        path, _, query = target.partition("?")
        headers = {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        body = await self.reader.readexactly(int(headers.get("content-length", 0)))
        return Request(method, path, dict(parse_qsl(query)), headers, body)

    def reply(self, code: int, body: bytes) -> None:
        self.writer.write(_head(code, b"Content-Length: %d" % len(body)) + body)

    def begin_stream(self) -> None:
        self.writer.write(_head(200, b"Transfer-Encoding: chunked"))

    def send_chunk(self, chunk: bytes) -> None:
        self.writer.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def end_stream(self) -> None:
        self.send_chunk(b"")

    async def hold(self, seconds: float | None = None) -> None:
        """Waits for that long, or for ever. Raises if the client leaves first."""
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.reader.read(), seconds)
            raise ConnectionResetError


def encode(value: Json) -> bytes:
    return _ENCODER.encode(value).encode()


def _head(code: int, framing: bytes) -> bytes:
    return HEAD % (code, HTTPStatus(code).phrase.encode(), framing)


_ENCODER = json.JSONEncoder(separators=(",", ":"))
