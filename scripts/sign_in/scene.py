"""What is running when people sign in: Keycloak, two downstream clusters with fresh proxies, and nothing of Rancher's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import proxy, workspace
from lab.console import Console
from lab.process import Process

from . import downstream, keycloak, management, mirror, realm, recipe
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
    fleet_kubeconfig: Path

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
        workspace.create("ace-proxy-sign-in-other.") as (other_folder, other_servers),
    ):
        console = Console(folder, binary)
        print("== Starting Keycloak")
        issuer = servers.enter_context(keycloak.start(distribution, folder))

        print("== Starting Rancher's cluster and two others, and mirroring Rancher's people with sync")

        def site(cluster_id: str, name: str, console: Console, stack: contextlib.ExitStack) -> downstream.Site:
            sections = recipe.settings(issuer, f"ace-{cluster_id}") + f"audit:\n  path: {AUDIT_LOG}\n"
            config = proxy.Config(console.folder / "config.yaml", sections=sections)
            return downstream.Site(cluster_id, name, console, stack.enter_context(downstream.start(console)), config)

        prod = site(management.CLUSTER_ID, "prod", console, servers)
        test = site(management.OTHER_CLUSTER_ID, "test", Console(other_folder, binary), other_servers)
        fleet_kubeconfig = mirror.run_and_stop(prod, test, issuer, management_folder)

        print("== sync and Rancher's cluster are stopped. Starting the proxies, with the recipe in docs/tasks/sign-in.md")
        process = servers.enter_context(proxy.start(binary, prod.config, prod.apiserver.port, folder / "ace-proxy.log"))
        other_servers.enter_context(proxy.start(binary, test.config, test.apiserver.port, other_folder / "ace-proxy.log"))
        yield Scene(console, issuer, prod.config, process, kubelogin, fleet_kubeconfig)
