"""Finds the lab's programs, by way of the shell scripts that build and install them."""

from __future__ import annotations

import contextlib
import functools
import os
import signal
import subprocess
import sys
from pathlib import Path

from .errors import ScriptFailure

ROOT = Path(__file__).resolve().parents[2]


def ace_proxy(*cargo_arguments: str) -> str:
    """The path in ACE_PROXY, or else that of a fresh build."""
    script = 'set -o pipefail; . "$1"; proxy_binary "${@:2}"'
    # bash takes the first argument as $0, which the script's messages start with.
    argv = ["bash", "-c", script, sys.argv[0], f"{ROOT}/scripts/lib.sh", *cargo_arguments]
    return _answer_of(argv, "there is no ace-proxy binary to measure")


@functools.cache
def kubernetes_folder() -> Path:
    """The folder that holds etcd, kube-apiserver and kubectl."""
    return Path(_answer_of([f"{ROOT}/scripts/tools"], "scripts/tools found no etcd, kube-apiserver and kubectl"))


def _answer_of(argv: list[str], failure: str) -> str:
    """The line that a script prints. Its stderr is ours, since a build or a download takes a while."""
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, start_new_session=True) as script:
        try:
            answer, _ = script.communicate()
        except BaseException:
            # The whole group, or cargo would go on without us.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGTERM)
            raise
    if script.returncode != 0:
        raise ScriptFailure(failure)
    return answer.strip()
