"""A well-behaved user and the probes, while every row of `abuse` runs at once, on a real apiserver."""

import contextlib
import http.client
import itertools
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.synchronize import Event

from lab.client import Client
from lab.errors import Failure

from . import abuse, rancher
from .bench import Bench, Proxy
from .records import new_namespace, set_groups
from .results import Figure, Result
from .usage import MIB, peak_bytes

PHASE_SECONDS = 20
LONGEST_ARRIVAL_SECONDS = 120
PAUSE_SECONDS = 0.01
GROUPS = 15_000
WHOAMI = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


@dataclass
class Phase:
    """What the well-behaved user saw: through the proxy, and at the apiserver itself."""

    proxied_ms: list[float] = field(default_factory=list)
    direct_ms: list[float] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def p99(times: list[float]) -> float:
    return sorted(times)[len(times) * 99 // 100]


def under_abuse(bench: Bench) -> Result:
    namespace = prepare(bench)
    with bench.ace_proxy(bench.cluster.port, namespace, flags=["--workers=2"]) as proxy:
        quiet = observe(bench, proxy, after(PHASE_SECONDS))
        with abusers(bench, proxy, namespace) as arrived:
            too_late = after(LONGEST_ARRIVAL_SECONDS)
            arriving = observe(bench, proxy, lambda: all(row.is_set() for row in arrived) or too_late())
            if too_late():
                raise Failure("not every row has arrived")
            loaded = observe(bench, proxy, after(PHASE_SECONDS))
            peak = peak_bytes(proxy.process)
    for phase in [quiet, arriving, loaded]:
        if not (phase.proxied_ms and phase.direct_ms):
            raise Failure(f"no request succeeded in a whole phase: {phase.errors[:1]}")

    def slowdown(what: str, phase: Phase, target: float | None) -> Figure:
        direct = p99(phase.direct_ms) / p99(quiet.direct_ms)
        detail = f"{p99(phase.proxied_ms):.1f} ms against {p99(quiet.proxied_ms):.1f}; the apiserver itself: {direct:.1f} ×"
        return Figure(f"{what}: p99 against quiet", p99(phase.proxied_ms) / p99(quiet.proxied_ms), "×", target, detail)

    errors = arriving.errors + loaded.errors
    requests = len(arriving.proxied_ms) + len(loaded.proxied_ms)
    figures = [
        Figure("Under abuse: a user's and the probes' errors", len(errors), "", 1, f"of {requests:,} {errors[:1] or ''}"),
        slowdown("Under abuse, while it all arrives", arriving, 3),
        slowdown("Under abuse, once it is all there", loaded, 3),
        Figure("Under abuse: peak memory", peak / MIB, "MiB", 512),
    ]
    return Result("Under abuse", figures)


def prepare(bench: Bench) -> str:
    """Makes a namespace with a user for each row, the last with very many groups, and a large list."""
    large = [rancher.opaque_secret(f"large-{number}", "data", os.urandom(700_000)) for number in range(2)]
    for secret in large:
        secret["type"] = "example.com/large"
    namespace = new_namespace(bench.cluster, (len(abuse.ROWS) + 1) * rancher.TOKENS_PER_USER, large)
    set_groups(bench.cluster, namespace, len(abuse.ROWS), GROUPS)
    return namespace


def after(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() > deadline


@contextlib.contextmanager
def abusers(bench: Bench, proxy: Proxy, namespace: str) -> Iterator[list[Event]]:
    """Runs each row in a process of its own, and yields the events that say when they have arrived."""
    processes = multiprocessing.get_context("fork")
    collection = rancher.path_of("Secret", namespace)
    large_list = f"{collection}?fieldSelector=type%3Dexample.com/large"
    arrived = []
    with contextlib.ExitStack() as running:
        for user, row in enumerate(abuse.ROWS, start=1):
            token = rancher.bearer(user * rancher.TOKENS_PER_USER)
            target = abuse.Target(proxy.port, proxy.admin_port, bench.ca, token, collection, large_list)
            arrived.append(processes.Event())
            process = processes.Process(target=keep_on, args=(row, target, arrived[-1]), daemon=True)
            process.start()
            running.callback(process.join)
            running.callback(process.kill)
        yield arrived


def keep_on(row: abuse.Row, target: abuse.Target, arrived: Event) -> None:
    os.nice(19)  # Real abusers have machines of their own.
    is_over = after(LONGEST_ARRIVAL_SECONDS + 2 * PHASE_SECONDS)
    for _ in row(target):
        arrived.set()
        if is_over():
            return
        time.sleep(abuse.TICK_SECONDS)


def observe(bench: Bench, proxy: Proxy, is_over: Callable[[], bool]) -> Phase:
    """Reads and writes in turn. Every tenth request is on a new connection, and comes with a probe."""
    phase = Phase()
    with bench.client(proxy.port) as proxied, bench.cluster.admin() as direct:
        for turn in itertools.takewhile(lambda _: not is_over(), itertools.count()):
            for client, times in [(proxied, phase.proxied_ms), (direct, phase.direct_ms)]:
                if turn % 10 == 0:
                    client.close()
                started = time.perf_counter()
                try:
                    ask(client, is_write=turn % 2 == 1)
                    times.append((time.perf_counter() - started) * 1000)
                    if turn % 10 == 0 and client is proxied:
                        probe(proxy.admin_port)
                except (Failure, OSError, http.client.HTTPException) as error:
                    phase.errors.append(repr(error))
            time.sleep(PAUSE_SECONDS)
    return phase


def ask(client: Client, is_write: bool) -> None:
    if is_write:
        client.call("POST", WHOAMI, {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"})
    else:
        client.call("GET", "/api/v1/namespaces/default")


def probe(admin_port: int) -> None:
    """Asks as the kubelet does, which waits one second."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", admin_port, timeout=1)) as connection:
        connection.request("GET", "/readyz")
        if connection.getresponse().status != 200:
            raise Failure("the proxy is not ready")
