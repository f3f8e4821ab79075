"""Tokens and users in the shapes that Rancher writes, numbered so that any of them can be made on demand."""

import base64
import hashlib
import math
import secrets
import uuid

from lab.client import Json

API = "/apis/cluster.cattle.io/v3"
TOKENS_PER_USER = 10
PROVIDER = "genericoidc"
USER_PREFIX = f"{PROVIDER}_user://"
GROUP_PREFIX = f"{PROVIDER}_group://"
GROUPS = ["github_org://1001", "github_team://2002", "system:cattle:authenticated"]

GROUP_COUNTS = (3, 30, 300)

_SEED = secrets.token_hex(16)


def user_name(user: int) -> str:
    return f"u-{user:010}"


def subject(user: int) -> str:
    """The id that an OIDC provider has for this user."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, user_name(user)))


def principal(user: int) -> str:
    return USER_PREFIX + subject(user)


def principals(user: int) -> list[str]:
    return [principal(user), f"local://{user_name(user)}"]


def login_name(user: int) -> str:
    return f"person-{user}@example.com"


def token_name(token: int) -> str:
    return f"kubeconfig-{user_name(token // TOKENS_PER_USER)}{token % TOKENS_PER_USER:05}"


def users_for(tokens: int) -> int:
    return math.ceil(tokens / TOKENS_PER_USER)


def bearer(token: int) -> str:
    return f"{token_name(token)}:{_secret(token)}"


def naming(token: int, front_proxy: bool = False) -> list[tuple[str, str]]:
    """The headers that name this token's user to the apiserver."""
    user = token // TOKENS_PER_USER
    prefix = "X-Remote" if front_proxy else "Impersonate"
    extras = {**_extras(user), "requesttokenid": [token_name(token)]}
    return [
        (f"{prefix}-User", user_name(user)),
        *((f"{prefix}-Group", group) for group in GROUPS),
        *((f"{prefix}-Extra-{key}", value) for key, (value,) in extras.items()),
    ]


def groups(count: int) -> list[str]:
    return [*GROUPS, *(ldap_group(number) for number in range(count - len(GROUPS)))]


def ldap_group(number: int) -> str:
    """A group principal of 55 bytes, without the commas that the apiserver's token file cannot hold."""
    return f"openldap_group://cn=team-{number:03};ou=groups;dc=example;dc=io"


def static_token(group_count: int) -> str:
    """A token that the apiserver itself knows, for a user with this many groups."""
    return _secret(-group_count)


def static_users() -> list[str]:
    return [f'{static_token(count)},direct-{count},{count},"{",".join(groups(count))}"' for count in GROUP_COUNTS]


def token_object(token: int) -> Json:
    return {
        "apiVersion": "cluster.cattle.io/v3",
        "kind": "ClusterAuthToken",
        "metadata": {"name": token_name(token)},
        "userName": user_name(token // TOKENS_PER_USER),
        "enabled": True,
        "expiresAt": "2999-01-01T00:00:00Z",
        "hash": "",
    }


def secret_object(token: int) -> Json:
    salt = token.to_bytes(8, "big")
    digest = hashlib.sha3_512(salt + _secret(token).encode()).digest()
    stored = b"$3:1:%s:%s" % (base64.b64encode(salt).rstrip(b"="), base64.b64encode(digest).rstrip(b"="))
    return opaque_secret(token_name(token), "hash", stored)


def opaque_secret(name: str, key: str, value: bytes) -> Json:
    data = {key: base64.b64encode(value).decode()}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": "Opaque", "data": data}


def user_object(user: int, group_count: int = len(GROUPS)) -> Json:
    return {
        "apiVersion": "cluster.cattle.io/v3",
        "kind": "ClusterUserAttribute",
        "metadata": {"name": user_name(user)},
        "enabled": True,
        "groups": groups(group_count),
        "needsRefresh": False,
        "extraByProvider": {"github": _extras(user)},
    }


def path_of(kind: str, namespace: str) -> str:
    group = API if kind.startswith("Cluster") else "/api/v1"
    return f"{group}/namespaces/{namespace}/{kind.lower()}s"


def _extras(user: int) -> dict[str, list[str]]:
    return {"principalid": [f"github_user://{user}"], "username": [f"login-{user}"]}


def _secret(token: int) -> str:
    return hashlib.sha256(f"{_SEED}{token}".encode()).hexdigest()[:54]  # As long as Rancher's.
