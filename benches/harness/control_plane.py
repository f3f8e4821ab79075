"""What a request costs the apiserver and the proxy together, beside as many bindings as Rancher makes."""

import contextlib
import dataclasses
import itertools
import re
import time
import urllib.request
from collections.abc import Iterator

from lab.client import Json
from lab.proxy import AS_FRONT_PROXY

from . import frames, rancher
from .abuse import QUIET_WATCH
from .bench import Bench, Proxy
from .load import Contender, Work, alternate
from .memory import open_watches
from .records import create_all, new_namespace, set_groups, small_config_map, small_config_maps
from .results import Figure, Result, Turn, compare, median

BINDINGS = 2000
# More than one contender asks for within the 10 s for which the apiserver caches an impersonation.
DISTINCT_PATHS = 6000
WATCHES = 1000
WATCHES_A_CONNECTION = 50
MODES: dict[str, Json] = {
    "default": None,
    "front proxy": AS_FRONT_PROXY,
    "onlyGroups": {"onlyGroups": rancher.GROUPS},
}


def requests_and_watches(bench: Bench) -> Result:
    create_all(bench.cluster, [binding(number) for number in range(BINDINGS)])
    namespace = new_namespace(bench.cluster, len(rancher.GROUP_COUNTS) * rancher.TOKENS_PER_USER)
    for user, count in enumerate(rancher.GROUP_COUNTS):
        set_groups(bench.cluster, namespace, user, count)
    work = Work("control-plane", "GET", small_config_map(bench.cluster, namespace), connections=1, streams=4)
    result = Result(f"GET beside {BINDINGS:,} bindings; CPU of the apiserver and the proxy")
    distinct = small_config_maps(bench.cluster, namespace, [f"small-{number:05}" for number in range(DISTINCT_PATHS)])
    with in_each_mode(bench, namespace) as proxies:
        mode = impersonation_mode(proxies["default"])
        result.title += f"; the default is {mode} impersonation"
        with_target = ["front proxy", "default"] if mode == "constrained" else ["front proxy"]
        for user, count in enumerate(rancher.GROUP_COUNTS):
            repeating = contenders(bench, proxies, user)
            turns = alternate(bench, work, repeating)
            targets = dict.fromkeys(with_target, 2 if count == 300 else 1.5)
            result.figures += against_direct(f"Repeated GET with {count} groups", turns, targets)
            result.turns |= {f"{count} groups, {name}": each for name, each in turns.items()}
            varying = {
                name: dataclasses.replace(repeating[name], replies=itertools.cycle(distinct)) for name in ("default", "direct")
            }
            turns = alternate(bench, work, varying)
            result.figures += against_direct(f"GET of a new path with {count} groups", turns, dict.fromkeys(with_target, 3))
        opening = contenders(bench, proxies, 0)
        turns = {name: [] for name in opening}
        for _ in range(bench.options.rounds):
            for name, contender in opening.items():
                turns[name].append(open_many(bench, contender))
        result.figures += against_direct(f"Opening {WATCHES:,} watches", turns, {"front proxy": 1.5})
    return result


def impersonation_mode(proxy: Proxy) -> str:
    """The mode that the proxy's own metric reports."""

    def reported() -> list[str]:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{proxy.admin_port}/metrics", timeout=5) as metrics:
            return re.findall(r'ace_proxy_upstream_mode{mode="(\w+)"} 1', metrics.read().decode())

    proxy.process.wait_until("the proxy to report its mode", lambda: bool(reported()))
    return reported()[0]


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


def against_direct(what: str, turns: dict[str, list[Turn]], targets: dict[str, float]) -> list[Figure]:
    """One figure for each mode that has turns."""
    direct_ms = median(turns["direct"], "cpu_us") / 1000
    figures = []
    for mode in (mode for mode in MODES if mode in turns):
        title = f"{what}, {mode}: CPU against direct ({direct_ms:.2f} ms)"
        figures.append(compare(title, turns[mode], turns["direct"], "cpu_us", targets.get(mode)))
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
