"""The Keycloak recipe of docs/sign-in.md, as a proxy's settings. It is handled as text, so it arrives as written."""

import json
import re
import textwrap
from pathlib import Path

from lab.errors import Failure
from lab.programs import ROOT

from .keycloak import Issuer

PAGE = ROOT / "docs/sign-in.md"
EXAMPLE_URL = "https://keycloak.example.com/realms/REALM"
RECIPE = re.compile(r"^### Keycloak\n[^#]*?^```yaml\n(rancherIssuers:\n.*?)^(jwt:\n.*?)^```", re.MULTILINE | re.DOTALL)
HEADER = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n"


def install(issuer: Issuer, workspace: Path) -> str:
    """Writes the file with the recipe's `jwt`, and returns the `authentication` section that has the rest."""
    found = RECIPE.search(PAGE.read_text().replace(EXAMPLE_URL, issuer.url))
    if not found:
        raise Failure(f"{PAGE} has no Keycloak recipe with `rancherIssuers` and then `jwt`")
    rancher_issuers, jwt = found.groups()
    file = workspace / "authentication.yaml"
    file.write_text(HEADER + _with_authority(jwt, issuer))
    return "authentication:\n" + textwrap.indent(f"configFile: {file.name}\n{rancher_issuers}", "  ")


def _with_authority(jwt: str, issuer: Issuer) -> str:
    line = re.search(rf"^( +)url: {re.escape(issuer.url)}\n", jwt, re.MULTILINE)
    if not line:
        raise Failure(f"the Keycloak recipe in {PAGE} has no issuer with the URL {EXAMPLE_URL}")
    authority = f"{line[1]}certificateAuthority: {json.dumps(issuer.ca.read_text())}\n"
    return jwt.replace(line[0], line[0] + authority)
