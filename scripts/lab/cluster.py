"""A real etcd and kube-apiserver on loopback."""

from __future__ import annotations

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from .client import Client, connect
from .permissions import PROXY_RULES
from .ports import free_port
from .process import Process, output_of, running
from .programs import kubernetes_folder

ADMIN_TOKEN = secrets.token_hex(16)
# As long as a pod's service account token, which goes with every request.
PROXY_TOKEN = secrets.token_urlsafe(750)


@dataclass
class Cluster:
    """A running apiserver."""

    process: Process
    port: int
    ca: Path

    def admin(self) -> contextlib.AbstractContextManager[Client]:
        return connect(self.port, self.ca, ADMIN_TOKEN)

    def grant_everything(self, binding_name: str, subject_kind: str, subject_name: str) -> None:
        self.bind("cluster-admin", binding_name, subject_kind, subject_name)

    def bind(self, role: str, binding_name: str, subject_kind: str, subject_name: str) -> None:
        binding = {
            "metadata": {"name": binding_name},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": subject_kind, "name": subject_name}],
        }
        with self.admin() as admin:
            admin.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding)


@contextlib.contextmanager
def start(folder: Path, users: Sequence[str] = (), flags: Sequence[str] = ()) -> Iterator[Cluster]:
    """Yields a ready cluster that knows ADMIN_TOKEN, PROXY_TOKEN, and `users`, which are lines of a token file.

    `folder` is a workspace. `flags` are further flags of the apiserver.
    """
    etcd_url = f"http://127.0.0.1:{free_port()}"
    port = free_port()
    with _etcd(folder, etcd_url), _apiserver(folder, etcd_url, port, users, flags) as process:
        cluster = Cluster(process, port, folder / "ca.crt")
        with cluster.admin() as admin:
            process.wait_until("kube-apiserver", lambda: admin.status("/readyz") == 200, seconds=120)
            process.wait_until("the default namespace", lambda: admin.status("/api/v1/namespaces/default") == 200)
            role = {"metadata": {"name": "ace-proxy"}, "rules": PROXY_RULES}
            admin.call("POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
        cluster.bind("ace-proxy", "ace-proxy", "User", "ace-proxy")
        yield cluster


def _etcd(folder: Path, url: str) -> contextlib.AbstractContextManager[Process]:
    argv = [
        f"{kubernetes_folder()}/etcd",
        f"--data-dir={folder}/etcd",
        "--unsafe-no-fsync",
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
    ]
    return running(argv, folder / "etcd.log")


def _apiserver(
    folder: Path, etcd_url: str, port: int, users: Sequence[str], flags: Sequence[str]
) -> contextlib.AbstractContextManager[Process]:
    key = folder / "service-accounts.key"
    output_of(["openssl", "ecparam", "-name", "prime256v1", "-genkey", "-noout", "-out", key])
    tokens = folder / "tokens.csv"
    lines = [f"{ADMIN_TOKEN},admin,admin,system:masters", f"{PROXY_TOKEN},ace-proxy,ace-proxy", *users]
    tokens.write_text("".join(f"{line}\n" for line in lines))
    argv = [
        f"{kubernetes_folder()}/kube-apiserver",
        f"--etcd-servers={etcd_url}",
        "--feature-gates=WatchList=false",  # It needs progress notifications, which conda-forge's etcd 3.4 lacks.
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--tls-cert-file={folder}/tls.crt",
        f"--tls-private-key-file={folder}/tls.key",
        "--authorization-mode=RBAC",
        f"--token-auth-file={tokens}",
        f"--requestheader-client-ca-file={folder}/front/ca.crt",
        f"--kubelet-client-certificate={folder}/front/client.crt",
        f"--kubelet-client-key={folder}/front/client.key",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        *flags,
    ]
    return running(argv, folder / "kube-apiserver.log")
