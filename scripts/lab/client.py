"""A small HTTPS client, for setting things up and for what h2load cannot time."""

from __future__ import annotations

import contextlib
import http.client
import json
import ssl
from pathlib import Path
from typing import Any

from .errors import Failure

Json = Any


class Client:
    """One kept-alive HTTP/1.1 connection to a loopback port."""

    def __init__(self, port: int, ca: Path, token: str) -> None:
        context = ssl.create_default_context(cafile=ca)
        self._connection = http.client.HTTPSConnection("127.0.0.1", port, context=context, timeout=30)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def status(self, path: str) -> int:
        """The status of a GET."""
        response = self._send("GET", path)
        response.read()
        return response.status

    def call(self, method: str, path: str, body: Json = None) -> bytes:
        """The whole reply to a request that must succeed."""
        return self.open(method, path, body).read()

    def open(self, method: str, path: str, body: Json = None) -> http.client.HTTPResponse:
        """The unread reply to a request that must succeed."""
        response = self._send(method, path, body)
        if response.status >= 300:
            raise Failure(f"{method} {path} gave {response.status}: {response.read()[:300]!r}")
        return response

    def close(self) -> None:
        self._connection.close()

    def _send(self, method: str, path: str, body: Json = None) -> http.client.HTTPResponse:
        content = None if body is None else json.dumps(body).encode()
        try:
            self._connection.request(method, path, content, self._headers)
            return self._connection.getresponse()
        except (OSError, http.client.HTTPException):
            self.close()  # The next request then connects afresh.
            raise


def connect(port: int, ca: Path, token: str) -> contextlib.AbstractContextManager[Client]:
    return contextlib.closing(Client(port, ca, token))
