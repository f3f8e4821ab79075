"""One cluster's apiserver: the verbs that `sync` uses, on any resource."""

import asyncio
import time

from .refusal import Refusal
from .selection import Selection, Target, selection_of, target_of
from .store import Collection, Event, Store, Stored
from .wire import Connection, Request, encode


class Cluster:
    """A cluster's objects, how it answers, and what it has been asked."""

    def __init__(self, token: str) -> None:
        self.store = Store()
        self.token = token
        self.hangs = False
        self.latency_seconds = 0.0
        self.requests = 0
        self.writes = 0  # Also those that are refused, or that change nothing.
        self.last_write = 0.0
        self.unanswered = 0

    async def serve(self, request: Request, connection: Connection) -> None:
        self.requests += 1
        if request.method != "GET":
            self.writes += 1
            self.last_write = time.monotonic()
        if self.hangs:
            self.unanswered += 1
            await connection.hold()
        if self.latency_seconds:
            await asyncio.sleep(self.latency_seconds)
        if request.headers.get("authorization") != f"Bearer {self.token}":
            raise Refusal(401, "Unauthorized")
        target = target_of(request.path)
        collection = self.store.collection(target.resource)
        if request.method != "GET":
            code, stored = self._write(request, target)
            connection.reply(code, stored.encoded)
        elif target.name:
            connection.reply(200, collection.get(target.namespace, target.name).encoded)
        elif request.query.get("watch") in ("true", "1"):
            await self._watch(request, collection, selection_of(target, request.query), connection)
        else:
            connection.reply(200, self._page(request, collection, selection_of(target, request.query)))

    def _write(self, request: Request, target: Target) -> tuple[int, Stored]:
        resource, namespace, name = target.resource, target.namespace, target.name
        body = request.json()
        is_apply = request.headers.get("content-type") == "application/apply-patch+yaml"
        exists = (namespace, name) in self.store.collection(resource).objects
        if request.method == "POST" or (is_apply and not exists):
            return 201, self.store.create(resource, namespace, body)
        if request.method == "PATCH":  # With one field manager, an apply meets no conflict.
            return 200, self.store.patch(resource, namespace, name, body)
        if request.method == "DELETE":
            version = body.get("preconditions", {}).get("resourceVersion")
            return 200, self.store.delete(resource, namespace, name, version)
        raise Refusal(405, "MethodNotAllowed")

    def _page(self, request: Request, collection: Collection, selection: Selection) -> bytes:
        position = request.query.get("continue") or f"{self.store.revision}-0"
        revision, start = map(int, position.split("-"))
        snapshot = collection.snapshots.get((revision, selection))
        if snapshot is None:
            snapshot = list(filter(selection.holds, collection.objects.values()))
        end = start + (int(request.query.get("limit", 0)) or len(snapshot))
        metadata: dict[str, object] = {"resourceVersion": str(revision)}
        if end < len(snapshot):
            collection.snapshots[revision, selection] = snapshot
            metadata["continue"] = f"{revision}-{end}"
            if not selection.has_selector:
                metadata["remainingItemCount"] = len(snapshot) - end
        items = b",".join(_as_accepted(request, stored) for stored in snapshot[start:end])
        return b'{"apiVersion":"v1","kind":"List","metadata":%s,"items":[%s]}' % (encode(metadata), items)

    async def _watch(
        self, request: Request, collection: Collection, selection: Selection, connection: Connection
    ) -> None:
        def send(change: str, encoded: bytes) -> None:
            connection.send_chunk(b'{"type":"%s","object":%s}\n' % (change.encode(), encoded))

        def pass_on(event: Event) -> None:
            if selection.holds(event.stored):
                send(event.type, _as_accepted(request, event.stored))

        connection.begin_stream()
        for event in collection.events_after(int(request.query.get("resourceVersion", 0))):
            pass_on(event)
        collection.watchers.add(pass_on)
        try:
            await connection.hold(float(request.query.get("timeoutSeconds", 1800)))
        finally:
            collection.watchers.remove(pass_on)
        if self.hangs:
            await connection.hold()
        if request.query.get("allowWatchBookmarks") == "true":
            send("BOOKMARK", encode({"metadata": {"resourceVersion": str(self.store.revision)}}))
        connection.end_stream()


def _as_accepted(request: Request, stored: Stored) -> bytes:
    """The whole object, or its metadata if the request asks for no more."""
    if "as=PartialObjectMetadata" not in request.headers.get("accept", ""):
        return stored.encoded
    metadata = stored.decode()["metadata"]
    return encode({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata})
