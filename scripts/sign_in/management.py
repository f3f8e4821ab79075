"""What Rancher's own cluster holds, in the shapes that Rancher writes."""

import json

from lab.client import Client, Json
from lab.cluster import Cluster

from .people import DISABLED, EVERYBODY, MEMBER, OUTSIDER, PROVIDER, RESPONDER, Person

CLUSTER_ID = "c-m-4x7k2p9q"
OTHER_CLUSTER_ID = "c-m-8d3n6w5t"
PROJECT = "p-7hq2m"

GROUP = "management.cattle.io"
API = f"/apis/{GROUP}/v3"
SCOPES = {
    "AuthConfig": "Cluster",
    "Cluster": "Cluster",
    "ClusterRoleTemplateBinding": "Namespaced",
    "GlobalRole": "Cluster",
    "GlobalRoleBinding": "Cluster",
    "ProjectRoleTemplateBinding": "Namespaced",
    "Setting": "Cluster",
    "Token": "Cluster",
    "User": "Cluster",
    "UserAttribute": "Cluster",
}


def populate(cluster: Cluster) -> None:
    """Makes a Rancher with two clusters, which everybody has logged in to. The outsider's role is in the other one."""
    with cluster.admin() as admin:
        for kind in SCOPES:
            admin.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", _definition(kind))
        cluster.process.wait_until("Rancher's kinds", lambda: _serves_every_kind(admin))

        _create(admin, "Setting", "server-version", {"value": "v2.14.4"})
        _create(admin, "AuthConfig", PROVIDER, {"enabled": True, "accessMode": "unrestricted"})
        _create(admin, "GlobalRole", "user", {"builtin": True})
        for cluster_id in (CLUSTER_ID, OTHER_CLUSTER_ID):
            _create(admin, "Cluster", cluster_id, {"spec": {"localClusterAuthEndpoint": {"enabled": True}}})
            admin.call("POST", "/api/v1/namespaces", {"metadata": {"name": _project_namespace(cluster_id)}})
        for person in EVERYBODY:
            _log_in(admin, person)
        _add_to_project(admin, MEMBER, CLUSTER_ID)
        _add_to_project(admin, DISABLED, CLUSTER_ID)
        _add_to_project(admin, RESPONDER, CLUSTER_ID)
        for person in (OUTSIDER, MEMBER, RESPONDER):
            _add_to_project(admin, person, OTHER_CLUSTER_ID)


def advertise(cluster: Cluster, cluster_id: str, name: str, fqdn: str, ca: str) -> None:
    """Gives a cluster its display name, and the address and CA of its endpoint."""
    path = f"{API}/clusters/{cluster_id}"
    spec = {"displayName": name, "localClusterAuthEndpoint": {"enabled": True, "fqdn": fqdn, "caCerts": ca}}
    with cluster.admin() as admin:
        admin.call("PUT", path, {**json.loads(admin.call("GET", path)), "spec": spec})


def disable(cluster: Cluster, person: Person) -> None:
    path = f"{API}/users/{person.rancher_name}"
    with cluster.admin() as admin:
        user = json.loads(admin.call("GET", path))
        admin.call("PUT", path, {**user, "enabled": False})


def _definition(kind: str) -> Json:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": "v3", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    names = {"kind": kind, "plural": _plural(kind)}
    return {
        "metadata": {"name": f"{_plural(kind)}.{GROUP}"},
        "spec": {"group": GROUP, "scope": SCOPES[kind], "names": names, "versions": [version]},
    }


def _serves_every_kind(admin: Client) -> bool:
    return all(admin.status(f"{API}/{_plural(kind)}") == 200 for kind in SCOPES)


def _log_in(admin: Client, person: Person) -> None:
    """Writes what a first login leaves, but for the token."""
    name = person.rancher_name
    groups = [{"metadata": {"name": group}} for group in person.rancher_groups]
    attribute = {
        "GroupPrincipals": {PROVIDER: {"Items": groups}},
        "ExtraByProvider": {PROVIDER: {"principalid": [person.principal], "username": [person.login]}},
        "LastRefresh": "2025-01-01T00:00:00Z",
        "NeedsRefresh": False,
    }
    _create(admin, "User", name, {"displayName": person.login, "principalIds": [person.principal, f"local://{name}"]})
    _create(admin, "UserAttribute", name, attribute)
    _create(admin, "GlobalRoleBinding", f"grb-{name}", {"globalRoleName": "user", "userName": name})


def _add_to_project(admin: Client, person: Person, cluster_id: str) -> None:
    fields = {
        "projectName": f"{cluster_id}:{PROJECT}",
        "roleTemplateName": "project-member",
        "userName": person.rancher_name,
        "userPrincipalName": person.principal,
    }
    _create(admin, "ProjectRoleTemplateBinding", f"prtb-{person.login}", fields, _project_namespace(cluster_id))


def _create(admin: Client, kind: str, name: str, fields: Json, namespace: str = "") -> None:
    scope = f"/namespaces/{namespace}" if namespace else ""
    item = {"apiVersion": f"{GROUP}/v3", "kind": kind, "metadata": {"name": name}, **fields}
    admin.call("POST", f"{API}{scope}/{_plural(kind)}", item)


def _project_namespace(cluster_id: str) -> str:
    return f"{cluster_id}-{PROJECT}"


def _plural(kind: str) -> str:
    return f"{kind.lower()}s"
