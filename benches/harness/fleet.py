"""One `sync` for many clusters: what it costs, and how soon a revocation arrives beside clusters in trouble."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from lab.errors import Failure, NotYet

from . import management, mirror, rancher
from .bench import Bench
from .management import Downstream
from .memory import LINEAR
from .mirror import Sides, Sync, ids_of, tokens_in
from .results import Figure, Result
from .usage import MIB, cpu_seconds, peak_bytes, resident_bytes

TOKENS_A_CLUSTER = 200
MEMORY_TARGET_MIB = 512
# Watches that began together are renewed together, so this is a multiple of the 50 s that one lasts.
REST_SECONDS = 100

# Together they outlast a request's deadline, so that the hung clusters' retries fall among them.
SAMPLES = 300
SECONDS_A_SAMPLE = 0.1
LOADING_TOKENS = 50_000
LOADING_LATENCY_SECONDS = 0.01
# More than `sync` works on at once in one cluster.
STUCK_REVOCATIONS = 20


@dataclass(frozen=True)
class Cost:
    """The figures of one fleet, and those of them that are compared between fleets."""

    figures: list[Figure]
    totals: dict[str, float]


def cost(bench: Bench) -> Result:
    clusters = bench.options.scaled(50)
    few = cost_of(bench, clusters)
    many = cost_of(bench, clusters * 10)
    title = f"{clusters * 10} clusters against {clusters}"
    growth = [
        Figure(f"{title}: {what}, a cluster", many.totals[what] / total / 10, "×", LINEAR)
        for what, total in few.totals.items()
    ]
    return Result("A fleet", [*few.figures, *many.figures, *growth])


def cost_of(bench: Bench, clusters: int) -> Cost:
    fleet = management.clusters(clusters, TOKENS_A_CLUSTER)
    title = f"{clusters} clusters, {tokens_in(fleet):,} tokens"
    with mirror.stand_ins(bench, fleet) as sides:
        with mirror.start(bench, sides, "--probe") as sync:
            seconds, cpu = first_pass(sync, fleet, title)
            sync.process.wait_until("a login to each cluster", lambda: sync.endpoints_up() == clusters, seconds=180)
            resting_cpu, requests, writes = at_rest(sync, bench.options.scaled(REST_SECONDS), title)
            resting = memory(f"{title}: memory at rest", resident_bytes(sync.process), contents(sides))
            peak = memory(f"{title}: peak memory", peak_bytes(sync.process))
            complaints = sync.complaints()
        writes_before = sides.writes()
        with mirror.start(bench, sides) as sync:
            sync.await_caught_up(fleet)
            restart = [
                Figure(f"{title}: writes after a restart", sides.writes() - writes_before, "", 1),
                memory(f"{title}: peak memory after a restart", peak_bytes(sync.process)),
            ]
            complaints += sync.complaints()
    logged = Figure(f"{title}: warnings logged", len(complaints), "", detail="".join(complaints[:1]))
    figures = [seconds, cpu, peak, resting, resting_cpu, requests, writes, *restart, logged]
    return Cost(figures, {"CPU to mirror": cpu.value, "CPU at rest": resting_cpu.value, "peak memory": peak.value})


def first_pass(sync: Sync, fleet: Sequence[Downstream], title: str) -> list[Figure]:
    """The time and the CPU that a `sync` which has just started takes to mirror everything."""
    started = time.monotonic()
    seconds = sync.await_mirrored(fleet) - started
    cpu = cpu_seconds(sync.process)
    local, downstream = sync.sides.management, sync.sides.downstream
    tally = downstream.tally()
    limit = f"the downstream stand-in used {cpu_seconds(downstream.process):.0f} s of CPU"
    work = f"{local.tally().requests:,} requests to Rancher; {tally.requests:,} downstream, {tally.writes:,} to write"
    return [
        Figure(f"{title}: time to mirror all", seconds, "s", detail=limit),
        Figure(f"{title}: CPU to mirror all", cpu, "s", detail=work),
    ]


def at_rest(sync: Sync, seconds: int, title: str) -> list[Figure]:
    """The CPU, the requests and the writes while nothing changes."""
    sides = sync.sides
    writes_before = sides.writes()
    requests_before = sides.downstream.tally().requests
    cpu_before = cpu_seconds(sync.process)
    time.sleep(seconds)
    sync.process.check_alive()
    cpu = cpu_seconds(sync.process) - cpu_before
    requests = sides.downstream.tally().requests - requests_before
    detail = f"over {seconds} s"
    return [
        Figure(f"{title}: CPU at rest", 100 * cpu / seconds, "% of a core", detail=detail),
        Figure(f"{title}: requests downstream at rest", requests / seconds, "a second", detail=detail),
        Figure(f"{title}: writes at rest", sides.writes() - writes_before, "", 1, detail),
    ]


def memory(what: str, size: int, detail: str = "") -> Figure:
    return Figure(what, size / MIB, "MiB", MEMORY_TARGET_MIB, detail)


def contents(sides: Sides) -> str:
    """What the downstream clusters hold, in words."""
    objects = sides.downstream.tally().objects
    return ", ".join(f"{count:,} {resource.partition('.')[0]}" for resource, count in sorted(objects.items()))


def revocation(bench: Bench) -> Result:
    """Times revocations in healthy clusters, while as many others hang with work to do and one is loading."""
    count = bench.options.scaled(50)
    mirrored = management.clusters(2 * count, TOKENS_A_CLUSTER)
    healthy, hung = mirrored[:count], mirrored[count:]
    first = tokens_in(mirrored)
    backlog = bench.options.scaled(LOADING_TOKENS, least=5000)
    loading = Downstream("c-m-loading", range(first, first + backlog), has_ace=False)
    with mirror.stand_ins(bench, [*mirrored, loading]) as sides, mirror.start(bench, sides) as sync:
        sync.await_mirrored(mirrored)
        sides.downstream.hang(ids_of(hung))
        for cluster in hung:
            for token in cluster.tokens[:STUCK_REVOCATIONS]:
                sides.revoke(token)
        sides.downstream.slow_down(loading.id, LOADING_LATENCY_SECONDS)
        sides.switch_on(loading)
        sync.process.wait_until("a cluster to begin loading", lambda: sides.copies([loading]) > 0)
        loaded_before = sides.copies([loading])
        delays = time_revocations(sync, healthy, bench.options.scaled(SAMPLES, least=20))
        loaded = sides.copies([loading])
        unanswered = sides.downstream.tally(ids_of(hung)).unanswered
    progress = f"the loading cluster went from {loaded_before:,} to {loaded:,} tokens"
    if not loaded_before < loaded < backlog:
        raise Failure(f"{progress} of {backlog:,}, so it was not loading throughout")
    if unanswered < count:
        raise Failure(f"{count} hung clusters were sent only {unanswered} requests")
    title = f"Revocation while {count} clusters hang and one loads {backlog:,} tokens"
    spread = f"p50 {statistics.median(delays):.1f} ms, slowest {delays[-1]:.1f} ms, of {len(delays)}"
    detail = f"{spread}; {unanswered:,} requests hung; {progress}"
    return Result(title, [Figure(f"{title}: p99", delays[int(len(delays) * 0.99)], "ms", 1000, detail)])


def time_revocations(sync: Sync, clusters: Sequence[Downstream], samples: int) -> list[float]:
    """The sorted milliseconds from each Token's DELETE to its copy's. A slow one does not hold back the next."""
    revoked: dict[str, float] = {}
    for sample in range(samples):
        turn, index = divmod(sample, len(clusters))
        token = clusters[index].tokens[turn]
        revoked[rancher.token_name(token)] = time.monotonic()
        sync.sides.revoke(token)
        time.sleep(SECONDS_A_SAMPLE)

    def have_arrived() -> bool:
        if missing := sync.sides.copies(clusters) - (tokens_in(clusters) - samples):
            raise NotYet(f"{missing} copies are left")
        return True

    sync.process.wait_until("the revocations", have_arrived)
    deleted = sync.sides.downstream.deletions(mirror.TOKEN_COPIES)
    return sorted((deleted[name] - moment) * 1000 for name, moment in revoked.items())
