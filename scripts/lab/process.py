"""Child processes: starting them, waiting on them, and ending them."""

from __future__ import annotations

import contextlib
import ctypes
import http.client
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import Failure, NotYet

PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


@dataclass
class Process:
    """A running child, and the file that holds its output."""

    child: subprocess.Popen[bytes]
    log: Path

    def check_alive(self) -> None:
        if self.child.poll() is not None:
            raise Failure(f"{self.log.stem} exited with status {self.child.returncode}: {self.log_tail()}")

    def log_tail(self) -> str:
        return self.log.read_text(errors="replace")[-800:].strip()

    def wait_until(self, what: str, condition: Callable[[], bool], seconds: float = 60) -> None:
        """Polls a condition that depends on this process; a refused connection counts as not yet."""
        deadline = time.monotonic() + seconds
        last_try = ""
        while time.monotonic() < deadline:
            self.check_alive()
            try:
                if condition():
                    return
                last_try = ""
            except (NotYet, OSError, http.client.HTTPException) as error:
                last_try = f" The last try said: {error}\n"
            time.sleep(0.05)
        raise Failure(f"waited {seconds:.0f} s for {what}.{last_try} {self.log.stem} said: {self.log_tail()}")

    def wait_for_exit(self, seconds: float) -> int:
        """Its exit status, once it ends by itself."""
        try:
            return self.child.wait(seconds)
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.log.stem} did not finish in {seconds:.0f} s: {self.log_tail()}") from None


@contextlib.contextmanager
def running(
    argv: Sequence[str | Path],
    log: Path,
    cores: Sequence[int] = (),
    env: Mapping[str, str] | None = None,
    with_children: bool = False,
) -> Iterator[Process]:
    """Runs a program for as long as the `with` block lasts, on `cores` if any are given.

    `with_children` gives it a process group of its own, so that whatever it starts ends with it.
    """
    with log.open("wb") as output:
        child = subprocess.Popen(
            _command(argv, cores),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=env,
            preexec_fn=_die_with_parent,
            start_new_session=with_children,
        )
    try:
        yield Process(child, log)
    finally:
        # Nothing here is worth a graceful shutdown.
        if with_children:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
        child.kill()
        child.wait()


def output_of(argv: Sequence[str | Path], cores: Sequence[int] = (), seconds: float = 600, stdin: str = "") -> str:
    """What a program prints: its stdout, or its stderr if that is all. The program must succeed."""
    name = Path(argv[0]).name
    command = _command(argv, cores)
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise Failure(f"{name} did not finish in {seconds:.0f} s") from None
    if done.returncode != 0:
        complaint = done.stderr or done.stdout
        raise Failure(f"{name} failed: {complaint[-800:].strip()}")
    return done.stdout or done.stderr


def _command(argv: Sequence[str | Path], cores: Sequence[int]) -> list[str | Path]:
    if not shutil.which(argv[0]):
        raise Failure(f"{argv[0]} is not a program")
    if not cores:
        return list(argv)
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *argv]


def _die_with_parent() -> None:
    """Has the kernel end this child if its parent cannot, as after SIGKILL."""
    if sys.platform == "linux":
        LIBC.prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
