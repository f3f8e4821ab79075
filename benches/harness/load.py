"""Load from h2load, in turns of a set length, with every reply checked."""

import contextlib
import itertools
import re
import signal
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from lab.errors import Failure
from lab.process import Process, output_of, running

from . import origin, programs, rancher
from .bench import Bench
from .results import Turn
from .usage import MIB, cpu_seconds, peak_bytes

WARM_UP_SECONDS = 0.3
SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "s": 1}
AS_FIRST_USER = (("Authorization", f"Bearer {rancher.bearer(0)}"),)


@dataclass(frozen=True)
class Work:
    """A shape of load."""

    name: str
    title: str
    reply: origin.Reply
    connections: int
    streams: int = 1
    http1: bool = False
    reconnect: bool = False  # One request a connection.
    front_proxy: bool = False
    target: float | None = None  # CPU per request, against the best peer's.


@dataclass
class Contender:
    """A port to send load to, and the proxy behind it, if there is one."""

    port: int
    process: Process | None
    headers: Sequence[tuple[str, str]] = AS_FIRST_USER
    apiserver: Process | None = None  # Set if its CPU time counts too.
    replies: Iterator[origin.Reply] | None = None  # Set if each request is for the next of these, on one connection.

    def cpu_seconds(self) -> float | None:
        counted = [process for process in (self.process, self.apiserver) if process]
        return sum(map(cpu_seconds, counted)) if counted else None


def h2load(port: int, path: str, work: Work, requests: int, headers: Sequence[tuple[str, str]]) -> list[str]:
    return [
        programs.find("h2load"),
        f"--requests={requests}",
        f"--clients={work.connections}",
        f"--max-concurrent-streams={work.streams}",
        "--h1" if work.http1 else "--npn-list=h2",
        f"--tls13-ciphers={origin.CIPHER}",
        "--groups=X25519",
        *(f"--header={name}: {value}" for name, value in headers),
        f"https://127.0.0.1:{port}{path}",
    ]


def alternate(bench: Bench, work: Work, contenders: Mapping[str, Contender]) -> dict[str, list[Turn]]:
    """Gives each contender a turn in every round. Each round starts with another, so that drift favours none."""
    names = list(contenders)
    requests = {name: warm_up(bench, work, contenders[name]) for name in names}
    turns: dict[str, list[Turn]] = {name: [] for name in names}
    for number in range(bench.options.rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            turns[name].append(turn(bench, work, contenders[name], requests[name]))
    ours = contenders[names[0]]
    if bench.options.perf and ours.process:
        with profiled(bench, work.name, ours.process):
            turn(bench, work, ours, requests[names[0]] * 3)
    return turns


def warm_up(bench: Bench, work: Work, contender: Contender) -> int:
    """Returns how many requests fill a turn. A count, unlike a time limit, leaves no reply half read and unchecked."""
    least = work.connections * work.streams
    requests = least
    turn(bench, work, contender, requests)
    while True:
        start = time.monotonic()
        turn(bench, work, contender, requests)
        seconds = time.monotonic() - start
        if seconds >= WARM_UP_SECONDS:
            requests_a_turn = requests / seconds * bench.options.duration
            return max(1, round(requests_a_turn / least)) * least
        requests *= 3


def turn(bench: Bench, work: Work, contender: Contender, requests: int) -> Turn:
    process = contender.process
    batch = work.connections if work.reconnect else requests
    latencies: list[float] = []
    seconds = 0.0
    cpu_before = contender.cpu_seconds()
    for _ in range(requests // batch):
        seconds += send(bench, work, contender, batch, latencies)
    cpu_after = contender.cpu_seconds()
    cpu = None if cpu_before is None or cpu_after is None else cpu_after - cpu_before
    latencies.sort()
    return Turn(
        requests=requests,
        cpu_us=None if cpu is None else cpu / requests * 1e6,
        per_second=requests / seconds,
        p50_ms=statistics.median(latencies),
        p99_ms=latencies[int(len(latencies) * 0.99)],
        peak_mib=peak_bytes(process) / MIB if process else None,
    )


def send(bench: Bench, work: Work, contender: Contender, requests: int, latencies: list[float]) -> float:
    """Runs h2load once, adds to `latencies`, and returns the seconds that it spent sending."""
    log = bench.folder / "requests.tsv"
    log.unlink(missing_ok=True)
    argv = [*h2load(contender.port, work.reply.path, work, requests, contender.headers), f"--log-file={log}"]
    size = requests * work.reply.size
    if contender.replies:
        replies = list(itertools.islice(contender.replies, requests))
        urls = bench.folder / "urls.txt"
        urls.write_text("".join(f"https://127.0.0.1:{contender.port}{reply.path}\n" for reply in replies))
        argv.append(f"--input-file={urls}")
        size = sum(reply.size for reply in replies)
    summary = output_of(argv, bench.load_cores, seconds=60 + 10 * bench.options.duration)
    statuses = []
    for line in log.read_text().splitlines():
        _started, status, microseconds = line.split("\t")
        statuses.append(status)
        latencies.append(int(microseconds) / 1000)
    expected = [
        f"{requests} done",
        " 0 errored, 0 timeout",
        f"({size}) data",
        f"Cipher: {origin.CIPHER}",
        f"Application protocol: {'http/1.1' if work.http1 else 'h2'}",
    ]
    finished = re.search(r"finished in (?P<time>[\d.]+)(?P<unit>us|ms|s)", summary)
    # h2load logs status 0 for a status line with no reason phrase, which HAProxy makes of an HTTP/2 reply.
    # The byte count still vouches for those: no error has a body of that size.
    good_statuses = ("200", "0") if work.http1 else ("200",)
    good = sum(status in good_statuses for status in statuses)
    if not finished or good != requests or any(text not in summary for text in expected):
        said = contender.process.log_tail() if contender.process else ""
        outcome = re.findall(r"^(?:Cipher|Application|requests|status|traffic).*", summary, re.MULTILINE)
        raise Failure(f"expected {'; '.join(expected)}, but h2load says: {'; '.join(outcome)}. {said}")
    return float(finished["time"]) * SECONDS_IN[finished["unit"]]


@contextlib.contextmanager
def profiled(bench: Bench, name: str, process: Process) -> Iterator[None]:
    """Writes NAME.perf.data, and the functions that the time went to as NAME.perf.txt."""
    perf = programs.find("perf")
    data = bench.options.output / f"{name}.perf.data"
    data.unlink(missing_ok=True)
    argv = [perf, "record", f"--call-graph={bench.options.perf}", f"--pid={process.child.pid}", f"--output={data}"]
    with running(argv, bench.folder / "perf.log", bench.load_cores) as recorder:
        recorder.wait_until("perf to start", lambda: data.stat().st_size > 0)
        yield
        recorder.child.send_signal(signal.SIGINT)
        recorder.child.wait()
    flat = ["--stdio", "--no-children", "--call-graph=none", "--sort=dso,symbol", "--percent-limit=0.2"]
    data.with_suffix(".txt").write_text(output_of([perf, "report", f"--input={data}", *flat]))
