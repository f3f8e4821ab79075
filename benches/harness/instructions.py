"""The instructions that the proxy executes for each request, counted by callgrind.

Unlike CPU time, the count does not depend on what else the machine is doing. It leaves out the kernel.
"""

import re
import shlex

from lab.errors import Failure
from lab.process import output_of
from lab.proxy import AS_FRONT_PROXY

from . import programs
from .bench import Bench
from .load import Contender, Work, send
from .origin import LARGE
from .results import Figure, Result
from .throughput import WORK


def per_request(bench: Bench) -> Result:
    """Counts each kind of load that keeps its connections open, for the binary and for the baseline."""
    binaries = {"": bench.options.binary}
    if bench.options.baseline:
        binaries[", baseline"] = bench.options.baseline
    figures = [
        Figure(f"{work.title}{label}: instructions per request", count(bench, work, binary), "instructions")
        for work in WORK.values()
        if not work.reconnect
        for label, binary in binaries.items()
    ]
    return Result("Instructions", figures)


def count(bench: Bench, work: Work, binary: str) -> float:
    """Returns the instructions for one request, after as many requests have warmed the proxy up."""
    requests = 64 if work.reply is LARGE else 6400
    output = bench.folder / "callgrind.out"
    dump = output.with_suffix(".out.1")
    dump.unlink(missing_ok=True)
    valgrind = [programs.find("valgrind"), "--tool=callgrind", f"--callgrind-out-file={output}", binary]
    wrapper = bench.folder / "under-callgrind"
    wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(valgrind)} "$@"\n')
    wrapper.chmod(0o755)
    upstream = AS_FRONT_PROXY if work.front_proxy else None
    with bench.ace_proxy(
        bench.origin_port, bench.namespace, bench.proxy_cores, binary=str(wrapper), upstream=upstream
    ) as proxy:
        contender = Contender(proxy.port, proxy.process)
        for action in ("--zero", "--dump"):
            send(bench, work, contender, requests, [])
            output_of(["callgrind_control", action, str(proxy.process.child.pid)])
    total = re.search(r"^totals: (\d+)", dump.read_text(), re.MULTILINE)
    if not total:
        raise Failure("callgrind's output has no total")
    return int(total[1]) / requests
