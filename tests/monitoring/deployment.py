"""A proxy and two syncs on a real cluster, fed by the benchmarks' stand-in for Rancher."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from harness import management, rancher
from harness.stand_in import control
from harness.stand_in.server import LOCAL
from lab import cluster, kubeconfig, proxy
from lab.client import Json
from lab.ports import free_port
from lab.process import Process, output_of, running
from rendered import CLUSTER_ID, FLEET_TARGET, PROXY_TARGET, SINGLE_TARGET

TOKENS = range(rancher.TOKENS_PER_USER)


@dataclass
class Deployment:
    """The running programs."""

    proxy: Process
    port: int
    ca: Path
    rancher: control.StandIn
    issuer: str  # It is down.
    targets: dict[int, dict[str, str]]  # The labels of each admin port.


def start(folder: Path, servers: contextlib.ExitStack) -> Deployment:
    """`folder` and `servers` are a workspace."""
    downstream = _start_downstream(folder, servers)
    stand_in = _start_rancher(folder, servers)
    fleet_port = _start_sync(folder, servers, "fleet", ["--all", "--probe", f"--kubeconfig-dir={folder}/clusters"])
    single = [f"--cluster-id={CLUSTER_ID}", f"--kubeconfig={folder}/clusters/{CLUSTER_ID}", "--namespace=default"]
    single_port = _start_sync(folder, servers, "single", single)

    issuer = f"https://127.0.0.1:{free_port()}"
    recording = {"path": str(folder / "recordings")}
    sections = f"authentication: {json.dumps(_sign_in(folder, issuer))}\n"
    config = proxy.Config(folder / "config.yaml", recording=recording, sections=sections)
    log = folder / "ace-proxy.log"
    process = servers.enter_context(proxy.start(os.environ["ACE_PROXY"], config, downstream.port, log))
    break_glass = ["token", "create", "--user=break-glass", "--ttl=30d", f"--kubeconfig={folder}/clusters/{CLUSTER_ID}"]
    output_of([os.environ["ACE_PROXY"], *break_glass])
    targets = {
        config.admin_port: {**PROXY_TARGET, "pod": "proxy"},
        fleet_port: {**FLEET_TARGET, "pod": "fleet"},
        single_port: {**SINGLE_TARGET, "pod": "single"},
    }
    return Deployment(process, config.port, downstream.ca, stand_in, issuer, targets)


def _start_downstream(folder: Path, servers: contextlib.ExitStack) -> cluster.Cluster:
    downstream = servers.enter_context(cluster.start(folder))
    downstream.grant_everything("user", "User", rancher.user_name(0))
    with downstream.admin() as admin:
        admin.call("POST", "/api/v1/namespaces", {"metadata": {"name": "cattle-system"}})
    (folder / "clusters").mkdir()
    ca = Path(shutil.copy(downstream.ca, folder / "clusters"))
    kubeconfig.write(folder / "clusters" / CLUSTER_ID, downstream.port, ca, cluster.ADMIN_TOKEN)
    return downstream


def _start_rancher(folder: Path, servers: contextlib.ExitStack) -> control.StandIn:
    """A Rancher with one cluster, some tokens for it, and one that `sync` must skip."""
    ca = folder / "ca.crt"
    stand_in = servers.enter_context(control.start(folder, "rancher"))
    stand_in.add_clusters({LOCAL: cluster.ADMIN_TOKEN})
    stand_in.fill(management.everything([management.Downstream(CLUSTER_ID, TOKENS)], stand_in.port, ca))
    orphan = {"metadata": {"name": "token-orphan"}, "userId": "u-gone", "clusterName": CLUSTER_ID, "token": "example"}
    stand_in.fill([(f"{management.API}/tokens", orphan)])
    unreachable = {"spec": {"localClusterAuthEndpoint": {"enabled": True, "fqdn": f"127.0.0.1:{free_port()}"}}}
    stand_in.client.call("PATCH", f"{management.API}/clusters/{CLUSTER_ID}", unreachable)
    kubeconfig.write(folder / "rancher.kubeconfig", stand_in.port, ca, cluster.ADMIN_TOKEN)
    return stand_in


def _start_sync(folder: Path, servers: contextlib.ExitStack, name: str, flags: list[str]) -> int:
    """Returns its admin port."""
    port = free_port()
    argv = [
        os.environ["ACE_PROXY"],
        "sync",
        f"--management-kubeconfig={folder}/rancher.kubeconfig",
        f"--admin-listen=127.0.0.1:{port}",
        *flags,
    ]
    servers.enter_context(running(argv, folder / f"sync-{name}.log"))
    return port


def _sign_in(folder: Path, issuer: str) -> Json:
    """The `authentication` section of a proxy that signs people in."""
    authenticator = {
        "issuer": {"url": issuer, "audiences": ["kubectl"], "certificateAuthority": (folder / "ca.crt").read_text()},
        "claimMappings": {"username": {"claim": "sub", "prefix": rancher.USER_PREFIX}},
    }
    config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [authenticator]}
    path = folder / "authentication.json"
    path.write_text(json.dumps(config))
    return {"configFile": str(path), "rancherIssuers": [{"url": issuer, "provider": rancher.PROVIDER}]}
