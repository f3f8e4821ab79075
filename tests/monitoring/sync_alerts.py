"""The cases for the alerts of the chart ace-proxy-sync."""

from __future__ import annotations

from collections.abc import Iterator

from promtool import Case, Firing, Labels, Series
from rendered import CLUSTER_ID

CLUSTER = {"cluster": CLUSTER_ID}
NEIGHBOUR = {"cluster": "c-m-neighbour"}
READY = Series("ready", "1x600")
SWITCHED_OFF = Firing(
    "warning", f"ACE is switched off in Rancher for cluster {CLUSTER_ID}, so its tokens are not mirrored.", CLUSTER
)


def fleet_cases() -> list[Case]:
    """With `all`, where each series names its cluster."""
    down = Firing("critical", "Revocations are not reaching any cluster. The pod's /readyz says why.", {})
    always_off = [READY, Series("sync_enabled", "0x9", CLUSTER)]
    return [
        *_down(down),
        *_cluster_unreachable(),
        *_endpoint_failing(),
        *_lagging(CLUSTER),
        *_switched_off(CLUSTER),
        Case("AceProxySyncSwitchedOff", "a cluster does not use ACE", always_off, 9),
        *_tokens_skipped(CLUSTER),
        *_directory_stale(CLUSTER),
    ]


def single_cases() -> list[Case]:
    """With `clusterId`, where no series does."""
    summary = f"Revocations are not reaching cluster {CLUSTER_ID}. The pod's /readyz says why."
    down = Firing("critical", summary, CLUSTER)
    always_off = [READY, Series("sync_enabled", "0x9")]
    return [
        *_down(down),
        *_lagging({}),
        *_switched_off({}),
        Case("AceProxySyncSwitchedOff", "it never was on", always_off, 5, SWITCHED_OFF),
        *_tokens_skipped({}),
        *_directory_stale({}),
    ]


def _down(firing: Firing) -> Iterator[Case]:
    alert = "AceProxySyncDown"
    unready = Series("ready", "0x9", pod="b")
    yield Case(alert, "no replica is ready", [unready], 5, firing)
    yield Case(alert, "only another release is scraped", [Series("ready", "1x9", {"job": "other"})], 5, firing)
    yield Case(alert, "one of two is ready", [READY, unready], 9)


def _cluster_unreachable() -> Iterator[Case]:
    alert = "AceProxySyncClusterUnreachable"
    summary = f"Revocations are not reaching cluster {CLUSTER_ID}. `ace-proxy doctor --all` says why."
    cut_off = Series("sync_cluster_ready", "0x9", CLUSTER)
    neighbour = Series("sync_cluster_ready", "1x9", NEIGHBOUR)
    yield Case(alert, "one of two is cut off", [cut_off, neighbour], 5, Firing("critical", summary, CLUSTER))
    yield Case(alert, "another replica reaches it", [cut_off, Series("sync_cluster_ready", "1x9", CLUSTER, "b")], 9)


def _endpoint_failing() -> Iterator[Case]:
    alert = "AceProxyEndpointFailing"
    for step, up in [("dns", "0x9"), ("certificate", "0x9"), ("impersonation", "0x9"), ("write", "1x9")]:
        labels = CLUSTER | {"step": step}
        summary = f"The login to cluster {CLUSTER_ID} fails at the step {step}. `ace-proxy doctor --all --probe` says more."
        failed = [Series("sync_endpoint_failed", "1x9", labels), Series("sync_endpoint_up", up, CLUSTER)]
        yield Case(alert, f"{step} fails", failed, 5, Firing("critical", summary, labels))
        yield Case(alert, "another replica logs in", [*failed, Series("sync_endpoint_up", "1x9", CLUSTER, "b")], 9)
    briefly = Series("sync_endpoint_failed", "1 1 stale", CLUSTER | {"step": "connection"})
    yield Case(alert, "it recovers", [briefly, Series("sync_endpoint_up", "0 0 1x9", CLUSTER)], 6)


def _lagging(labels: Labels) -> Iterator[Case]:
    alert = "AceProxySyncLagging"
    firing = Firing("warning", f"A change for cluster {CLUSTER_ID} cannot be applied. The log says why.", CLUSTER)
    stuck = Series("sync_lag_seconds", "1+60x9", labels)
    yield Case(alert, "a change is stuck", [stuck], 6, firing)
    yield Case(alert, "another replica applied it", [stuck, Series("sync_lag_seconds", "0x9", labels, "b")], 9)
    yield Case(alert, "it is only busy", [Series("sync_lag_seconds", "20x9", labels)], 9)


def _switched_off(labels: Labels) -> Iterator[Case]:
    alert = "AceProxySyncSwitchedOff"
    goes_off = Series("sync_enabled", "1 0x9", labels)
    yield Case(alert, "it goes off", [READY, goes_off], 6, SWITCHED_OFF)
    yield Case(alert, "Rancher cannot be read", [Series("ready", "1 0x9"), goes_off], 9)
    yield Case(alert, "it stays on", [READY, Series("sync_enabled", "1x9", labels)], 9)


def _tokens_skipped(labels: Labels) -> Iterator[Case]:
    def skipped(reason: str, values: str) -> Series:
        return Series("sync_tokens_skipped", values, labels | {"reason": reason})

    alert = "AceProxySyncTokensSkipped"
    summary = f"Tokens for cluster {CLUSTER_ID} are not mirrored (old_hash). The log names each, with its remedy."
    firing = Firing("warning", summary, CLUSTER | {"reason": "old_hash"})
    yield Case(alert, "two have old hashes", [skipped("old_hash", "2x20"), skipped("damaged", "0x20")], 15, firing)
    yield Case(alert, "a user is being deleted", [skipped("no_user", "1 1 0x20")], 15)


def _directory_stale(labels: Labels) -> Iterator[Case]:
    alert = "AceProxySyncDirectoryStale"
    summary = (
        f"The directory of cluster {CLUSTER_ID} does not follow Rancher's roles and access modes. The log says why."
    )
    on = Series("sync_enabled", "1x20", labels)
    stale = Series("sync_directory_followed", "0x20", labels)
    yield Case(alert, "it is not followed", [on, stale], 10, Firing("warning", summary, CLUSTER))
    yield Case(alert, "ACE is off", [Series("sync_enabled", "0x20", labels), stale], 20)
    yield Case(alert, "it is followed", [on, Series("sync_directory_followed", "1x20", labels)], 20)
