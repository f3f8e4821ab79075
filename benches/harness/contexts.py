"""One `lock create --all-contexts` for a fleet in which some clusters hang."""

import base64
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from lab.errors import Failure
from lab.process import running

from . import management, rancher
from .bench import Bench
from .management import Downstream
from .mirror import ids_of
from .results import Figure, Result
from .stand_in import control

LOCKS = "acelocks.ace-proxy.internal"
USERS = "clusteruserattributes.cluster.cattle.io"
PEOPLE_A_CLUSTER = 200
TOKENS_A_CLUSTER = 200


def lock_everywhere(bench: Bench) -> Result:
    """Locks a person by login name. Every cluster has to be searched for that name."""
    fleet = management.clusters(bench.options.scaled(500), TOKENS_A_CLUSTER)
    # The clusters that hang come first, where they would hold up the others most.
    hung, healthy = fleet[: len(fleet) // 10], fleet[len(fleet) // 10 :]
    with control.start(bench.folder, "clusters") as clusters:
        clusters.add_clusters({cluster.id: cluster.credential for cluster in fleet})
        objects = _contents()
        for cluster in healthy:
            clusters.fill(objects, cluster.id)
        clusters.hang(ids_of(hung))
        kubeconfig = _write_kubeconfig(bench, fleet, clusters.port)
        flags = [f"--kubeconfig={kubeconfig}", "--all-contexts", "--user=login-0"]
        start = time.monotonic()
        with running([bench.options.binary, "lock", "create", *flags], bench.folder / "lock.log") as command:
            _, status, usage = os.wait4(command.child.pid, 0)
            seconds = time.monotonic() - start
        tally = clusters.tally(ids_of(healthy))
    lines = command.log.read_text().splitlines()
    missed = [line.split()[1] for line in lines if line.startswith("FAIL ")]
    was_resolved = any(line.endswith(f"taken for the user {rancher.user_name(0)}") for line in lines)
    is_right = was_resolved and missed == ids_of(hung) and os.waitstatus_to_exitcode(status) == 1
    if tally.objects[LOCKS] != len(healthy) or not is_right:
        raise Failure(f"{tally.objects[LOCKS]} clusters were locked, and the command said: {lines[-1]}")
    title = f"{len(fleet)} clusters, of which {len(hung)} hang"
    figures = [
        Figure(f"{title}: until the others are locked", tally.last_write - start, "s", 10),
        Figure(f"{title}: until the command ends", seconds, "s", 20),
        Figure(f"{title}: peak memory", usage.ru_maxrss / 1024, "MiB", 256),
    ]
    return Result("One lock for a fleet", figures)


def _contents() -> list[management.Placed]:
    """Returns what each cluster holds."""
    kinds = (LOCKS, USERS, "clusterauthtokens.cluster.cattle.io")
    definitions = [
        ("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {"metadata": {"name": kind}}) for kind in kinds
    ]
    users = [
        (rancher.path_of("ClusterUserAttribute", "cattle-system"), rancher.user_object(user))
        for user in range(PEOPLE_A_CLUSTER)
    ]
    tokens = [
        (rancher.path_of("ClusterAuthToken", "cattle-system"), rancher.token_object(token))
        for token in range(TOKENS_A_CLUSTER)
    ]
    return [*definitions, *users, *tokens]


def _write_kubeconfig(bench: Bench, fleet: Sequence[Downstream], port: int) -> Path:
    ca = base64.b64encode(bench.ca.read_bytes()).decode()
    server = f"https://127.0.0.1:{port}/k8s/clusters"
    config = {
        "clusters": [
            {"name": each.id, "cluster": {"server": f"{server}/{each.id}", "certificate-authority-data": ca}}
            for each in fleet
        ],
        "users": [{"name": each.id, "user": {"token": each.credential}} for each in fleet],
        "contexts": [{"name": each.id, "context": {"cluster": each.id, "user": each.id}} for each in fleet],
    }
    path = bench.folder / "fleet.kubeconfig"
    path.write_text(json.dumps(config))
    return path
