"""The CPU time and memory that a process has used, as Linux counts them."""

import contextlib
import time
from pathlib import Path

from lab.process import Process

MIB = 1024 * 1024


def cpu_seconds(process: Process) -> float:
    """User and system time, to the nanosecond, with that of threads that have ended."""
    # The id that clock_getcpuclockid(3) returns on Linux; Python has no binding for that call.
    clock = (~process.child.pid << 3) | 2
    return time.clock_gettime(clock)


def thread_seconds(process: Process) -> dict[str, float]:
    """The CPU time of each thread, by its id."""
    seconds = {}
    for task in Path(f"/proc/{process.child.pid}/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has just ended.
            nanoseconds = (task / "schedstat").read_text().split()[0]
            seconds[task.name] = int(nanoseconds) / 1e9
    return seconds


def descriptors(process: Process) -> int:
    return len(list(Path(f"/proc/{process.child.pid}/fd").iterdir()))


def resident_bytes(process: Process) -> int:
    return _status_bytes(process, "VmRSS")


def peak_bytes(process: Process) -> int:
    return _status_bytes(process, "VmHWM")


def _status_bytes(process: Process, field: str) -> int:
    process.check_alive()
    status = Path(f"/proc/{process.child.pid}/status").read_text()
    kibibytes = status.split(f"{field}:")[1].split()[0]
    return int(kibibytes) * 1024
