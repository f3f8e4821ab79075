"""A `sync --all`, between stand-ins for Rancher's own cluster and for those downstream."""

import contextlib
import http.client
import re
import resource
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lab import kubeconfig
from lab.cluster import ADMIN_TOKEN
from lab.errors import Failure, NotYet
from lab.ports import free_port
from lab.process import Process, running

from . import management, rancher
from .bench import Bench
from .management import Downstream
from .stand_in import control
from .stand_in.control import StandIn
from .stand_in.server import LOCAL

TOKEN_COPIES = "clusterauthtokens.cluster.cattle.io"
USER_COPIES = "clusteruserattributes.cluster.cattle.io"
# Six watches, and the connections for writes.
FILES_A_CLUSTER = 24
QUIET_SECONDS = 3
PATIENCE_SECONDS = 600


@dataclass
class Sides:
    """The two stand-ins. Each has a process, so that news from Rancher never waits behind writes downstream."""

    management: StandIn
    downstream: StandIn

    def writes(self) -> int:
        return self.management.tally().writes + self.downstream.tally().writes

    def copies(self, clusters: Sequence[Downstream]) -> int:
        """How many tokens these clusters hold."""
        return self.downstream.tally(ids_of(clusters)).objects.get(TOKEN_COPIES, 0)

    def revoke(self, token: int) -> None:
        self.management.client.call("DELETE", f"{management.API}/tokens/{rancher.token_name(token)}")

    def switch_on(self, cluster: Downstream) -> None:
        self.management.client.call("PATCH", f"{management.API}/clusters/{cluster.id}", management.switch(True))


@dataclass
class Sync:
    """A running `sync`."""

    process: Process
    admin_port: int
    sides: Sides

    def await_mirrored(self, clusters: Sequence[Downstream]) -> float:
        """Waits until these clusters hold everything and writes have ceased. Returns the moment of the last."""
        tokens = tokens_in(clusters)
        wanted = {TOKEN_COPIES: tokens, "secrets": tokens, USER_COPIES: rancher.users_for(tokens)}

        def is_done() -> bool:
            tally = self.sides.downstream.tally(ids_of(clusters))
            if any(tally.objects.get(name, 0) < count for name, count in wanted.items()):
                raise NotYet(f"downstream there are {tally.objects}")
            return time.monotonic() - tally.last_write > QUIET_SECONDS

        self.process.wait_until("everything to be mirrored, and writes to cease", is_done, PATIENCE_SECONDS)
        return self.sides.downstream.tally(ids_of(clusters)).last_write

    def await_caught_up(self, clusters: Sequence[Downstream]) -> None:
        """Waits until `sync` says that it has gone over every token, which leaves no trace downstream."""

        def is_done() -> bool:
            time.sleep(1)  # A scrape costs CPU.
            metrics = self._scrape()
            mirrored = _sum_of("tokens_mirrored", metrics)
            lag = _sum_of("lag_seconds", metrics)
            if mirrored != tokens_in(clusters) or lag > 0:
                raise NotYet(f"{mirrored:.0f} tokens are mirrored, and the lags add up to {lag:.1f} s")
            return True

        self.process.wait_until("sync to catch up", is_done, PATIENCE_SECONDS)
        time.sleep(QUIET_SECONDS)

    def endpoints_up(self) -> int:
        """Returns the number of clusters whose last login worked."""
        return int(_sum_of("endpoint_up", self._scrape()))

    def complaints(self) -> list[str]:
        """The warnings and errors in its log."""
        return re.findall(r"\b(?:WARN|ERROR)\b.*", self.process.log.read_text(errors="replace"))

    def _scrape(self) -> str:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.admin_port, timeout=30)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()


@contextlib.contextmanager
def stand_ins(bench: Bench, fleet: Sequence[Downstream]) -> Iterator[Sides]:
    """Yields a Rancher that has this fleet, and the fleet's clusters, which are empty."""
    files = FILES_A_CLUSTER * len(fleet)
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < files:
        raise Failure(f"{len(fleet)} clusters need {files} open files: raise `ulimit -Hn`, or lower --scale")
    with control.start(bench.folder, "management") as local, control.start(bench.folder, "downstream") as downstream:
        downstream.add_clusters({cluster.id: cluster.credential for cluster in fleet})
        local.add_clusters({LOCAL: ADMIN_TOKEN})
        local.fill(management.everything(fleet, downstream.port, bench.ca))
        yield Sides(local, downstream)


@contextlib.contextmanager
def start(bench: Bench, sides: Sides, *more_flags: str) -> Iterator[Sync]:
    """Yields a `sync` that has only just started."""
    config = bench.folder / "management.kubeconfig"
    kubeconfig.write(config, sides.management.port, bench.ca, ADMIN_TOKEN)
    port = free_port()
    flags = [f"--management-kubeconfig={config}", "--all", f"--admin-listen=127.0.0.1:{port}", *more_flags]
    with running([bench.options.binary, "sync", *flags], bench.folder / "sync.log") as process:
        yield Sync(process, port, sides)


def ids_of(clusters: Sequence[Downstream]) -> list[str]:
    return [cluster.id for cluster in clusters]


def tokens_in(clusters: Sequence[Downstream]) -> int:
    return sum(len(cluster.tokens) for cluster in clusters)


def _sum_of(gauge: str, metrics: str) -> float:
    values = re.findall(rf"^ace_proxy_sync_{gauge}(?:\{{.*\}})? (\S+)$", metrics, re.MULTILINE)
    return sum(map(float, values))
