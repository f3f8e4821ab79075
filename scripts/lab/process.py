"""Child processes: pinning them, measuring them, and ending them."""

from __future__ import annotations

import contextlib
import http.client
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

MIB = 1024 * 1024


class Failure(Exception):
    """A measurement that cannot be made, or cannot be trusted."""


@dataclass
class Process:
    child: subprocess.Popen[bytes]
    log: Path

    def cpu_seconds(self) -> float:
        """User and system time, to the nanosecond, with that of threads that have ended."""
        # The id that clock_getcpuclockid(3) returns on Linux; Python has no binding for that call.
        return time.clock_gettime((~self.child.pid << 3) | 2)

    def thread_seconds(self) -> dict[str, float]:
        seconds = {}
        for task in Path(f"/proc/{self.child.pid}/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has just ended.
                seconds[task.name] = int((task / "schedstat").read_text().split()[0]) / 1e9
        return seconds

    def resident_bytes(self) -> int:
        return self._status_bytes("VmRSS")

    def peak_bytes(self) -> int:
        return self._status_bytes("VmHWM")

    def _status_bytes(self, field: str) -> int:
        self.check_alive()
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise Failure(f"{self.log.stem} exited with status {self.child.returncode}: {self.log_tail()}")

    def log_tail(self) -> str:
        return self.log.read_text(errors="replace")[-800:].strip()

    def wait_until(self, what: str, condition: Callable[[], object], seconds: float = 60) -> None:
        """Polls a condition that depends on this process; a refused connection counts as not yet."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check_alive()
            with contextlib.suppress(OSError, http.client.HTTPException):
                if condition():
                    return
            time.sleep(0.05)
        raise Failure(f"waited {seconds:.0f} s for {what}. {self.log.stem} said: {self.log_tail()}")


@contextlib.contextmanager
def running(
    argv: Sequence[str | Path], log: Path, cores: Sequence[int] = (), env: Mapping[str, str] | None = None
) -> Iterator[Process]:
    with log.open("wb") as output:
        child = subprocess.Popen(pinned(argv, cores), stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=env)
    try:
        yield Process(child, log)
    finally:
        child.kill()
        child.wait()


def output_of(argv: Sequence[str | Path], cores: Sequence[int] = (), seconds: float = 600) -> str:
    name = Path(argv[0]).name
    try:
        done = subprocess.run(pinned(argv, cores), capture_output=True, text=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} did not finish in {seconds:.0f} s") from None
    if done.returncode:
        raise Failure(f"{name} failed: {(done.stderr or done.stdout)[-800:].strip()}")
    return done.stdout or done.stderr


def pinned(argv: Sequence[str | Path], cores: Sequence[int]) -> list[str]:
    if not shutil.which(argv[0]):
        raise Failure(f"{argv[0]} is not a program")
    prefix = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    return [*prefix, *map(str, argv)]


_given_ports: set[int] = set()


def free_port() -> int:
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _given_ports:
            _given_ports.add(port)
            return port
