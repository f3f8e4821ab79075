"""The command line: which scenarios to run, and where their results go."""

import argparse
import http.client
import resource
import sys
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from lab import programs, signals, workspace
from lab.errors import Failure

from . import contexts, control_plane, directory, fleet, hostile, instructions, latency, memory, recording, report, throughput
from .bench import Bench, Options
from .peers import PEERS
from .results import Result

# In running order: the last five leave the apiserver heavier than they found it.
SCENARIOS: dict[str, Callable[[Bench], Result]] = {
    **{name: partial(throughput.beside_peers, work) for name, work in throughput.WORK.items()},
    "instructions": instructions.per_request,
    "scaling": throughput.scaling,
    "apiserver": latency.real_get,
    "revocation": latency.revocation,
    "recording": recording.kubectl_cp,
    "shells": recording.shells,
    "empty": memory.empty,
    "many-tokens": memory.many_tokens,
    "fleet": fleet.cost,
    "fleet-revocation": fleet.revocation,
    "all-contexts": contexts.lock_everywhere,
    "watches": memory.idle_watches,
    "busy-watches": memory.busy_watches,
    "crowded": memory.crowded_namespace,
    "directory": directory.people,
    "hostile": hostile.under_abuse,
    "control-plane": control_plane.requests_and_watches,
}

EXAMPLES = """examples:
  benches/run
  benches/run --scenarios small-h2,small-h1 --proxies haproxy --rounds 3
  benches/run --scenarios large --proxies none --baseline /tmp/ace-proxy-before --perf
  benches/run --scenarios fleet,fleet-revocation,directory --scale 0.1

ACE_PROXY names the binary to measure; without it, cargo builds a release."""


def main() -> int:
    arguments = parse_arguments()
    if sys.platform != "linux":
        sys.exit("the harness needs Linux, to pin processes and to read their CPU time and memory")
    signals.raise_on_arrival()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 65536), hard_limit))
    try:
        return run(arguments)
    except Failure as failure:
        sys.exit(f"benches/run: {failure}")
    except signals.Interrupted:
        return 130


def run(arguments: argparse.Namespace) -> int:
    options = Options(
        binary=programs.ace_proxy("--profile=dist", "--bins"),
        baseline=arguments.baseline,
        peers=chosen_peers(arguments.proxies),
        rounds=arguments.rounds,
        duration=arguments.duration,
        perf=arguments.perf,
        output=arguments.output.resolve(),
        scale=arguments.scale,
    )
    options.output.mkdir(parents=True, exist_ok=True)
    results: dict[str, Result] = {}
    with workspace.create("ace-proxy-bench.") as (folder, servers):
        bench = Bench(options, folder, servers)
        for name in SCENARIOS:
            if name in arguments.scenarios:
                results[name] = run_scenario(name, bench)
                # After each one, so that a run that is interrupted keeps what it has measured.
                markdown = report.write(results, options)
    print(markdown)
    print(f"Wrote results.md, results.json and chart.svg to {options.output}", file=sys.stderr)
    return 1 if any(result.error for result in results.values()) else 0


def run_scenario(name: str, bench: Bench) -> Result:
    """Measures one scenario. A failure becomes its result, so that the others still run."""
    print(f"{name} ...", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    try:
        result = SCENARIOS[name](bench)
    except (Failure, OSError, http.client.HTTPException) as failure:
        result = Result(name, error=str(failure) or repr(failure))
    elapsed = f"{time.monotonic() - start:.0f} s"
    print(f" {result.error or elapsed}", file=sys.stderr)
    return result


def chosen_peers(wanted: Collection[str]) -> list[str]:
    """The peers named in full, as `haproxy-h2`, or by product, as `haproxy`."""
    return [name for name in PEERS if name in wanted or name.split("-")[0] in wanted]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description="Measures ace-proxy on loopback, and prints each figure beside its target.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    proxies = ["haproxy", "traefik", *PEERS, "none"]
    add = parser.add_argument
    add("--scenarios", type=some_of(SCENARIOS), default=list(SCENARIOS), help=f"some of: {', '.join(SCENARIOS)}")
    add("--proxies", type=some_of(proxies), default=list(PEERS), help=f"the peers; some of: {', '.join(proxies)}")
    add("--rounds", type=positive(int), default=11, help="turns that each proxy gets (default: 11)")
    add("--duration", type=positive(float), default=0.7, help="seconds a turn (default: 0.7)")
    add("--scale", type=positive(float), default=1, help="multiplies the sizes of the fleet and directory (default: 1)")
    add("--baseline", type=lambda path: str(Path(path).resolve()), help="another ace-proxy binary to run beside it")
    add("--perf", nargs="?", const="fp", choices=["fp", "dwarf"], help="perf record one more, uncounted turn")
    add("--output", type=Path, default=programs.ROOT / "target/bench", help="a folder (default: target/bench)")
    return parser.parse_args()


def some_of(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        for name in names:
            if name not in choices:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(choices)}")
        return names

    return parse


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        value = kind(text)
        if not 0 < value <= 1000:
            raise argparse.ArgumentTypeError("must be above 0 and at most 1000")
        return value

    return number
