"""The stand-in's process. Its arguments are a workspace, a port, and the token for `/control/`.

As in Rancher, a cluster is at `/k8s/clusters/ID`, and the one named `local` is also at the root.
"""

import asyncio
import asyncio.sslproto
import collections
import contextlib
import gc
import re
import ssl
import sys
from collections.abc import Callable
from pathlib import Path

from lab.client import Json

from ..generated import tls_context
from .cluster import Cluster
from .refusal import Refusal
from .selection import target_of
from .store import Collection
from .wire import Connection, Request, encode

LOCAL = "local"
CLUSTER_PATH = re.compile(r"/k8s/clusters/(?P<id>[^/]+)(?P<rest>/.*)")


class Server:
    """The clusters, and the commands by which the harness sets them up and observes them."""

    def __init__(self, control_token: str) -> None:
        self.control_token = control_token
        self.clusters: dict[str, Cluster] = {}
        commands = (self.add_clusters, self.fill, self.hang, self.slow_down, self.tally, self.deletions)
        self.commands: dict[str, Callable[..., Json]] = {f"/control/{each.__name__}": each for each in commands}

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer)
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                request = await connection.next_request()
                try:
                    await self._route(request, connection)
                except Refusal as refusal:
                    connection.reply(refusal.code, refusal.body)

    async def _route(self, request: Request, connection: Connection) -> None:
        if request.path in self.commands:
            if request.headers.get("authorization") != f"Bearer {self.control_token}":
                raise Refusal(401, "Unauthorized")
            connection.reply(200, encode(self.commands[request.path](**request.json())))
            return
        if request.headers.get("authorization", "").startswith("Bearer ace-probe-"):
            # This stands in for every cluster's proxy, which a probe logs in to.
            review = {"kind": "SelfSubjectReview", "status": {"userInfo": {"username": "ace-proxy-probe"}}}
            connection.reply(201, encode(review))
            return
        cluster_id = LOCAL
        if parts := CLUSTER_PATH.fullmatch(request.path):
            cluster_id, request.path = parts["id"], parts["rest"]
        if cluster_id not in self.clusters:
            raise Refusal(404, "NotFound")
        await self.clusters[cluster_id].serve(request, connection)

    def add_clusters(self, tokens: dict[str, str]) -> None:
        self.clusters |= {cluster_id: Cluster(token) for cluster_id, token in tokens.items()}

    def fill(self, objects: list[tuple[str, Json]], cluster_id: str) -> None:
        store = self.clusters[cluster_id].store
        for path, item in objects:
            target = target_of(path)
            store.create(target.resource, target.namespace, item)

    def hang(self, ids: list[str]) -> None:
        for cluster_id in ids:
            self.clusters[cluster_id].hangs = True

    def slow_down(self, cluster_id: str, seconds: float) -> None:
        self.clusters[cluster_id].latency_seconds = seconds

    def tally(self, ids: list[str]) -> Json:
        clusters = [self.clusters[cluster_id] for cluster_id in ids or self.clusters]
        objects: collections.Counter[str] = collections.Counter()
        for cluster in clusters:
            for resource, collection in cluster.store.collections.items():
                objects[resource] += len(collection.objects)
        return {
            "requests": sum(cluster.requests for cluster in clusters),
            "writes": sum(cluster.writes for cluster in clusters),
            "unanswered": sum(cluster.unanswered for cluster in clusters),
            "last_write": max(cluster.last_write for cluster in clusters),
            "objects": objects,
        }

    def deletions(self, resource: str) -> dict[str, float]:
        moments: dict[str, float] = {}
        for cluster in self.clusters.values():
            history = cluster.store.collections.get(resource, Collection()).history
            moments |= {event.stored.name: event.moment for event in history if event.type == "DELETED"}
        return moments


async def serve(folder: Path, port: int, control_token: str) -> None:
    server = Server(control_token)
    context = tls_context(folder)
    if ssl.OPENSSL_VERSION_INFO >= (3,):
        context.set_ecdh_curve("X25519")  # The system may prefer a curve that costs milliseconds a handshake.
    listener = await asyncio.start_server(server.converse, "127.0.0.1", port, ssl=context, backlog=4096)
    await listener.serve_forever()


if __name__ == "__main__":
    gc.disable()  # A pass over every stored object would count as a delay of sync's.
    asyncio.sslproto.SSLProtocol.max_size = 32 << 10  # Each of thousands of connections has a buffer of this size.
    asyncio.run(serve(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))
