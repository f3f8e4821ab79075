"""What hostile callers do. Each row arrives in a burst, says so by its first `yield`, and then keeps on at a pace."""

import collections
import contextlib
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.client import Client

from . import frames

TICK_SECONDS = 0.05
QUIET_WATCH = "/api/v1/podtemplates?watch=true&resourceVersion=0"


@dataclass
class Target:
    """The proxy under test, and the token of the row's own user."""

    port: int
    admin_port: int
    ca: Path
    token: str
    collection: str
    large_list: str

    def http1(self) -> ssl.SSLSocket:
        return frames.secure(self.port, self.ca, "http/1.1")

    def http2(self, window: int = 65535) -> frames.Connection:
        return frames.connect(self.port, self.ca, window)


Row = Callable[[Target], Iterator[None]]


def holding(count: int, a_tick: int, open_one: Callable[[], object]) -> Iterator[None]:
    """Holds `count` connections, and then replaces the oldest `a_tick` of them each tick."""
    held: collections.deque[object] = collections.deque(maxlen=count)
    wanted = count
    while True:
        for _ in range(wanted):
            with contextlib.suppress(OSError):  # The proxy may close any of them.
                held.append(open_one())
        wanted = a_tick
        yield


def bare_connections(target: Target) -> Iterator[None]:
    return holding(16_640, 50, lambda: frames.bare(target.port))


def admin_connections(target: Target) -> Iterator[None]:
    return holding(1_500, 10, lambda: frames.bare(target.admin_port))


def unread_refusals(target: Target) -> Iterator[None]:
    def open_one() -> frames.Connection:
        connection = target.http2(window=0)
        connection.request(1000, "/")
        return connection

    for _ in holding(540, 1, open_one):
        yield
        time.sleep(0.5)


def half_sent_headers(target: Target) -> Iterator[None]:
    def open_one() -> ssl.SSLSocket:
        link = target.http1()
        link.sendall(b"GET / HTTP/1.1\r\nX: " + b"x" * 500_000)
        return link

    return holding(1_850, 1, open_one)


def trickled_upload(target: Target) -> Iterator[None]:
    head = f"POST {target.collection} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {target.token}\r\n"
    link = target.http1()
    link.sendall(f"{head}Content-Length: 65536\r\n\r\n".encode())
    while True:
        for _ in range(20):
            link.sendall(b"x")
        yield


def stalled_replies(target: Target) -> Iterator[None]:
    connection = target.http2()
    with contextlib.suppress(OSError):
        for _ in range(77):
            connection.request(10, target.large_list, target.token)
            time.sleep(0.2)
    while True:
        yield


def every_stream(target: Target) -> Iterator[None]:
    def open_one() -> frames.Connection:
        connection = target.http2()
        connection.request(128, QUIET_WATCH, target.token)
        time.sleep(0.2)
        connection.discard()
        return connection

    return holding(128, 0, open_one)


def unfinished_uploads(target: Target) -> Iterator[None]:
    def open_one() -> frames.Connection:
        connection = target.http2()
        connection.request(50, target.collection, target.token, "POST", b"x" * 1000)
        time.sleep(0.2)
        return connection

    return holding(60, 0, open_one)


def cancellations(target: Target) -> Iterator[None]:
    batches = 200
    while True:
        with contextlib.suppress(OSError):
            connection = target.http2()
            while True:
                for _ in range(batches):
                    streams = connection.request(15, "/version", target.token)
                    time.sleep(0.001)
                    connection.cancel(streams)
                    connection.discard()
                batches = 1
                yield
        yield


def many_groups(target: Target) -> Iterator[None]:
    client = Client(target.port, target.ca, target.token)
    while True:
        with contextlib.suppress(OSError):
            client.status("/version")
        yield
        time.sleep(2)


ROWS: list[Row] = [
    bare_connections,
    admin_connections,
    unread_refusals,
    half_sent_headers,
    trickled_upload,
    stalled_replies,
    every_stream,
    unfinished_uploads,
    cancellations,
    many_groups,
]
