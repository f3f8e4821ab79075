"""Fills the lab's cluster with what Rancher would have put there."""

import secrets
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from lab.client import Json
from lab.cluster import Cluster

from . import rancher
from .origin import Reply

WRITERS = 8


def prepare(cluster: Cluster) -> None:
    """Installs the CRDs, and lets every generated user do anything."""
    cluster.grant_everything("bench-users", "Group", rancher.GROUPS[0])
    _define(cluster, "ClusterAuthToken")
    _define(cluster, "ClusterUserAttribute")


def new_namespace(cluster: Cluster, tokens: int, others: Sequence[Json] = ()) -> str:
    """Makes a namespace with tokens 0 to `tokens` - 1, their Secrets and users, and `others`."""
    name = f"bench-{secrets.token_hex(4)}"
    with cluster.admin() as admin:
        admin.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
    objects = [
        *others,
        *map(rancher.user_object, range(rancher.users_for(tokens))),
        *map(rancher.secret_object, range(tokens)),
        *map(rancher.token_object, range(tokens)),
    ]

    create_all(cluster, [(rancher.path_of(item["kind"], name), item) for item in objects])
    return name


def create_all(cluster: Cluster, objects: Sequence[tuple[str, Json]]) -> None:
    """Posts each object to its path."""

    def write(share: int) -> None:
        with cluster.admin() as admin:
            for path, item in objects[share::WRITERS]:
                admin.call("POST", path, item)

    with ThreadPoolExecutor(WRITERS) as pool:
        writers = [pool.submit(write, share) for share in range(WRITERS)]
        for writer in writers:
            writer.result()


def set_groups(cluster: Cluster, namespace: str, user: int, count: int) -> None:
    attribute = rancher.user_object(user, count)
    collection = rancher.path_of(attribute["kind"], namespace)
    with cluster.admin() as admin:
        admin.call("DELETE", f"{collection}/{rancher.user_name(user)}")
        admin.call("POST", collection, attribute)


def small_config_map(cluster: Cluster, namespace: str) -> Reply:
    """Creates a ConfigMap of about 2 KiB."""
    return small_config_maps(cluster, namespace, ["small"])[0]


def small_config_maps(cluster: Cluster, namespace: str, names: Sequence[str]) -> list[Reply]:
    collection = rancher.path_of("ConfigMap", namespace)
    create_all(cluster, [(collection, {"metadata": {"name": name}, "data": {"text": "x" * 1600}}) for name in names])
    with cluster.admin() as admin:
        # h2load is not one of the clients that the apiserver indents its JSON for, and nor is this one.
        return [Reply(f"{collection}/{name}", len(admin.call("GET", f"{collection}/{name}"))) for name in names]


def _define(cluster: Cluster, kind: str) -> None:
    """Creates a CRD, and waits until it is served."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "cluster.cattle.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v3", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.cluster.cattle.io"}, "spec": spec}
    with cluster.admin() as admin:
        admin.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        cluster.process.wait_until(f"the CRD of {kind}", lambda: admin.status(f"{rancher.API}/{plural}") == 200)
