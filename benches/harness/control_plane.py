"""What a request costs the apiserver and the proxy together, beside as many bindings as Rancher makes."""

import contextlib
import time
from collections.abc import Iterator

from lab.client import Json
from lab.proxy import AS_FRONT_PROXY

from . import frames, rancher
from .abuse import QUIET_WATCH
from .bench import Bench, Proxy
from .load import Contender, Work, alternate
from .memory import open_watches
from .records import create_all, new_namespace, set_groups, small_config_map
from .results import Figure, Result, Turn, compare, median

BINDINGS = 2000
WATCHES = 1000
WATCHES_A_CONNECTION = 50
MODES: dict[str, Json] = {
    "front proxy": AS_FRONT_PROXY,
    "impersonating": None,
    "onlyGroups": {"onlyGroups": rancher.GROUPS},
}


def requests_and_watches(bench: Bench) -> Result:
    create_all(bench.cluster, [binding(number) for number in range(BINDINGS)])
    namespace = new_namespace(bench.cluster, len(rancher.GROUP_COUNTS) * rancher.TOKENS_PER_USER)
    for user, count in enumerate(rancher.GROUP_COUNTS):
        set_groups(bench.cluster, namespace, user, count)
    work = Work("control-plane", "GET", small_config_map(bench.cluster, namespace), connections=1, streams=4)
    result = Result(f"GET beside {BINDINGS:,} bindings; CPU of the apiserver and the proxy")
    with in_each_mode(bench, namespace) as proxies:
        for user, count in enumerate(rancher.GROUP_COUNTS):
            turns = alternate(bench, work, contenders(bench, proxies, user))
            result.figures += against_direct(f"GET with {count} groups", turns, 2)
            result.turns |= {f"{count} groups, {name}": each for name, each in turns.items()}
        opening = contenders(bench, proxies, 0)
        turns = {name: [] for name in opening}
        for _ in range(bench.options.rounds):
            for name, contender in opening.items():
                turns[name].append(open_many(bench, contender))
        result.figures += against_direct(f"Opening {WATCHES:,} watches", turns, 1.5)
    return result


def binding(number: int) -> tuple[str, Json]:
    item = {
        "metadata": {"name": f"crb-{number}"},
        "roleRef": {"kind": "ClusterRole", "name": "view"},
        "subjects": [{"kind": "User", "name": f"u-other-{number}"}],
    }
    return "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", item


@contextlib.contextmanager
def in_each_mode(bench: Bench, namespace: str) -> Iterator[dict[str, Proxy]]:
    with contextlib.ExitStack() as running:
        yield {
            mode: running.enter_context(bench.ace_proxy(bench.cluster.port, namespace, upstream=upstream))
            for mode, upstream in MODES.items()
        }


def contenders(bench: Bench, proxies: dict[str, Proxy], user: int) -> dict[str, Contender]:
    """Each proxy, and the apiserver with a token of its own that has the same groups."""

    def contender(port: int, proxy: Proxy | None, token: str) -> Contender:
        return Contender(port, proxy.process if proxy else None, [("Authorization", f"Bearer {token}")], bench.cluster.process)

    token = rancher.bearer(user * rancher.TOKENS_PER_USER)
    proxied = {mode: contender(proxy.port, proxy, token) for mode, proxy in proxies.items()}
    return {**proxied, "direct": contender(bench.cluster.port, None, rancher.static_token(rancher.GROUP_COUNTS[user]))}


def against_direct(what: str, turns: dict[str, list[Turn]], target: float) -> list[Figure]:
    """One figure for each mode. Only the front proxy has a target."""
    direct_ms = median(turns["direct"], "cpu_us") / 1000
    figures = []
    for mode in MODES:
        title = f"{what}, {mode}: CPU against direct ({direct_ms:.2f} ms)"
        figures.append(compare(title, turns[mode], turns["direct"], "cpu_us", target if mode == "front proxy" else None))
    return figures


def open_many(bench: Bench, contender: Contender) -> Turn:
    """Opens watches until each has its 200, and closes them again."""
    bench.cluster.process.wait_until("earlier watches to end", lambda: open_watches(bench) == 0)
    token = contender.headers[0][1].removeprefix("Bearer ")
    started = time.monotonic()
    cpu_before = contender.cpu_seconds() or 0
    with contextlib.ExitStack() as links:
        for _ in range(WATCHES // WATCHES_A_CONNECTION):
            connection = frames.connect(contender.port, bench.ca)
            links.enter_context(connection.link)
            connection.request(WATCHES_A_CONNECTION, QUIET_WATCH, token)
            connection.await_replies(WATCHES_A_CONNECTION)
        cpu = (contender.cpu_seconds() or 0) - cpu_before
    return Turn(WATCHES, cpu / WATCHES * 1e6, WATCHES / (time.monotonic() - started), 0, 0, None)
