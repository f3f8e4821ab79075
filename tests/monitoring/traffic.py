"""Callers, good and bad. Many series appear only with the first thing that they count."""

from __future__ import annotations

import base64
import contextlib
import http.client
import json

from deployment import Deployment
from harness import management, rancher
from lab.client import connect

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"


def play_rare_events(deployment: Deployment) -> None:
    _watch_until_revoked(deployment)
    _speak_plain_http(deployment)
    with connect(deployment.port, deployment.ca, _jwt_of(deployment.issuer)) as client:
        client.status(CONFIG_MAPS)
    with connect(deployment.port, deployment.ca, "token-unknown:example") as client:
        client.status(CONFIG_MAPS)


def list_config_maps(deployment: Deployment) -> None:
    with connect(deployment.port, deployment.ca, rancher.bearer(0)) as client:
        client.status(CONFIG_MAPS)


def _watch_until_revoked(deployment: Deployment) -> None:
    token = 1
    with connect(deployment.port, deployment.ca, rancher.bearer(token)) as client:
        deployment.proxy.wait_until("a token to be mirrored", lambda: client.status(CONFIG_MAPS) == 200)
        watch = client.open("GET", f"{CONFIG_MAPS}?watch=true")
        deployment.rancher.client.call("DELETE", f"{management.API}/tokens/{rancher.token_name(token)}")
        watch.read()


def _speak_plain_http(deployment: Deployment) -> None:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", deployment.port, timeout=30)) as connection:
        connection.request("GET", "/")
        with contextlib.suppress(ConnectionError, http.client.HTTPException):
            connection.getresponse()


def _jwt_of(issuer: str) -> str:
    """A JWT with no real signature. While its issuer is down it gets 503."""
    header = json.dumps({"alg": "RS256", "kid": "example"})
    claims = json.dumps({"iss": issuer, "aud": "kubectl", "sub": "somebody"})
    parts = (base64.urlsafe_b64encode(part.encode()).decode() for part in (header, claims, "signature"))
    return ".".join(part.rstrip("=") for part in parts)
