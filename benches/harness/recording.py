"""`kubectl cp` with and without recording, and many recorded shells, through a real apiserver and a stand-in for the kubelet."""

import contextlib
import os
import ssl
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lab import kubeconfig, programs
from lab.errors import Failure
from lab.ports import free_port
from lab.process import output_of, running

from . import frames, rancher
from .bench import Bench
from .results import Figure, Result
from .usage import cpu_seconds, resident_bytes

FILE_BYTES = 128 << 20
SLOWEST = 1 / 0.8
SHELLS = 2000
SHELLS_AT_ONCE = 8


@dataclass(frozen=True)
class Copy:
    """One way to copy a file."""

    title: str
    is_text: bool = False
    is_upload: bool = False
    is_websocket: bool = True


COPIES = [
    Copy("random data from a pod, WebSocket"),
    Copy("random data from a pod, SPDY", is_websocket=False),
    Copy("random data to a pod, with `input`", is_upload=True),
    Copy("a text file from a pod", is_text=True),
]


def kubectl_cp(bench: Bench) -> Result:
    namespace = bench.namespace
    recording = {"path": "casts", "input": True, "required": True}
    with (
        pod(bench),
        bench.ace_proxy(bench.cluster.port, namespace) as plain,
        bench.ace_proxy(bench.cluster.port, namespace, recording=recording) as recorded,
    ):
        return Result("Recording", [compare(bench, copy, plain.port, recorded.port) for copy in COPIES])


def compare(bench: Bench, copy: Copy, plain_port: int, recorded_port: int) -> Figure:
    source = bench.folder / "source"
    line = b'2026-01-02T03:04:05Z INFO answered a request path="/api/v1/pods" status=200 took=4.2ms\n'
    source.write_bytes(line * (FILE_BYTES // len(line)) if copy.is_text else os.urandom(FILE_BYTES))
    seconds: dict[int, list[float]] = {plain_port: [], recorded_port: []}
    for turn in range(bench.options.rounds):
        for port in sorted(seconds, reverse=turn % 2 == 1):
            seconds[port].append(time_copy(bench, copy, port, source))
    plain = statistics.median(seconds[plain_port])
    rounds = [ours / theirs for ours, theirs in zip(seconds[recorded_port], seconds[plain_port])]
    detail = f"unrecorded: {FILE_BYTES / plain / 2**20:.0f} MiB/s; rounds: {min(rounds):.2f} to {max(rounds):.2f}"
    slowdown = statistics.median(seconds[recorded_port]) / plain
    return Figure(f"kubectl cp of {copy.title}: time against unrecorded", slowdown, "×", SLOWEST, detail)


def time_copy(bench: Bench, copy: Copy, port: int, source: Path) -> float:
    config = bench.folder / "user.kubeconfig"
    kubeconfig.write(config, port, bench.ca, rancher.bearer(0))
    target = bench.folder / "target"
    ends = [source, f"box:{target}"] if copy.is_upload else [f"box:{source}", target]
    protocol = f"KUBECTL_REMOTE_COMMAND_WEBSOCKETS={str(copy.is_websocket).lower()}"
    kubectl = [f"{programs.kubernetes_folder()}/kubectl", f"--kubeconfig={config}", f"--cache-dir={bench.folder}/cache"]
    started = time.perf_counter()
    output_of(["env", protocol, *kubectl, "cp", *map(str, ends)])
    took = time.perf_counter() - started
    if target.stat().st_size != source.stat().st_size:
        raise Failure("the copy is not whole")
    for file in [target, *bench.folder.glob("casts/*")]:
        file.unlink()
    return took


def shells(bench: Bench) -> Result:
    count = bench.options.scaled(SHELLS)
    with (
        pod(bench),
        bench.ace_proxy(bench.cluster.port, bench.namespace, recording={"path": "shells"}) as proxy,
        contextlib.ExitStack() as held,
        ThreadPoolExecutor(SHELLS_AT_ONCE) as pool,
    ):
        empty, cpu, started = resident_bytes(proxy.process), cpu_seconds(proxy.process), time.perf_counter()
        links = [held.enter_context(link) for link in pool.map(lambda _: open_shell(bench, proxy.port), range(count))]
        took, cpu = time.perf_counter() - started, cpu_seconds(proxy.process) - cpu
        for link in links:
            echo(link)
        recordings = len(list(bench.folder.glob("shells/*.cast")))
        if recordings != count:
            raise Failure(f"{count} shells left {recordings} recordings")
        grown = resident_bytes(proxy.process) - empty
    detail = f"{count:,} held at once, and each still answered"
    figures = [
        Figure("Recorded shells opened", count / took, "a second", detail=detail),
        Figure("The proxy's CPU to open a recorded shell", cpu / count * 1000, "ms"),
        Figure("Memory for a recorded shell", grown / count / 1024, "KiB"),
    ]
    return Result("Recorded shells", figures)


def open_shell(bench: Bench, port: int) -> ssl.SSLSocket:
    """Opens an exec of `cat` over WebSocket, and waits until it answers."""
    link = frames.secure(port, bench.ca, "http/1.1")
    head = [
        "GET /api/v1/namespaces/default/pods/box/exec?command=cat&stdin=1&stdout=1 HTTP/1.1",
        "Host: localhost",
        f"Authorization: Bearer {rancher.bearer(0)}",
        "Connection: Upgrade",
        "Upgrade: websocket",
        "Sec-WebSocket-Version: 13",
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
        "Sec-WebSocket-Protocol: v5.channel.k8s.io",
    ]
    link.sendall("\r\n".join([*head, "", ""]).encode())
    await_bytes(link, b"HTTP/1.1 101")
    echo(link)
    return link


def echo(link: ssl.SSLSocket) -> None:
    # One binary frame with a mask of zeros, for channel 0, which is standard input.
    link.sendall(b"\x82\x86\0\0\0\0" + b"\0hello")
    await_bytes(link, b"hello")


def await_bytes(link: ssl.SSLSocket, wanted: bytes) -> None:
    received = b""
    while wanted not in received:
        if not (more := link.recv(4096)):
            raise Failure(f"a shell ended with {received!r}")
        received += more


@contextlib.contextmanager
def pod(bench: Bench) -> Iterator[None]:
    """Runs the kubelet of a pod `box` in the default namespace."""
    port = free_port()
    files = [bench.folder / name for name in ["tls.crt", "tls.key", "front/ca.crt"]]
    argv: list[str | Path] = [sys.executable, programs.ROOT / "scripts/lab/kubelet.py", str(port), *files]
    with running(argv, bench.folder / "kubelet.log") as kubelet, bench.cluster.admin() as admin:
        kubelet.wait_until("the kubelet", lambda: "listening" in kubelet.log_tail())
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        }
        spec = {"nodeName": "box", "serviceAccountName": "box", "containers": [{"name": "box", "image": "none"}]}
        objects = {
            "/api/v1/nodes": {"status": status},
            "/api/v1/namespaces/default/serviceaccounts": {},
            "/api/v1/namespaces/default/pods": {"spec": spec},
        }
        for path, fields in objects.items():
            admin.call("POST", path, {"metadata": {"name": "box"}, **fields})
        yield
        with bench.cluster.admin() as later:
            for path in objects:
                later.call("DELETE", f"{path}/box?gracePeriodSeconds=0")
