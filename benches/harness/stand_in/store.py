"""One cluster's objects, and the history of their changes, which is never compacted."""

import bisect
import json
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from lab.client import Json

from ..generated import CREATED, managed_fields
from .refusal import Refusal
from .wire import encode

DEFINITIONS = "customresourcedefinitions.apiextensions.k8s.io"


@dataclass(frozen=True, slots=True)
class Stored:
    """An object at one revision. It is kept encoded, which is how it is mostly needed."""

    namespace: str
    name: str
    revision: int
    encoded: bytes

    def decode(self) -> Json:
        return json.loads(self.encoded)


@dataclass(frozen=True, slots=True)
class Event:
    """A change, and its moment on the monotonic clock, which all processes share."""

    type: str
    stored: Stored
    moment: float


@dataclass
class Collection:
    """The objects of one resource, in every namespace."""

    objects: dict[tuple[str, str], Stored] = field(default_factory=dict)
    history: list[Event] = field(default_factory=list)
    watchers: set[Callable[[Event], None]] = field(default_factory=set)
    # What each list of several pages found at its first.
    snapshots: dict[object, list[Stored]] = field(default_factory=dict)

    def get(self, namespace: str, name: str) -> Stored:
        if (namespace, name) not in self.objects:
            raise Refusal(404, "NotFound", name)
        return self.objects[namespace, name]

    def events_after(self, revision: int) -> list[Event]:
        start = bisect.bisect_right(self.history, revision, key=lambda event: event.stored.revision)
        return self.history[start:]


class Store:
    """A cluster's collections, by the name that a CRD has, and the revision that they share."""

    def __init__(self) -> None:
        self.revision = 1
        self.collections = {resource: Collection() for resource in ("secrets", "configmaps", DEFINITIONS)}

    def collection(self, resource: str) -> Collection:
        if resource not in self.collections:
            raise Refusal(404, "NotFound")
        return self.collections[resource]

    def create(self, resource: str, namespace: str, item: Json) -> Stored:
        metadata = item["metadata"]
        name = metadata["name"]
        if (namespace, name) in self.collection(resource).objects:
            raise Refusal(409, "AlreadyExists", name)
        metadata |= {"uid": str(uuid.uuid4()), "creationTimestamp": CREATED, "managedFields": managed_fields(item)}
        if namespace:
            metadata["namespace"] = namespace
        if resource == "secrets":
            item.setdefault("type", "Opaque")
        if resource == DEFINITIONS:
            self.collections[name] = Collection()
        return self._commit(resource, "ADDED", item)

    def patch(self, resource: str, namespace: str, name: str, patch: Json) -> Stored:
        stored = self._at_version(resource, namespace, name, patch.get("metadata", {}).get("resourceVersion"))
        before = stored.decode()
        after = merged(before, patch)
        return stored if after == before else self._commit(resource, "MODIFIED", after)

    def delete(self, resource: str, namespace: str, name: str, version: str | None) -> Stored:
        stored = self._at_version(resource, namespace, name, version)
        return self._commit(resource, "DELETED", stored.decode())

    def _at_version(self, resource: str, namespace: str, name: str, version: str | None) -> Stored:
        stored = self.collection(resource).get(namespace, name)
        if version and version != str(stored.revision):
            raise Refusal(409, "Conflict", name)
        return stored

    def _commit(self, resource: str, change: str, item: Json) -> Stored:
        self.revision += 1
        metadata = item["metadata"]
        metadata["resourceVersion"] = str(self.revision)
        stored = Stored(metadata.get("namespace", ""), metadata["name"], self.revision, encode(item))
        collection = self.collections[resource]
        if change == "DELETED":
            del collection.objects[stored.namespace, stored.name]
        else:
            collection.objects[stored.namespace, stored.name] = stored
        event = Event(change, stored, time.monotonic())
        collection.history.append(event)
        for watcher in collection.watchers:
            watcher(event)
        return stored


def merged(target: Json, patch: Json) -> Json:
    """The result of a merge patch (RFC 7386)."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), value)
    return result
