"""An HTTP/2 client that sends what it is told, and reads only when it is told."""

import contextlib
import socket
import ssl
import struct
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lab.errors import Failure

DATA, HEADERS, RESET, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, ACK, END_HEADERS = 1, 1, 4
CANCEL = 8
INITIAL_WINDOW_SIZE = 4
STATUS_200 = 0x88
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def connect(port: int, ca: Path, window: int = 65535) -> "Connection":
    return Connection(secure(port, ca, "h2"), window)


def secure(port: int, ca: Path, protocol: str) -> ssl.SSLSocket:
    return _context(ca, protocol).wrap_socket(bare(port), server_hostname="localhost")


def bare(port: int) -> socket.socket:
    link = socket.create_connection(("127.0.0.1", port), 30)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


@cache
def _context(ca: Path, protocol: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=ca)
    context.set_alpn_protocols([protocol])
    return context


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def literal(text: str) -> bytes:
    """An HPACK string without Huffman coding (RFC 7541, 5.2)."""
    if len(text) < 127:
        return bytes([len(text)]) + text.encode()
    length = bytearray([127])
    rest = len(text) - 127
    while rest >= 128:
        length.append(128 | rest % 128)
        rest //= 128
    return bytes([*length, rest]) + text.encode()


class Connection:
    """One connection. `window` is how much of each reply the server may send."""

    def __init__(self, link: ssl.SSLSocket, window: int = 65535) -> None:
        self.link = link
        self._next_stream = 1
        settings = frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window))
        link.sendall(PREFACE + settings + frame(SETTINGS, ACK, 0))

    def request(self, count: int, path: str, token: str = "", method: str = "GET", body: bytes = b"") -> range:
        """Sends `count` requests in one write, and returns their streams. A `body` is left unfinished."""
        fields = {":method": method, ":scheme": "https", ":authority": "localhost", ":path": path}
        if token:
            fields["authorization"] = f"Bearer {token}"
        block = b"".join(b"\0" + literal(name) + literal(value) for name, value in fields.items())
        streams = range(self._next_stream, self._next_stream + 2 * count, 2)
        self._next_stream = streams.stop
        flags = END_HEADERS if body else END_HEADERS | END_STREAM
        frames = [frame(HEADERS, flags, stream, block) for stream in streams]
        frames += [frame(DATA, 0, stream, body) for stream in streams if body]
        self.link.sendall(b"".join(frames))
        return streams

    def await_replies(self, count: int, data_bytes: int = 0) -> None:
        """Reads until `count` replies have begun with a 200, and have brought `data_bytes` together."""
        self.link.sendall(frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 2 * data_bytes + 1)))
        while count > 0 or data_bytes > 0:
            head = self._read(9)
            payload = self._read(int.from_bytes(head[:3], "big"))
            if head[3] == HEADERS and STATUS_200 not in payload[:4]:
                raise Failure("a watch was refused")
            count -= head[3] == HEADERS
            data_bytes -= len(payload) if head[3] == DATA else 0

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            if not (more := self.link.recv(length - len(data))):
                raise Failure("the connection was closed")
            data += more
        return data

    def cancel(self, streams: Sequence[int]) -> None:
        self.link.sendall(b"".join(frame(RESET, 0, stream, struct.pack(">I", CANCEL)) for stream in streams))

    def discard(self) -> None:
        """Reads and forgets what has come, which opens no window."""
        timeout = self.link.gettimeout()
        self.link.setblocking(False)
        with contextlib.suppress(ssl.SSLWantReadError, socket.timeout):
            while self.link.recv(1 << 16):
                pass
        self.link.settimeout(timeout)
