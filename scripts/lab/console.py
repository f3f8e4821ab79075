"""Runs kubectl and ace-proxy as a person at a terminal would."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .errors import Failure
from .programs import kubernetes_folder


@dataclass(frozen=True)
class Command:
    """A command line: as it is shown, and as it is run."""

    shown: str
    argv: list[str]
    env: dict[str, str] | None = None

    def attempt(self, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        """Runs it, with stderr joined to stdout. It may fail."""
        return self._run(stderr=subprocess.STDOUT, stdin=stdin)

    def run(self) -> str:
        """Returns its stdout, and lets its stderr through. It must succeed."""
        done = self._run(stderr=None)
        if done.returncode != 0:
            raise Failure(f"a step failed with status {done.returncode}")
        return done.stdout

    def show(self, text: str = "", status: int = 0) -> None:
        """Prints it and its output, which must hold `text`."""
        print(self.shown)
        done = self.attempt()
        print(done.stdout.rstrip("\n"))
        if done.returncode != status or text not in done.stdout:
            raise Failure(f"expected exit status {status} and '{text}', got status {done.returncode}")

    def _run(self, stderr: int | None, stdin: str | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.argv, input=stdin, stdout=subprocess.PIPE, stderr=stderr, env=self.env, text=True, check=False
        )


@dataclass(frozen=True)
class Console:
    """The commands of a workspace, where each user has a kubeconfig."""

    folder: Path
    binary: str

    def kubeconfig(self, user: str) -> Path:
        return self.folder / f"{user}.kubeconfig"

    def kubectl(self, user: str, arguments: str) -> Command:
        argv = [
            f"{kubernetes_folder()}/kubectl",
            f"--kubeconfig={self.kubeconfig(user)}",
            f"--cache-dir={self.folder}/kubectl-cache",
            "--request-timeout=20s",
            *arguments.split(),
        ]
        return Command(f"{user}$ kubectl {arguments}", argv)

    def ace_proxy(self, *arguments: str) -> Command:
        """An ace-proxy command of the user `admin`."""
        env = {**os.environ, "KUBECONFIG": str(self.kubeconfig("admin"))}
        return Command(f"admin$ ace-proxy {' '.join(arguments)}", [self.binary, *arguments], env)
