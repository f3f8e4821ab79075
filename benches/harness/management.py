"""What Rancher's own cluster holds for a fleet, as objects with the paths to post them to."""

import json
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lab import kubeconfig
from lab.client import Json

from . import rancher

GROUP = "management.cattle.io"
API = f"/apis/{GROUP}/v3"
FLEET_NAMESPACE = "fleet-default"
KINDS = (
    "Cluster",
    "Token",
    "User",
    "UserAttribute",
    "Setting",
    "AuthConfig",
    "GlobalRole",
    "GlobalRoleBinding",
    "ClusterRoleTemplateBinding",
    "ProjectRoleTemplateBinding",
)

Placed = tuple[str, Json]


@dataclass(frozen=True)
class Downstream:
    """A cluster in Rancher, and the numbers of its tokens. Their users have tokens for no other."""

    id: str
    tokens: range
    has_ace: bool = True
    credential: str = field(default_factory=lambda: secrets.token_hex(32))

    @property
    def users(self) -> range:
        return range(rancher.users_for(self.tokens.start), rancher.users_for(self.tokens.stop))

    @property
    def team(self) -> str:
        """The group that holds its users."""
        return f"{rancher.GROUP_PREFIX}team-{self.id}"


def clusters(count: int, tokens_each: int) -> list[Downstream]:
    return [
        Downstream(f"c-m-{number:08}", range(number * tokens_each, (number + 1) * tokens_each))
        for number in range(count)
    ]


def switch(is_on: bool) -> Json:
    """The fields of a `Cluster` that switch ACE on or off."""
    return {"spec": {"localClusterAuthEndpoint": {"enabled": is_on}}}


def everything(fleet: Sequence[Downstream], port: int, ca: Path) -> Iterator[Placed]:
    """The objects of a Rancher whose server is at `port`."""
    yield from _definitions()
    yield from _settings(port, ca)
    yield from _roles()
    for cluster in fleet:
        endpoint = {"enabled": cluster.has_ace, "fqdn": f"127.0.0.1:{port}", "caCerts": ca.read_text()}
        yield _placed("Cluster", cluster.id, {"spec": {"localClusterAuthEndpoint": endpoint}})
        yield from _credential(cluster, port, ca)
        yield from _bindings(cluster)
        for user in cluster.users:
            yield from _user(user, cluster)
        for token in cluster.tokens:
            yield _token(token, cluster)


def _definitions() -> Iterator[Placed]:
    """CRDs that have only a name, which is all that the stand-in reads."""
    names = [f"{kind.lower()}s.{GROUP}" for kind in KINDS]
    for name in [*names, "clusters.provisioning.cattle.io"]:
        yield "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": {"name": name}}


def _settings(port: int, ca: Path) -> Iterator[Placed]:
    values = {
        "server-url": f"https://127.0.0.1:{port}",
        "cacerts": ca.read_text(),
        "server-version": "v2.14.4",
        "auth-user-info-max-age-seconds": "3600",
    }
    for name, value in values.items():
        yield _placed("Setting", name, {"value": value})
    yield _placed("AuthConfig", rancher.PROVIDER, {"enabled": True, "accessMode": "unrestricted"})


def _roles() -> Iterator[Placed]:
    """The built-in roles, and one administrator, who is a member of every cluster."""
    for role in ("admin", "user"):
        yield _placed("GlobalRole", role, {"builtin": True})
    yield _placed("User", "user-admin", {"username": "admin", "principalIds": ["local://user-admin"]})
    yield _placed("GlobalRoleBinding", "grb-admin", {"globalRoleName": "admin", "userName": "user-admin"})


def _credential(cluster: Downstream, port: int, ca: Path) -> Iterator[Placed]:
    """The provisioning `Cluster`, and the Secret with the kubeconfig that it names."""
    draft = ca.with_name("downstream.kubeconfig")
    kubeconfig.write(draft, port, ca, cluster.credential)
    config = json.loads(draft.read_text())
    config["clusters"][0]["cluster"]["server"] += f"/k8s/clusters/{cluster.id}"
    secret_name = f"{cluster.id}-kubeconfig"
    secret = rancher.opaque_secret(secret_name, "value", json.dumps(config).encode())
    yield rancher.path_of("Secret", FLEET_NAMESPACE), secret
    provisioned = {
        "apiVersion": "provisioning.cattle.io/v1",
        "kind": "Cluster",
        "metadata": {"name": cluster.id},
        "status": {"clusterName": cluster.id, "clientSecretName": secret_name, "ready": True},
    }
    yield f"/apis/provisioning.cattle.io/v1/namespaces/{FLEET_NAMESPACE}/clusters", provisioned


def _bindings(cluster: Downstream) -> Iterator[Placed]:
    """Access for the cluster's team, for two owners, and to one project."""
    team = {"clusterName": cluster.id, "roleTemplateName": "cluster-member", "groupPrincipalName": cluster.team}
    yield _placed("ClusterRoleTemplateBinding", "crtb-team", team, cluster.id)
    for user in map(rancher.user_name, cluster.users[:2]):
        owner = {"clusterName": cluster.id, "roleTemplateName": "cluster-owner", "userName": user}
        yield _placed("ClusterRoleTemplateBinding", f"crtb-{user}", owner, cluster.id)
    member = {
        "projectName": f"{cluster.id}:p-default",
        "roleTemplateName": "project-member",
        "userName": rancher.user_name(cluster.users[-1]),
    }
    yield _placed("ProjectRoleTemplateBinding", "prtb-member", member, f"{cluster.id}-p-default")


def _user(user: int, cluster: Downstream) -> Iterator[Placed]:
    name = rancher.user_name(user)
    login = rancher.login_name(user)
    groups = [cluster.team, f"{rancher.GROUP_PREFIX}staff", f"{rancher.GROUP_PREFIX}engineering"]
    attribute = {
        "GroupPrincipals": {rancher.PROVIDER: {"Items": [{"metadata": {"name": group}} for group in groups]}},
        "ExtraByProvider": {rancher.PROVIDER: {"principalid": [rancher.principal(user)], "username": [login]}},
        "LastRefresh": "2025-01-01T00:00:00Z",
        "NeedsRefresh": False,
    }
    yield _placed("User", name, {"displayName": login, "principalIds": rancher.principals(user)})
    yield _placed("UserAttribute", name, attribute)
    yield _placed("GlobalRoleBinding", f"grb-{name}", {"globalRoleName": "user", "userName": name})


def _token(token: int, cluster: Downstream) -> Placed:
    name, _, secret = rancher.bearer(token).partition(":")
    fields = {
        "userId": rancher.user_name(token // rancher.TOKENS_PER_USER),
        "clusterName": cluster.id,
        "authProvider": rancher.PROVIDER,
        "token": secret,
        "ttl": 0,
        "expiresAt": "2999-01-01T00:00:00Z",
    }
    return _placed("Token", name, fields)


def _placed(kind: str, name: str, fields: Json, namespace: str = "") -> Placed:
    scope = f"/namespaces/{namespace}" if namespace else ""
    item = {"apiVersion": f"{GROUP}/v3", "kind": kind, "metadata": {"name": name}, **fields}
    return f"{API}{scope}/{kind.lower()}s", item
