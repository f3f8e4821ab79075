"""Which objects a request is about: its path, and its selectors."""

import re
from dataclasses import dataclass

from lab.client import Json

from .refusal import Refusal
from .store import Stored

PATH = re.compile(
    r"/(?:api|apis/(?P<group>[^/]+))/v\w+(?:/namespaces/(?P<namespace>[^/]+))?/(?P<plural>\w+)(?:/(?P<name>[^/]+))?"
)
TERM = re.compile(r"(?P<key>[\w./-]+)(?:(?P<operator>!=|==?)(?P<value>[\w./-]*))?")


@dataclass(frozen=True)
class Target:
    """What a path names. The namespace and the name may be empty."""

    resource: str
    namespace: str
    name: str


def target_of(path: str) -> Target:
    parts = PATH.fullmatch(path)
    if not parts:
        raise Refusal(404, "NotFound")
    resource = f"{parts['plural']}.{parts['group']}" if parts["group"] else parts["plural"]
    return Target(resource, parts["namespace"] or "", parts["name"] or "")


@dataclass(frozen=True)
class Term:
    """One requirement of a selector. With no operator, it asks that the key be present."""

    key: str
    operator: str | None
    value: str | None

    def accepts(self, found: str | None) -> bool:
        if self.operator is None:
            return found is not None
        return found != self.value if self.operator == "!=" else found == self.value


@dataclass(frozen=True)
class Selection:
    """The objects of a list or a watch."""

    namespace: str
    labels: tuple[Term, ...]
    fields: tuple[Term, ...]

    @property
    def has_selector(self) -> bool:
        return bool(self.labels or self.fields)

    def holds(self, stored: Stored) -> bool:
        if self.namespace and stored.namespace != self.namespace:
            return False
        if not self.has_selector:
            return True
        item = stored.decode()
        labels = item["metadata"].get("labels", {})
        has_labels = all(term.accepts(labels.get(term.key)) for term in self.labels)
        return has_labels and all(term.accepts(_field(item, term.key)) for term in self.fields)


def selection_of(target: Target, query: dict[str, str]) -> Selection:
    return Selection(target.namespace, _terms(query.get("labelSelector", "")), _terms(query.get("fieldSelector", "")))


def _terms(selector: str) -> tuple[Term, ...]:
    terms = []
    for text in filter(None, selector.split(",")):
        parts = TERM.fullmatch(text)
        if not parts:
            raise Refusal(400, f"the stand-in does not know the selector {selector}")
        terms.append(Term(**parts.groupdict()))
    return tuple(terms)


def _field(item: Json, path: str) -> str:
    *parents, last = path.split(".")
    for key in parents:
        item = item.get(key, {})
    return str(item.get(last, ""))
