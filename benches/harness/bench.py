"""What the scenarios share. Each part starts when a scenario first asks for it."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lab.client import Client, connect
from lab.process import Failure, Process, free_port, output_of, running

from . import cluster, origin, programs, rancher
from .peers import PEERS, Setup


@dataclass(frozen=True)
class Options:
    binary: str
    baseline: str | None
    peers: list[str]
    rounds: int
    duration: float
    perf: str | None
    output: Path


@dataclass
class Proxy:
    process: Process
    port: int


class Bench:
    def __init__(self, options: Options, folder: Path, stack: contextlib.ExitStack) -> None:
        self.options, self.folder, self._stack = options, folder, stack
        self.cores = sorted(os.sched_getaffinity(0))
        if len(self.cores) < 2:
            raise Failure("two cores are needed: one for the proxy, and one for the load")
        self.proxy_cores = self.cores[-1:]
        # With cores to spare, the load keeps off both that the scaling scenario gives to the proxy.
        self.load_cores = self.cores[:-2] or self.cores[:1]
        self.ca = folder / "ca.crt"
        output_of([programs.ROOT / "certs/dev-ca", "server", folder])

    @cached_property
    def cluster(self) -> cluster.Cluster:
        return self._stack.enter_context(cluster.start(self.folder))

    @cached_property
    def origin_port(self) -> int:
        return self._stack.enter_context(origin.start(self.folder, self.cluster, self.load_cores))

    @cached_property
    def namespace(self) -> str:
        """Holds 100 tokens. The load uses the first."""
        return self.cluster.new_namespace(tokens=100)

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
    ) -> Iterator[Proxy]:
        """A ready ace-proxy, with default settings."""
        port, admin_port = free_port(), free_port()
        upstream = {"server": f"https://127.0.0.1:{upstream_port}", "certificate-authority": str(self.ca)}
        kubeconfig = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": upstream}],
            "users": [{"name": "bench", "user": {"token": cluster.PROXY_TOKEN}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        }
        config = {
            "enabled": True,
            "namespace": namespace,
            "listen": f"127.0.0.1:{port}",
            "tls": {"certFile": "tls.crt", "keyFile": "tls.key"},
            "admin": {"listen": f"127.0.0.1:{admin_port}"},
            "upstream": {"kubeconfig": f"{port}.kubeconfig"},
        }
        (self.folder / f"{port}.kubeconfig").write_text(json.dumps(kubeconfig))
        (self.folder / f"{port}.yaml").write_text(json.dumps(config))
        argv = [binary or self.options.binary, "serve", f"--config={self.folder}/{port}.yaml", *flags]
        with running(argv, self.folder / f"ace-proxy-{port}.log", cores) as process:
            process.wait_until("ace-proxy to be ready", lambda: is_ready(admin_port), 300)
            yield Proxy(process, port)

    @contextlib.contextmanager
    def peer(self, name: str, large_replies: bool) -> Iterator[Proxy]:
        setup = Setup(self.folder, name, free_port(), self.origin_port, self.proxy_cores, large_replies)
        with PEERS[name](setup) as process:
            with self.client(setup.port) as client:
                process.wait_until(name, lambda: client.status(origin.SMALL.path) == 200)
            yield Proxy(process, setup.port)


def is_ready(admin_port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", admin_port, timeout=5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
