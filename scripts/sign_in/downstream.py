"""The cluster that people sign in to: its namespaces, its rights and its own audit log."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab import cluster, kubeconfig, proxy
from lab.console import Console
from lab.process import output_of
from lab.programs import ROOT

from .people import DISABLED, MEMBER, RESPONDER, group_principal

OWN_NAMESPACE = "project"
OTHER_NAMESPACE = "elsewhere"
AUDIT_LOG = "kube-apiserver-audit.jsonl"
# The member is only in its subgroups.
BOUND_GROUP = group_principal("engineering")


@dataclass(frozen=True)
class Site:
    """A downstream cluster, and the settings of its proxy."""

    id: str
    name: str
    console: Console
    apiserver: cluster.Cluster
    config: proxy.Config


@contextlib.contextmanager
def start(console: Console) -> Iterator[cluster.Cluster]:
    """Yields the cluster. The console's user `admin` reaches it directly."""
    with cluster.start(console.folder, flags=_audit_flags(console.folder)) as apiserver:
        kubeconfig.write(console.kubeconfig("admin"), apiserver.port, apiserver.ca, cluster.ADMIN_TOKEN)
        for namespace in ("cattle-system", OWN_NAMESPACE, OTHER_NAMESPACE):
            console.kubectl("admin", f"create namespace {namespace}").run()
        _let_read(console, "pods", f"--user={MEMBER.rancher_name} --user={DISABLED.rancher_name}")
        _let_read(console, "configmaps", f"--group={BOUND_GROUP}")
        # Nobody is in this group, so nobody may gain this right.
        _let_read(console, "secrets", f"--group={group_principal('security')}")
        _let_respond(console)
        yield apiserver


def _let_read(console: Console, resource: str, subjects: str) -> None:
    create = f"--namespace={OWN_NAMESPACE} create"
    console.kubectl("admin", f"{create} role {resource} --verb=get,list --resource={resource}").run()
    console.kubectl("admin", f"{create} rolebinding {resource} --role={resource} {subjects}").run()


def _let_respond(console: Console) -> None:
    """Gives the responder the chart's role for a security team, and nothing else."""
    render = [output_of([ROOT / "scripts/tools", "helm"]).strip(), "template", "ace", str(ROOT / "charts/ace-proxy")]
    manifests = output_of([*render, "--namespace=cattle-system", "--show-only=templates/rbac.yaml"])
    (role,) = (manifest for manifest in manifests.split("\n---\n") if ":responder" in manifest)
    path = console.folder / "responder.yaml"
    path.write_text(role)
    name = console.kubectl("admin", f"create --filename={path} --output=jsonpath={{.metadata.name}}").run()
    binding = f"create rolebinding responder --role={name} --user={RESPONDER.rancher_name}"
    console.kubectl("admin", f"--namespace=cattle-system {binding}").run()


def _audit_flags(folder: Path) -> list[str]:
    rule = {"level": "Metadata", "resources": [{"group": "", "resources": ["pods"]}]}
    policy = folder / "audit-policy.json"
    policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}))
    return [f"--audit-policy-file={policy}", f"--audit-log-path={folder / AUDIT_LOG}"]
