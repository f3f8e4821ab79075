"""The time before the outage: Rancher's cluster is up, and `sync` mirrors its people."""

from __future__ import annotations

import json
from pathlib import Path

from lab import cluster, kubeconfig
from lab.client import Client
from lab.console import Console
from lab.process import running

from . import management
from .people import DISABLED, MEMBER, Person

DIRECTORY = "/apis/ace-proxy.internal/v1/namespaces/cattle-system"


def run_and_stop(console: Console, downstream: cluster.Cluster, management_workspace: Path) -> None:
    """Mirrors everybody, and then that one of them is disabled. Neither `sync` nor Rancher's cluster outlasts it."""
    with cluster.start(management_workspace) as rancher, downstream.admin() as admin:
        management.populate(rancher)
        kubeconfig.write(console.kubeconfig("rancher"), rancher.port, rancher.ca, cluster.ADMIN_TOKEN)
        argv = [
            console.binary,
            "sync",
            f"--management-kubeconfig={console.kubeconfig('rancher')}",
            f"--kubeconfig={console.kubeconfig('admin')}",
            f"--cluster-id={management.CLUSTER_ID}",
        ]
        with running(argv, console.folder / "sync.log") as sync:
            sync.wait_until("the access modes", lambda: admin.status(f"{DIRECTORY}/aceaccesses/rancher") == 200)
            sync.wait_until("the member's entry", lambda: _has_entry(admin, MEMBER, enabled=True))
            sync.wait_until("the other member's entry", lambda: _has_entry(admin, DISABLED, enabled=True))
            management.disable(rancher, DISABLED)
            sync.wait_until("that entry to be disabled", lambda: _has_entry(admin, DISABLED, enabled=False))


def _has_entry(admin: Client, person: Person, enabled: bool) -> bool:
    path = f"{DIRECTORY}/aceusers/{person.rancher_name}"
    if admin.status(path) != 200:
        return False
    return bool(json.loads(admin.call("GET", path))["spec"]["enabled"] == enabled)
