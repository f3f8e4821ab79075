"""Resident memory: empty, for each token, and for each open watch. The proxy has its default workers here."""

import contextlib
import os
import re
import time
from dataclasses import dataclass

from lab.errors import Failure
from lab.process import running

from . import frames, generated, rancher
from .abuse import QUIET_WATCH
from .bench import Bench, Proxy
from .load import AS_FIRST_USER, Work, h2load
from .origin import SMALL
from .records import create_all, new_namespace
from .results import Figure, Result
from .usage import MIB, cpu_seconds, descriptors, peak_bytes, resident_bytes

WATCHES = 5000
WATCHES_AT_ONCE = 250
# Per token, ten times as many may cost this much more and still count as linear.
LINEAR = 1.5


def empty(bench: Bench) -> Result:
    return Result("Memory, empty", [Figure("Memory, empty", empty_bytes(bench) / MIB, "MiB", 30)])


def empty_bytes(bench: Bench) -> int:
    with bench.ace_proxy(bench.cluster.port, new_namespace(bench.cluster, tokens=0)) as proxy:
        return settled_bytes(proxy)


def settled_bytes(proxy: Proxy) -> int:
    time.sleep(1)
    return resident_bytes(proxy.process)


def use_token(bench: Bench, proxy: Proxy, token: int) -> None:
    with bench.client(proxy.port, token) as client:
        client.call("GET", "/api")


@dataclass(frozen=True)
class Cost:
    """What a proxy spent on loading some tokens, and at its peak through a relist."""

    loaded_bytes: int
    peak_bytes: int
    cpu_seconds: float


def many_tokens(bench: Bench) -> Result:
    none = cost_of(bench, 0)
    few = cost_of(bench, 20_000)
    many = cost_of(bench, 200_000)
    few_bytes = few.loaded_bytes - none.loaded_bytes
    many_bytes = many.loaded_bytes - none.loaded_bytes
    relist_bytes = many.peak_bytes - none.loaded_bytes
    few_cpu = few.cpu_seconds - none.cpu_seconds
    many_cpu = many.cpu_seconds - none.cpu_seconds

    def each(what: str, total: int, target: int) -> Figure:
        return Figure(f"200,000 tokens: {what}", total / 200_000, "bytes", target, f"{total / MIB:.0f} MiB above empty")

    def growth(what: str, small: float, large: float, detail: str) -> Figure:
        return Figure(f"200,000 tokens against 20,000: {what}", large / small / 10, "×", LINEAR, detail)

    figures = [
        each("memory a token", many_bytes, 1024),
        each("peak a token, through a relist", relist_bytes, 2048),
        growth("memory a token", few_bytes, many_bytes, f"{few_bytes / MIB:.0f} MiB for 20,000"),
        growth("CPU a token, to load", few_cpu, many_cpu, f"{many_cpu:.2f} s against {few_cpu:.2f} s"),
    ]
    return Result("200,000 tokens", figures)


def cost_of(bench: Bench, tokens: int) -> Cost:
    with generated.start(bench.folder, tokens) as server, bench.ace_proxy(server.server_port, "generated") as proxy:
        loading_seconds = cpu_seconds(proxy.process)
        loaded_bytes = settled_bytes(proxy)
        proxy.process.wait_until("the watches", server.is_watched)
        server.expire_watches()
        proxy.process.wait_until("the relist", server.is_watched, 300)
        # This server answers no lookup by name, so these two can only come from the proxy's cache.
        if tokens > 0:
            use_token(bench, proxy, 0)
            use_token(bench, proxy, tokens - 1)
        return Cost(loaded_bytes, peak_bytes(proxy.process), loading_seconds)


def crowded_namespace(bench: Bench) -> Result:
    # Opaque, like the tokens' own, so that no field selector can keep them out of the proxy's list.
    unrelated = [rancher.opaque_secret(f"unrelated-{number}", "data", os.urandom(1_000_000)) for number in range(50)]
    before = empty_bytes(bench)
    with bench.ace_proxy(bench.cluster.port, new_namespace(bench.cluster, 10_000, unrelated)) as proxy:
        use_token(bench, proxy, 9_999)
        settled = settled_bytes(proxy) - before
        peak = peak_bytes(proxy.process) - before
    title = "10,000 tokens beside 50 MB of unrelated Secrets"
    return Result(title, [Figure(f"{title}: peak above empty", peak / MIB, "MiB", 30, f"then {settled / MIB:.1f} MiB")])


def idle_watches(bench: Bench) -> Result:
    shapes = [
        Work("watches", "HTTP/2, 50 on a connection", SMALL, connections=WATCHES_AT_ONCE // 50, streams=50),
        Work("watches", "HTTP/1.1, a connection each", SMALL, connections=WATCHES_AT_ONCE, http1=True),
    ]
    figures = [
        Figure(f"{WATCHES:,} idle watches ({shape.title}): memory each", bytes_a_watch(bench, shape) / 1024, "KiB", 64)
        for shape in shapes
    ]
    return Result("Idle watches", figures)


def bytes_a_watch(bench: Bench, shape: Work) -> float:
    with bench.ace_proxy(bench.cluster.port, bench.namespace) as proxy, contextlib.ExitStack() as clients:
        bench.cluster.process.wait_until("earlier watches to end", lambda: open_watches(bench) == 0)
        use_token(bench, proxy, 0)
        before = settled_bytes(proxy)
        # In steps, because the apiserver turns away thousands that arrive together.
        for opened in range(WATCHES_AT_ONCE, WATCHES + 1, WATCHES_AT_ONCE):
            argv = h2load(proxy.port, QUIET_WATCH, shape, WATCHES_AT_ONCE, AS_FIRST_USER)
            client_process = clients.enter_context(running(argv, bench.folder / "h2load.log"))
            client_process.wait_until(f"{opened} watches", lambda: open_watches(bench) >= opened)  # noqa: B023
        after = settled_bytes(proxy)
        still_open = open_watches(bench)
        if still_open != WATCHES:
            raise Failure(f"{still_open} of {WATCHES} watches stayed open: {proxy.process.log_tail()}")
    return (after - before) / WATCHES


def busy_watches(bench: Bench) -> Result:
    """Watches that have each carried 200 kB of events, and are then quiet."""
    each_connection = 50
    namespace = new_namespace(bench.cluster, tokens=1)
    collection = rancher.path_of("ConfigMap", namespace)
    events = [{"metadata": {"name": f"event-{number}"}, "data": {"text": "x" * 10_000}} for number in range(20)]
    create_all(bench.cluster, [(collection, event) for event in events])
    with bench.ace_proxy(bench.cluster.port, namespace) as proxy, contextlib.ExitStack() as links:
        use_token(bench, proxy, 0)
        before = settled_bytes(proxy)
        descriptors_before = descriptors(proxy.process)
        for _ in range(WATCHES // each_connection):
            connection = frames.connect(proxy.port, bench.ca, window=MIB)
            links.enter_context(connection.link)
            connection.request(each_connection, f"{collection}?watch=true&resourceVersion=0", rancher.bearer(0))
            connection.await_replies(each_connection, each_connection * 200_000)
        each_kib = (settled_bytes(proxy) - before) / WATCHES / 1024
        upstream = descriptors(proxy.process) - descriptors_before - WATCHES // each_connection
    title = f"{WATCHES:,} watches that have each carried 200 kB"
    figures = [
        Figure(f"{title}: memory each", each_kib, "KiB", 48),
        Figure(f"{title}: connections to the apiserver", upstream, "", 101),
    ]
    return Result(title, figures)


def open_watches(bench: Bench) -> int:
    """The number of open watches on PodTemplates, by the apiserver's own count."""
    with bench.cluster.admin() as admin:
        metrics = admin.call("GET", "/metrics").decode()
    gauge = re.search(r'^apiserver_longrunning_requests\{.*"podtemplates".*"WATCH".* (\d+)$', metrics, re.MULTILINE)
    return int(gauge[1]) if gauge else 0
