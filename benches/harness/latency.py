"""Delays, on a real apiserver: what the proxy adds to a request, and how soon a revocation bites."""

import contextlib
import http.client
import json
import ssl
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lab.client import connect
from lab.cluster import ADMIN_TOKEN
from lab.errors import Failure

from . import origin, rancher
from .bench import Bench, Proxy
from .load import Contender, Work, alternate
from .peers import CREDENTIAL
from .records import new_namespace, small_config_map
from .results import Figure, Result, compare

# Prepares to observe a token, and yields a call that returns once the token has stopped working.
Observer = Callable[[Bench, Proxy, int], contextlib.AbstractContextManager[Callable[[], object]]]

DELETIONS_A_ROUND = 8
PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Delay:
    """The time from a token's DELETE until an observer, and until a plain watch, saw its effect."""

    observer_ms: float
    plain_watch_ms: float


def real_get(bench: Bench) -> Result:
    """Times a GET through the proxy against the same impersonated request made directly."""
    reply = small_config_map(bench.cluster, bench.namespace)
    work = Work("apiserver", "GET on a real apiserver, one at a time", reply, connections=1)
    with bench.ace_proxy(bench.cluster.port, bench.namespace, bench.proxy_cores) as proxy:
        direct = Contender(bench.cluster.port, None, [CREDENTIAL, *rancher.naming(0)])
        turns = alternate(bench, work, {"ace-proxy": Contender(proxy.port, proxy.process), "direct": direct})
    what = f"{work.title}: p50 against the same request made directly"
    return Result(work.title, [compare(what, turns["ace-proxy"], turns["direct"], "p50_ms", 1.2)], turns)


def revocation(bench: Bench) -> Result:
    """Times each deletion as a plain watch sees it and as a user of the token does.

    Both go by way of the origin, whose fixed reply lets the user ask often with no load on the apiserver.
    """
    sys.setswitchinterval(1e-4)  # Python would let one observing thread hold up another for 5 ms.
    observers: dict[str, Observer] = {"its first 401": first_refusal, "its stream's end": end_of_stream}
    deletions = DELETIONS_A_ROUND * bench.options.rounds
    namespace = new_namespace(bench.cluster, tokens=0, others=spare_tokens(deletions * len(observers)))
    figures = []
    with bench.ace_proxy(bench.origin_port, namespace, bench.proxy_cores) as proxy:
        for index, (event, observer) in enumerate(observers.items()):
            tokens = range(index * deletions, (index + 1) * deletions)
            delays = [time_deletion(bench, proxy, namespace, token, observer) for token in tokens]
            ours = statistics.median(delay.observer_ms for delay in delays)
            plain = statistics.median(delay.plain_watch_ms for delay in delays)
            detail = f"{ours:.2f} ms against {plain:.2f} ms, medians of {deletions}"
            what = f"From deleting a token to {event}, against a plain watch"
            figures.append(Figure(what, ours / plain, "×", 2, detail))
    return Result("Revocation", figures)


def spare_tokens(count: int) -> list[object]:
    """Tokens to delete, with their Secrets. All are the first user's, since the origin answers nobody else."""
    tokens = [rancher.token_object(token) | {"userName": rancher.user_name(0)} for token in range(count)]
    return [rancher.user_object(0), *map(rancher.secret_object, range(count)), *tokens]


def time_deletion(bench: Bench, proxy: Proxy, namespace: str, token: int, observer: Observer) -> Delay:
    collection = rancher.path_of("ClusterAuthToken", namespace)
    name = rancher.token_name(token)
    with (
        ThreadPoolExecutor(2) as pool,
        bench.cluster.admin() as admin,
        connect(bench.origin_port, bench.ca, ADMIN_TOKEN) as watcher,
        observer(bench, proxy, token) as revoked,
    ):
        watch = watcher.open("GET", f"{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name={name}")

        def deleted() -> None:
            if not any(json.loads(line)["type"] == "DELETED" for line in watch):
                raise Failure("the plain watch ended before the deletion")

        admin.call("GET", f"{collection}/{name}")  # Connects, so that the DELETE does not have to.
        time.sleep(0.1)  # Lets the proxy record the token's first use.
        revoked_at = pool.submit(moment_after, revoked)
        deleted_at = pool.submit(moment_after, deleted)
        start = time.perf_counter()
        admin.call("DELETE", f"{collection}/{name}")
        delay = Delay((revoked_at.result() - start) * 1000, (deleted_at.result() - start) * 1000)
    if delay.observer_ms < 0:
        raise Failure("a token stopped working before it was deleted")
    return delay


def moment_after(wait: Callable[[], object]) -> float:
    wait()
    return time.perf_counter()


@contextlib.contextmanager
def first_refusal(bench: Bench, proxy: Proxy, token: int) -> Iterator[Callable[[], object]]:
    with bench.client(proxy.port, token) as client:
        client.call("GET", origin.SMALL.path)

        def refused() -> None:
            deadline = time.monotonic() + PATIENCE_SECONDS
            status = client.status(origin.SMALL.path)
            while status == 200 and time.monotonic() < deadline:
                time.sleep(1e-4)
                status = client.status(origin.SMALL.path)
            if status != 401:
                raise Failure(f"a deleted token got {status}, not 401")

        yield refused


@contextlib.contextmanager
def end_of_stream(bench: Bench, proxy: Proxy, token: int) -> Iterator[Callable[[], object]]:
    with bench.client(proxy.port, token) as client:
        stream = client.open("GET", "/api/v1/podtemplates?watch=true&resourceVersion=0")

        def ended() -> None:
            with contextlib.suppress(ConnectionError, ssl.SSLError, http.client.IncompleteRead):
                stream.read()

        yield ended
