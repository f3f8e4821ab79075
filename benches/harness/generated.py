"""A stand-in apiserver that makes up its lists, since a real one would take many minutes to store 200,000 tokens."""

import contextlib
import json
import ssl
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from lab.client import Json

from . import rancher

VERSION = "1000000"
CREATED = "2025-01-01T00:00:00Z"


class Server(ThreadingHTTPServer):
    """The collections, and how far the proxy has got with each."""

    request_queue_size = 128

    def __init__(self, tokens: int) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.collections: dict[str, tuple[int, Callable[[int], Json]]] = {
            "clusterauthtokens": (tokens, rancher.token_object),
            "secrets": (tokens, rancher.secret_object),
            "clusteruserattributes": (rancher.users_for(tokens), rancher.user_object),
            "configmaps": (0, lambda _: None),
        }
        self.expired = threading.Event()
        self.listed: set[str] = set()
        self.watched: set[str] = set()

    def is_watched(self) -> bool:
        """Whether every collection has been listed to its end and then watched, since the last expiry."""
        return self.watched == self.collections.keys()

    def expire_watches(self) -> None:
        """Ends every watch with 410 Gone at once, which is the worst case for a relist."""
        expired = self.expired
        self.expired = threading.Event()
        self.listed = set()
        self.watched = set()
        expired.set()

    def handle_error(self, request: Json, client_address: Json) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # The proxy is killed with its connections open.
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    """Answers the few requests that a proxy makes of its own."""

    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        resource = url.path.split("/")[-1]
        query = dict(parse_qsl(url.query))
        if url.path == "/api":
            self.reply(200, {"kind": "APIVersions", "versions": ["v1"]})
        elif resource not in self.server.collections:
            self.reply(404, status(404, "NotFound"))
        elif query.get("watch") in ("true", "1"):
            self.watch(resource, float(query.get("timeoutSeconds", 300)))
        else:
            self.page(resource, int(query.get("continue") or 0), int(query.get("limit", 0)))

    def do_POST(self) -> None:
        self.read_body()
        self.reply(409, status(409, "AlreadyExists"))  # The CRDs.

    def do_PATCH(self) -> None:
        self.read_body()
        self.reply(200, {})  # lastUsedAt.

    def page(self, resource: str, start: int, limit: int) -> None:
        count, make = self.server.collections[resource]
        end = min(start + limit, count) if limit else count
        metadata = {"resourceVersion": VERSION}
        if end < count:
            metadata["continue"] = str(end)
        elif limit != 1:  # A page of one only asks whether the collection is served.
            self.server.listed.add(resource)
        items = [as_stored(make(number), number) for number in range(start, end)]
        self.reply(200, {"apiVersion": "v1", "kind": "List", "metadata": metadata, "items": items})

    def watch(self, resource: str, seconds: float) -> None:
        expired = self.server.expired
        if resource in self.server.listed:
            self.server.watched.add(resource)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if resource not in self.server.listed or expired.wait(seconds):
            event = json.dumps({"type": "ERROR", "object": status(410, "Expired")}).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")

    def read_body(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def reply(self, code: int, value: Json) -> None:
        body = json.dumps(value, separators=(",", ":")).encode()
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


def as_stored(item: Json, number: int) -> Json:
    """Adds the metadata that an apiserver would, which the proxy has to read past."""
    item["metadata"] |= {
        "namespace": "generated",
        "uid": str(uuid.UUID(int=number)),
        "resourceVersion": str(number + 1),
        "creationTimestamp": CREATED,
        "managedFields": managed_fields(item),
    }
    return item


def managed_fields(item: Json) -> Json:
    fields: Json = {f"f:{key}": {} for key in item if key not in ("apiVersion", "kind", "metadata")}
    manager = {
        "manager": "rancher",
        "operation": "Update",
        "time": CREATED,
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }
    return [manager]


def status(code: int, reason: str) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": reason,
    }


def tls_context(folder: Path) -> ssl.SSLContext:
    """A server's side of TLS, with a workspace's certificate, for HTTP/1.1."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    context.set_alpn_protocols(["http/1.1"])
    return context


@contextlib.contextmanager
def start(folder: Path, tokens: int) -> Iterator[Server]:
    context = tls_context(folder)
    with Server(tokens) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
