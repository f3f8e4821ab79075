"""The time before the outage: Rancher's cluster is up, and `sync` mirrors its people."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from lab import cluster, kubeconfig
from lab.client import Client
from lab.process import Process, running

from . import management
from .downstream import Site
from .keycloak import Issuer
from .people import DISABLED, MEMBER, RESPONDER, Person

DIRECTORY = "/apis/ace-proxy.internal/v1/namespaces/cattle-system"


def run_and_stop(first: Site, second: Site, issuer: Issuer, management_workspace: Path) -> Path:
    """Mirrors everybody, and then that one of them is disabled. Neither `sync` nor Rancher's cluster outlasts it.

    Returns the kubeconfig that `ace-proxy kubeconfig --all` wrote meanwhile.
    """
    config = management_workspace / "rancher.kubeconfig"
    with cluster.start(management_workspace) as rancher, first.apiserver.admin() as admin:
        management.populate(rancher)
        kubeconfig.write(config, rancher.port, rancher.ca, cluster.ADMIN_TOKEN)
        with _syncing(first, config) as sync, _syncing(second, config):
            sync.wait_until("the other member's entry", lambda: _has_entry(admin, DISABLED, enabled=True))
            management.disable(rancher, DISABLED)
            sync.wait_until("that entry to be disabled", lambda: _has_entry(admin, DISABLED, enabled=False))
        for site in (first, second):
            address = f"127.0.0.1:{site.config.port}"
            management.advertise(rancher, site.id, site.name, address, site.apiserver.ca.read_text())
        flags = [f"--oidc-issuer={issuer.url}", "--oidc-client-id=ace-{id}", f"--oidc-ca-file={issuer.ca}"]
        written = first.console.ace_proxy("kubeconfig", f"--management-kubeconfig={config}", "--all", *flags).run()
    path = first.console.kubeconfig("fleet")
    path.write_text(written)
    return path


@contextlib.contextmanager
def _syncing(site: Site, management_kubeconfig: Path) -> Iterator[Process]:
    """Yields a `sync` for this cluster, once it has mirrored the people who have a role in both."""
    argv = [
        site.console.binary,
        "sync",
        f"--management-kubeconfig={management_kubeconfig}",
        f"--kubeconfig={site.console.kubeconfig('admin')}",
        f"--cluster-id={site.id}",
    ]
    with running(argv, site.console.folder / "sync.log") as sync, site.apiserver.admin() as admin:
        sync.wait_until("the access modes", lambda: admin.status(f"{DIRECTORY}/aceaccesses/rancher") == 200)
        sync.wait_until("the member's entry", lambda: _has_entry(admin, MEMBER, enabled=True))
        sync.wait_until("the responder's entry", lambda: _has_entry(admin, RESPONDER, enabled=True))
        yield sync


def _has_entry(admin: Client, person: Person, enabled: bool) -> bool:
    path = f"{DIRECTORY}/aceusers/{person.rancher_name}"
    if admin.status(path) != 200:
        return False
    return bool(json.loads(admin.call("GET", path))["spec"]["enabled"] == enabled)
