"""CPU per request under load: beside the peers, and on two cores against one."""

import contextlib
from functools import partial

from lab.proxy import AS_FRONT_PROXY

from .bench import Bench, Proxy
from .load import Contender, Work, alternate
from .origin import LARGE, SMALL
from .results import Figure, Result, compare, median
from .usage import thread_seconds

WORK = {
    work.name: work
    for work in (
        Work("front-h2", "2 KiB, HTTP/2, front proxy", SMALL, connections=8, streams=8, front_proxy=True, target=1),
        Work("front-h1", "2 KiB, HTTP/1.1, front proxy", SMALL, connections=32, http1=True, front_proxy=True, target=1),
        Work("small-h2", "2 KiB, HTTP/2, impersonating", SMALL, connections=8, streams=8, target=1),
        Work("small-h1", "2 KiB, HTTP/1.1, impersonating", SMALL, connections=32, http1=True, target=1),
        Work("large", "1 MiB replies, HTTP/2", LARGE, connections=4, streams=2, target=1),
        Work("connections", "New TLS connections", SMALL, connections=32, reconnect=True, target=1),
    )
}


def beside_peers(work: Work, bench: Bench) -> Result:
    """Measures ace-proxy in turns with the baseline and the peers."""
    options = bench.options
    large_replies = work.reply is LARGE
    upstream = AS_FRONT_PROXY if work.front_proxy else None
    ours = partial(bench.ace_proxy, bench.origin_port, bench.namespace, bench.proxy_cores, upstream=upstream)
    proxies = {"ace-proxy": ours()}
    if options.baseline:
        proxies["baseline"] = ours(binary=options.baseline)
    for name in options.peers:
        proxies[name] = bench.peer(name, large_replies, work.front_proxy)
    with contextlib.ExitStack() as stack:
        contenders = {name: contender(stack.enter_context(proxy)) for name, proxy in proxies.items()}
        turns = alternate(bench, work, contenders)

    figures = []
    if options.peers:
        best = min(options.peers, key=lambda name: median(turns[name], "cpu_us"))
        what = f"{work.title}: CPU per request against the best peer ({best})"
        figures.append(compare(what, turns["ace-proxy"], turns[best], "cpu_us", work.target))
    if options.baseline:
        what = f"{work.title}: CPU per request against the baseline"
        figures.append(compare(what, turns["ace-proxy"], turns["baseline"], "cpu_us", None))
    return Result(work.title, figures, turns)


def scaling(bench: Bench) -> Result:
    """Measures two workers against one.

    They scale if they share the work evenly, and each request costs about what it did with one.
    That much shows even on two cores, where the load takes its share of them and so caps the rate.
    """
    work = Work("scaling", "Two workers against one", SMALL, connections=16, streams=8)
    with (
        bench.ace_proxy(bench.origin_port, bench.namespace, bench.cores[-2:], ["--workers=2"]) as two,
        bench.ace_proxy(bench.origin_port, bench.namespace, bench.cores[-1:], ["--workers=1"]) as one,
    ):
        before = thread_seconds(two.process)
        turns = alternate(bench, work, {"2 workers": contender(two), "1 worker": contender(one)})
        spent = [seconds - before.get(thread, 0) for thread, seconds in thread_seconds(two.process).items()]
    shared = ", on cores shared with the load" if set(bench.load_cores) & set(bench.cores[-2:]) else ""
    figures = [
        compare(f"{work.title}: CPU per request", turns["2 workers"], turns["1 worker"], "cpu_us", 1.25),
        Figure("Two workers: the busier one's share of the CPU time", 100 * max(spent) / sum(spent), "%", 65),
        compare(f"{work.title}: requests a second{shared}", turns["2 workers"], turns["1 worker"], "per_second", None),
    ]
    return Result(work.title, figures, turns)


def contender(proxy: Proxy) -> Contender:
    return Contender(proxy.port, proxy.process)
