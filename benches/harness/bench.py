"""What the scenarios share. Each part starts when a scenario first asks for it."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import lab.cluster
import lab.proxy
from lab.client import Client, Json, connect
from lab.errors import Failure
from lab.ports import free_port
from lab.process import Process

from . import origin, programs, rancher, records
from .peers import PEERS, Setup


@dataclass(frozen=True)
class Options:
    """What the command line asked for."""

    binary: str
    baseline: str | None
    peers: list[str]
    rounds: int
    duration: float
    perf: str | None
    output: Path
    scale: float

    def scaled(self, size: int, least: int = 1) -> int:
        return max(least, round(size * self.scale))


@dataclass
class Proxy:
    """A running ace-proxy or peer."""

    process: Process
    port: int
    admin_port: int = 0  # A peer has none.


class Bench:
    """The servers and cores of one run."""

    def __init__(self, options: Options, folder: Path, servers: contextlib.ExitStack) -> None:
        self.options = options
        self.folder = folder
        self.ca = folder / "ca.crt"
        self._servers = servers
        self.cores = sorted(os.sched_getaffinity(0))
        if len(self.cores) < 2:
            raise Failure("two cores are needed: one for the proxy, and one for the load")
        self.proxy_cores = self.cores[-1:]
        # With cores to spare, the load keeps off both that the scaling scenario gives to the proxy.
        self.load_cores = self.cores[:-2] or self.cores[:1]

    @cached_property
    def cluster(self) -> lab.cluster.Cluster:
        started = self._servers.enter_context(lab.cluster.start(self.folder, rancher.static_users()))
        programs.note_kubernetes()
        records.prepare(started)
        return started

    @cached_property
    def origin_port(self) -> int:
        return self._servers.enter_context(origin.start(self.folder, self.cluster, self.load_cores))

    @cached_property
    def namespace(self) -> str:
        """A namespace with 100 tokens. The load uses the first."""
        return records.new_namespace(self.cluster, tokens=100)

    def client(self, port: int, token: int = 0) -> contextlib.AbstractContextManager[Client]:
        return connect(port, self.ca, rancher.bearer(token))

    @contextlib.contextmanager
    def ace_proxy(
        self,
        upstream_port: int,
        namespace: str,
        cores: Sequence[int] = (),
        flags: Sequence[str] = (),
        binary: str | None = None,
        upstream: Json = None,
        recording: Json = None,
        authentication: Json = None,
    ) -> Iterator[Proxy]:
        """A ready ace-proxy, with default settings but for the keys in `upstream`, `recording` and `authentication`."""
        port = free_port()
        path = self.folder / f"{port}.yaml"
        sections = f"authentication: {json.dumps(authentication)}\n" if authentication else ""
        config = lab.proxy.Config(
            path, namespace=namespace, port=port, upstream=upstream, recording=recording, sections=sections
        )
        log = self.folder / f"ace-proxy-{port}.log"
        with lab.proxy.start(binary or self.options.binary, config, upstream_port, log, cores, flags) as process:
            yield Proxy(process, port, config.admin_port)

    @contextlib.contextmanager
    def peer(self, name: str, large_replies: bool, front_proxy: bool) -> Iterator[Proxy]:
        """A ready peer, in front of the origin."""
        setup = Setup(self.folder, name, free_port(), self.origin_port, self.proxy_cores, large_replies, front_proxy)
        with PEERS[name](setup) as process:
            with self.client(setup.port) as client:
                process.wait_until(name, lambda: client.status(origin.SMALL.path) == 200)
            yield Proxy(process, setup.port)
