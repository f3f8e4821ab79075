"""The harness's side of the stand-in: starting it, setting it up, and asking what it has seen."""

import contextlib
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.client import Client, Json, connect
from lab.cluster import ADMIN_TOKEN
from lab.ports import free_port
from lab.process import Process, running

from . import server

OBJECTS_A_REQUEST = 2000


@dataclass(frozen=True)
class Tally:
    """What some clusters have been asked since they began, and what they hold."""

    requests: int
    writes: int
    unanswered: int
    last_write: float  # On the monotonic clock.
    objects: dict[str, int]  # By resource.


@dataclass
class StandIn:
    """A running stand-in."""

    process: Process
    port: int
    client: Client  # It is also the administrator of the cluster `local`.

    def fill(self, objects: Iterable[tuple[str, Json]], cluster_id: str = server.LOCAL) -> None:
        """Creates each object at its path, in one cluster."""
        rest = iter(objects)
        while batch := list(itertools.islice(rest, OBJECTS_A_REQUEST)):
            self._command("fill", objects=batch, cluster_id=cluster_id)

    def hang(self, ids: Sequence[str]) -> None:
        """Has these clusters take requests and never answer, nor end their open watches."""
        self._command("hang", ids=ids)

    def slow_down(self, cluster_id: str, seconds: float) -> None:
        self._command("slow_down", cluster_id=cluster_id, seconds=seconds)

    def tally(self, ids: Sequence[str] = ()) -> Tally:
        """The sum over these clusters, or over all."""
        return Tally(**self._command("tally", ids=ids))

    def deletions(self, resource: str) -> dict[str, float]:
        """When each object was deleted, by name, on the monotonic clock."""
        return dict(self._command("deletions", resource=resource))

    def add_clusters(self, tokens: Mapping[str, str]) -> None:
        """Adds empty clusters, each of which takes one bearer token."""
        self._command("add_clusters", tokens=tokens)

    def _command(self, name: str, **arguments: Json) -> Json:
        self.process.check_alive()
        return json.loads(self.client.call("POST", f"/control/{name}", arguments))


@contextlib.contextmanager
def start(folder: Path, name: str) -> Iterator[StandIn]:
    """Yields a stand-in with no clusters. `folder` is a workspace."""
    port = free_port()
    argv = [sys.executable, "-B", "-m", server.__name__, str(folder), str(port), ADMIN_TOKEN]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with (
        running(argv, folder / f"{name}.log", env=environment) as process,
        connect(port, folder / "ca.crt", ADMIN_TOKEN) as client,
    ):
        process.wait_until(name, lambda: client.status("/") == 404)
        yield StandIn(process, port, client)
