"""A person's own machine: a home folder, kubectl, kubelogin and a browser."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from lab.process import Process, output_of, running
from lab.programs import kubernetes_folder

from .people import Person

BROWSER = Path(__file__).with_name("browser.py")
DEVICE_PROMPT = re.compile(r"visit the following URL in your browser: (\S+)\n")


@dataclass(frozen=True)
class Outcome:
    """How a command ended, and all that it printed."""

    status: int
    output: str


class Desk:
    """A machine on which nobody has signed in yet. It has one kubeconfig, which it never writes."""

    def __init__(self, workspace: Path, person: Person, kubeconfig: Path, kubelogin: Path, issuer_ca: Path) -> None:
        self._home = Path(tempfile.mkdtemp(prefix=f"{person.login}.", dir=workspace))
        programs = self._home / "bin"
        programs.mkdir()
        (programs / "kubectl-oidc_login").symlink_to(kubelogin)
        self._browser = programs / "xdg-open"
        browse = shlex.join([sys.executable, str(BROWSER), str(issuer_ca), person.login, person.password])
        self._browser.write_text(f'#!/bin/sh\nexec {browse} "$1"\n')
        self._browser.chmod(0o700)
        self._env = {
            "HOME": str(self._home),
            "KUBECONFIG": str(kubeconfig),
            "PATH": os.pathsep.join([str(programs), str(kubernetes_folder()), os.defpath]),
        }

    def kubectl(self, arguments: str) -> Outcome:
        """Runs kubectl. kubelogin opens the browser if it needs to."""
        with self._start(arguments) as process:
            return _outcome(process)

    def run(self, program: str, arguments: str) -> Outcome:
        """Runs another program, which may start kubectl and kubelogin."""
        with self._start(arguments, program) as process:
            return _outcome(process)

    def kubectl_with_device_code(self, arguments: str) -> Outcome:
        """Runs kubectl, and opens the address that it prints, as one would on another device."""
        with self._start(arguments) as process:
            process.wait_until("an address to visit", lambda: bool(_addresses(process)))
            output_of([self._browser, _addresses(process)[0]])
            return _outcome(process)

    def _start(self, arguments: str, program: str = "") -> contextlib.AbstractContextManager[Process]:
        argv = [program or f"{kubernetes_folder()}/kubectl", *shlex.split(arguments)]
        return running(argv, self._home / "kubectl.log", env=self._env, with_children=True)


def _addresses(process: Process) -> list[str]:
    return DEVICE_PROMPT.findall(process.log.read_text())


def _outcome(process: Process) -> Outcome:
    return Outcome(process.wait_for_exit(seconds=120), process.log.read_text())
