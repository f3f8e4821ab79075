"""A small HTTPS client, for setting things up and for what h2load cannot time."""

from __future__ import annotations

import contextlib
import http.client
import json
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .process import Failure

Json = Any


class Client:
    """One kept-alive HTTP/1.1 connection to a loopback port."""

    def __init__(self, port: int, ca: Path, headers: Mapping[str, str]) -> None:
        context = ssl.create_default_context(cafile=ca)
        self.connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
        self.headers = {**headers, "Content-Type": "application/json"}

    def send(self, method: str, path: str, body: Json = None) -> http.client.HTTPResponse:
        try:
            self.connection.request(method, path, None if body is None else json.dumps(body).encode(), self.headers)
            return self.connection.getresponse()
        except (OSError, http.client.HTTPException):
            self.connection.close()  # The next request then connects afresh.
            raise

    def status(self, path: str) -> int:
        response = self.send("GET", path)
        response.read()
        return response.status

    def call(self, method: str, path: str, body: Json = None) -> bytes:
        return self.open(method, path, body).read()

    def open(self, method: str, path: str, body: Json = None) -> http.client.HTTPResponse:
        response = self.send(method, path, body)
        if response.status >= 300:
            raise Failure(f"{method} {path} gave {response.status}: {response.read()[:300]!r}")
        return response


@contextlib.contextmanager
def connect(port: int, ca: Path, token: str) -> Iterator[Client]:
    client = Client(port, ca, {"Authorization": f"Bearer {token}"})
    with contextlib.closing(client.connection):
        yield client
