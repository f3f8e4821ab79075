"""An OIDC issuer: nginx serves its discovery document and its one RSA key, and openssl signs its tokens."""

import base64
import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.client import Json, connect
from lab.ports import free_port
from lab.process import output_of

from . import origin

AUDIENCE = "kubernetes"
KEY_ID = "bench"


@dataclass(frozen=True)
class Issuer:
    """A running issuer."""

    url: str
    key: Path

    def sign(self, claims: Json) -> str:
        """A JWT that is good for a day."""
        header = {"alg": "RS256", "kid": KEY_ID}
        payload = {"iss": self.url, "aud": AUDIENCE, "exp": int(time.time()) + 86400, **claims}
        signed = ".".join(_base64url(json.dumps(part).encode()) for part in (header, payload))
        signature = output_of(["openssl", "dgst", "-sha256", "-hex", "-sign", self.key], stdin=signed)
        return f"{signed}.{_base64url(_printed_bytes(signature))}"


@contextlib.contextmanager
def start(folder: Path) -> Iterator[Issuer]:
    port = free_port()
    issuer = Issuer(f"https://127.0.0.1:{port}", folder / "issuer.key")
    output_of(["openssl", "genrsa", "-out", issuer.key, "2048"])
    modulus = _printed_bytes(output_of(["openssl", "rsa", "-in", issuer.key, "-noout", "-modulus"]))
    key = {"kty": "RSA", "alg": "RS256", "use": "sig", "kid": KEY_ID, "n": _base64url(modulus), "e": "AQAB"}
    discovery = {"issuer": issuer.url, "jwks_uri": f"{issuer.url}/keys"}
    config = f"""
        default_type application/json;
        server {{
            listen 127.0.0.1:{port} ssl;
            location = /.well-known/openid-configuration {{ return 200 '{json.dumps(discovery)}'; }}
            location = /keys {{ return 200 '{json.dumps({"keys": [key]})}'; }}
        }}"""
    with origin.nginx(folder, "issuer", config, cores=()) as process:
        with connect(port, folder / "ca.crt", "") as client:
            process.wait_until("the issuer", lambda: client.status("/keys") == 200)
        yield issuer


def _printed_bytes(line: str) -> bytes:
    """The bytes that openssl prints as `NAME=HEX`."""
    return bytes.fromhex(line.rpartition("=")[2])


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
