"""The people who try to sign in, as Keycloak and Rancher each know them."""

from __future__ import annotations

import secrets
import uuid
from dataclasses import dataclass, field

PROVIDER = "keycloakoidc"


@dataclass(frozen=True)
class Person:
    """Somebody who has an account in Keycloak, and has logged in to Rancher with it."""

    login: str
    rancher_name: str
    keycloak_groups: tuple[str, ...] = ()
    rancher_groups: tuple[str, ...] = ()
    subject: str = field(default_factory=lambda: str(uuid.uuid4()))
    password: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def principal(self) -> str:
        return f"{PROVIDER}_user://{self.subject}"


def group_principal(name: str) -> str:
    return f"{PROVIDER}_group://{name}"


# Rancher takes each segment of a path as a group. Only `full_group_path` names the parent, and it does so twice.
MEMBER = Person(
    "member",
    "u-b4qkhsnliz",
    keycloak_groups=("/engineering/platform", "/engineering/storage", "/staff"),
    rancher_groups=tuple(map(group_principal, ["engineering", "platform", "staff", "storage"])),
)
DISABLED = Person("disabled", "u-mo773yttt4", keycloak_groups=("/staff",), rancher_groups=(group_principal("staff"),))
# Keycloak leaves both claims out of the JWT of somebody who has no group.
OUTSIDER = Person("outsider", "u-x2rfw6dp5e")
RESPONDER = Person("responder", "u-k7c2vq9sde")

EVERYBODY = (MEMBER, DISABLED, OUTSIDER, RESPONDER)
