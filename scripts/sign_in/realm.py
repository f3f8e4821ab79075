"""The Keycloak realm, set up as docs/tasks/sign-in.md says and no further."""

from lab.client import Json

from .management import CLUSTER_ID, OTHER_CLUSTER_ID
from .people import EVERYBODY, Person

NAME = "company"
CLIENT_ID = f"ace-{CLUSTER_ID}"
OTHER_CLIENT_ID = f"ace-{OTHER_CLUSTER_ID}"
# Where kubelogin waits for the browser.
REDIRECT_PORT = 8000


def representation() -> Json:
    """The realm, in the form that Keycloak imports."""
    engineering = {"name": "engineering", "subGroups": [{"name": "platform"}, {"name": "storage"}]}
    return {
        "realm": NAME,
        "enabled": True,
        "accessTokenLifespan": 3600,
        "groups": [engineering, {"name": "staff"}],
        "clients": [_client(CLIENT_ID), _client(OTHER_CLIENT_ID)],
        "users": [_user(person) for person in EVERYBODY],
    }


def _client(client_id: str) -> Json:
    return {
        "clientId": client_id,
        "publicClient": True,
        "standardFlowEnabled": True,
        "directAccessGrantsEnabled": False,
        "redirectUris": [f"http://localhost:{REDIRECT_PORT}"],
        "attributes": {"oauth2.device.authorization.grant.enabled": "true"},
        "protocolMappers": [_group_mapper("groups", full_path=False), _group_mapper("full_group_path", full_path=True)],
    }


def _group_mapper(claim: str, full_path: bool) -> Json:
    return {
        "name": claim,
        "protocol": "openid-connect",
        "protocolMapper": "oidc-group-membership-mapper",
        "config": {"claim.name": claim, "full.path": str(full_path).lower(), "id.token.claim": "true"},
    }


def _user(person: Person) -> Json:
    return {
        "id": person.subject,
        "username": person.login,
        "enabled": True,
        # Without these three, Keycloak asks for them at the first login.
        "email": f"{person.login}@example.com",
        "firstName": person.login,
        "lastName": person.login,
        "credentials": [{"type": "password", "value": person.password}],
        "groups": list(person.keycloak_groups),
    }
