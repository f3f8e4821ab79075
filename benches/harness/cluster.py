"""A real etcd and kube-apiserver on loopback."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from lab.client import Client, Json, connect
from lab.process import Process, free_port, output_of, running

from . import programs, rancher

ADMIN_TOKEN = secrets.token_hex(16)
# As long as a pod's service account token, which goes with every request.
PROXY_TOKEN = secrets.token_urlsafe(750)
WRITERS = 8


@dataclass
class Cluster:
    process: Process
    port: int
    ca: Path

    def admin(self) -> contextlib.AbstractContextManager[Client]:
        return connect(self.port, self.ca, ADMIN_TOKEN)

    def new_namespace(self, tokens: int, others: Sequence[Json] = ()) -> str:
        """Makes a namespace with tokens 0 to `tokens` - 1, their Secrets and users, and `others`."""
        name = f"bench-{secrets.token_hex(4)}"
        with self.admin() as admin:
            admin.call("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        objects = [
            *others,
            *map(rancher.user_object, range(rancher.users_for(tokens))),
            *map(rancher.secret_object, range(tokens)),
            *map(rancher.token_object, range(tokens)),
        ]

        def write(share: int) -> None:
            with self.admin() as admin:
                for item in objects[share::WRITERS]:
                    admin.call("POST", rancher.path_of(item["kind"], name), item)

        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(write, range(WRITERS)))
        return name


@contextlib.contextmanager
def start(folder: Path) -> Iterator[Cluster]:
    etcd_url, port, key = f"http://127.0.0.1:{free_port()}", free_port(), folder / "service-accounts.key"
    output_of(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key])
    (folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,admin,system:masters\n{PROXY_TOKEN},proxy,proxy\n")
    etcd = [
        programs.find("etcd"),
        f"--data-dir={folder}/etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={etcd_url}",
        f"--advertise-client-urls={etcd_url}",
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
    ]
    apiserver = [
        programs.find("kube-apiserver"),
        f"--etcd-servers={etcd_url}",
        "--feature-gates=WatchList=false",  # It needs progress notifications, which etcd 3.4 lacks.
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--tls-cert-file={folder}/tls.crt",
        f"--tls-private-key-file={folder}/tls.key",
        "--authorization-mode=RBAC",
        f"--token-auth-file={folder}/tokens.csv",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
    ]
    with running(etcd, folder / "etcd.log"), running(apiserver, folder / "kube-apiserver.log") as process:
        cluster = Cluster(process, port, folder / "ca.crt")
        with cluster.admin() as admin:
            process.wait_until("the apiserver", lambda: admin.status("/readyz") == 200, 120)
            _grant(admin, "cluster-admin", "User", "proxy")
            _grant(admin, "cluster-admin", "Group", rancher.GROUPS[0])
            served = [_define(admin, "ClusterAuthToken"), _define(admin, "ClusterUserAttribute")]
            process.wait_until("the CRDs", lambda: all(admin.status(path) == 200 for path in served))
        yield cluster


def _grant(admin: Client, role: str, kind: str, name: str) -> None:
    binding = {
        "metadata": {"generateName": "bench-"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": kind, "name": name}],
    }
    admin.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)


def _define(admin: Client, kind: str) -> str:
    """Creates a CRD as Rancher would have, and returns the path that it will be served at."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "cluster.cattle.io",
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v3", "served": True, "storage": True, "schema": schema}],
    }
    definition = {"metadata": {"name": f"{plural}.cluster.cattle.io"}, "spec": spec}
    admin.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    return f"{rancher.API}/{plural}"
