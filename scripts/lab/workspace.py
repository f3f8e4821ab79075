"""The temporary folder that a lab lives in."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import signals
from .process import output_of
from .programs import ROOT


@contextlib.contextmanager
def create(prefix: str) -> Iterator[tuple[Path, contextlib.ExitStack]]:
    """Yields a folder with certificates, and a stack for the servers that must end before it is removed.

    A front proxy's certificate and its authority are in `front`.
    """
    with tempfile.TemporaryDirectory(prefix=prefix) as name, contextlib.ExitStack() as servers:
        try:
            folder = Path(name).absolute()
            issue_certificates(folder)
            output_of([ROOT / "certs/dev-ca", "client", folder / "front", "system:auth-proxy"])
            yield folder, servers
        finally:
            signals.ignore()


def issue_certificates(folder: Path) -> None:
    """Writes ca.crt, tls.crt and tls.key, which every server in the lab uses."""
    output_of([ROOT / "certs/dev-ca", "server", folder])
