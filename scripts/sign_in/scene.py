"""What is running when people sign in: Keycloak, the downstream cluster and a fresh proxy, and nothing of Rancher's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import proxy, workspace
from lab.console import Console
from lab.process import Process

from . import downstream, keycloak, mirror, realm, recipe
from .desk import Desk
from .people import Person

AUDIT_LOG = "ace-proxy-audit.jsonl"


@dataclass(frozen=True)
class Scene:
    """The running servers, and the means to use them."""

    console: Console
    issuer: keycloak.Issuer
    config: proxy.Config
    proxy_process: Process
    kubelogin: Path

    def write_kubeconfig(self, name: str, *flags: str) -> Path:
        """Saves what `ace-proxy kubeconfig` prints, as it is."""
        command = self.console.ace_proxy(
            "kubeconfig",
            f"--server=https://127.0.0.1:{self.config.port}",
            f"--ca-file={self.console.folder}/ca.crt",
            f"--oidc-issuer={self.issuer.url}",
            f"--oidc-client-id={realm.CLIENT_ID}",
            f"--oidc-ca-file={self.issuer.ca}",
            *flags,
        )
        path = self.console.kubeconfig(name)
        path.write_text(command.run())
        return path

    def new_desk(self, person: Person, kubeconfig: Path) -> Desk:
        return Desk(self.console.folder, person, kubeconfig, self.kubelogin, self.issuer.ca)


@contextlib.contextmanager
def start(binary: str, distribution: Path, kubelogin: Path) -> Iterator[Scene]:
    with (
        workspace.create("ace-proxy-sign-in-rancher.") as (management_folder, _),
        workspace.create("ace-proxy-sign-in.") as (folder, servers),
    ):
        console = Console(folder, binary)
        print("== Starting Keycloak")
        issuer = servers.enter_context(keycloak.start(distribution, folder))

        print("== Starting both clusters, and mirroring Rancher's people with sync")
        apiserver = servers.enter_context(downstream.start(console))
        mirror.run_and_stop(console, apiserver, management_folder)

        print("== sync and Rancher's cluster are stopped. Starting the proxy, with the recipe in docs/tasks/sign-in.md")
        sections = recipe.settings(issuer) + f"audit:\n  path: {AUDIT_LOG}\n"
        config = proxy.Config(folder / "config.yaml", sections=sections)
        process = servers.enter_context(proxy.start(binary, config, apiserver.port, folder / "ace-proxy.log"))
        yield Scene(console, issuer, config, process, kubelogin)
