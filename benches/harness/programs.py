"""Finds the programs that the harness runs. It installs those that need no root, and names the rest."""

import os
import shutil
from pathlib import Path

from lab.errors import Failure
from lab.process import output_of
from lab.programs import kubernetes_folder

DEBIAN_PACKAGES = {"h2load": "nghttp2-client", "haproxy": "haproxy", "perf": "linux-perf", "valgrind": "valgrind"}
CONDA_VERSIONS = {"nginx": "1.31", "traefik": "3.7"}
VERSION_ARGUMENTS = {"haproxy": "-v", "nginx": "-v", "traefik": "version"}

used: dict[str, str] = {}


def find(name: str) -> str:
    if name not in used:
        if name in DEBIAN_PACKAGES:
            used[name] = from_system(name, f"install it (on Debian: apt-get install {DEBIAN_PACKAGES[name]})")
        else:
            used[name] = from_conda(name)
    return used[name]


def note_kubernetes() -> None:
    """Counts the lab's own servers among the programs whose versions are reported."""
    for name in ("etcd", "kube-apiserver"):
        used[name] = f"{kubernetes_folder()}/{name}"


def versions() -> dict[str, str]:
    """The first line that each program used so far prints about its version."""
    found = {}
    for name, path in sorted(used.items()):
        first_line = output_of([path, VERSION_ARGUMENTS.get(name, "--version")]).splitlines()[0]
        version = first_line.split(" - ")[0]  # HAProxy adds its web address.
        found[name] = " ".join(version.split())
    return found


def from_system(name: str, remedy: str) -> str:
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin")
    if not path:
        raise Failure(f"{name} is missing: {remedy}")
    return path


def from_conda(name: str) -> str:
    version = CONDA_VERSIONS[name]
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    prefix = Path(cache, "ace-proxy", f"{name}-{version}")
    if not (prefix / "complete").exists():
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        if not conda:
            return from_system(name, f"put {name} {version} on PATH, or micromamba, which installs it")
        shutil.rmtree(prefix, ignore_errors=True)
        channel = ["--override-channels", "--channel=conda-forge"]
        output_of([conda, "create", "--quiet", "--yes", f"--prefix={prefix}", *channel, f"{name}={version}"])
        (prefix / "complete").touch()
    return str(prefix / "bin" / name)
