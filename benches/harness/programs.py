"""Finds the programs that the harness runs. It installs those that need no root, and names the rest."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
from pathlib import Path

from lab.process import Failure, output_of

ROOT = Path(__file__).resolve().parents[2]
DEBIAN_PACKAGES = {"h2load": "nghttp2-client", "haproxy": "haproxy", "perf": "linux-perf"}
CONDA_VERSIONS = {"nginx": "1.31", "traefik": "3.7"}
VERSION_ARGUMENTS = {"haproxy": "-v", "nginx": "-v", "traefik": "version"}

used: dict[str, str] = {}


def ace_proxy() -> str:
    script = '. "$1/scripts/lib.sh" && proxy_binary --release --bins'
    done = subprocess.run(["bash", "-c", script, "run", ROOT], stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        raise Failure("there is no ace-proxy binary to measure")
    return done.stdout.strip()


def find(name: str) -> str:
    if name not in used:
        if name in DEBIAN_PACKAGES:
            used[name] = from_system(name, f"install it (on Debian: apt-get install {DEBIAN_PACKAGES[name]})")
        elif name in CONDA_VERSIONS:
            used[name] = from_conda(name)
        else:
            used[name] = f"{kubernetes_folder()}/{name}"
    return used[name]


def versions() -> dict[str, str]:
    """The first line that each program used so far prints about its version."""
    lines = {name: output_of([path, VERSION_ARGUMENTS.get(name, "--version")]) for name, path in sorted(used.items())}
    return {name: " ".join(text.splitlines()[0].split(" - ")[0].split()) for name, text in lines.items()}


@functools.cache
def kubernetes_folder() -> str:
    return output_of([ROOT / "scripts/tools"]).strip()


def from_system(name: str, remedy: str) -> str:
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin"):
        return path
    raise Failure(f"{name} is missing: {remedy}")


def from_conda(name: str) -> str:
    version = CONDA_VERSIONS[name]
    prefix = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ace-proxy", f"{name}-{version}")
    if not (prefix / "complete").exists():
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if not conda:
            return from_system(name, f"put {name} {version} on PATH, or micromamba, which installs it")
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ["--override-channels", "--channel=conda-forge"]
        output_of([conda, "create", "--quiet", "--yes", f"--prefix={prefix}", *channel, f"{name}={version}"])
        (prefix / "complete").touch()
    return str(prefix / "bin" / name)
