"""A real Keycloak on loopback, which serves only HTTPS."""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.client import connect
from lab.ports import free_port
from lab.process import output_of, running
from lab.workspace import issue_certificates

from . import realm


@dataclass(frozen=True)
class Issuer:
    """The realm of a running Keycloak."""

    url: str
    ca: Path


@contextlib.contextmanager
def start(distribution: Path, workspace: Path) -> Iterator[Issuer]:
    """Yields the issuer once it answers. Keycloak writes in its own folder, so it runs from a copy."""
    home = workspace / "keycloak"
    _copy(distribution, home)
    imports = home / "data/import"
    imports.mkdir(parents=True)
    (imports / f"{realm.NAME}-realm.json").write_text(json.dumps(realm.representation()))
    # An authority of its own, so that trust in the cluster's cannot pass for trust in this one.
    certificates = home / "certificates"
    issue_certificates(certificates)

    port = free_port()
    origin = f"https://127.0.0.1:{port}"
    path = f"/realms/{realm.NAME}"
    issuer = Issuer(origin + path, certificates / "ca.crt")
    argv = [
        f"{home}/bin/kc.sh",
        "start",
        "--import-realm",
        "--db=dev-file",
        "--cache=local",
        f"--hostname={origin}",
        "--http-host=127.0.0.1",
        f"--https-port={port}",
        f"--https-certificate-file={certificates}/tls.crt",
        f"--https-certificate-key-file={certificates}/tls.key",
    ]
    with running(argv, workspace / "keycloak.log", with_children=True) as process:
        with connect(port, issuer.ca, "") as client:
            discovery = f"{path}/.well-known/openid-configuration"
            process.wait_until("Keycloak", lambda: client.status(discovery) == 200, seconds=600)
        yield issuer


def _copy(distribution: Path, home: Path) -> None:
    if distribution.is_dir():
        shutil.copytree(distribution, home)
        shutil.rmtree(home / "data", ignore_errors=True)
        return
    home.mkdir()
    output_of(["tar", "-xzf", distribution, "-C", home, "--strip-components=1"])
