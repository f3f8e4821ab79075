"""The Keycloak recipe of docs/tasks/sign-in.md, as a proxy's settings. It is handled as text, so it arrives as written."""

import json
import re

from lab.errors import Failure
from lab.programs import ROOT

from .keycloak import Issuer

PAGE = ROOT / "docs/tasks/sign-in.md"
EXAMPLE_URL = "https://keycloak.example.com/realms/REALM"
EXAMPLE_CLIENT_ID = "ace-CLUSTER_ID"
RECIPE = re.compile(r"^### Keycloak\n[^#]*?^```yaml\nrancherIssuers:\n  - \{([^\n]*)\}\n```", re.MULTILINE)


def settings(issuer: Issuer, client_id: str) -> str:
    """The `authentication` section with the recipe's one line, and the issuer's CA."""
    found = RECIPE.search(PAGE.read_text().replace(EXAMPLE_URL, issuer.url).replace(EXAMPLE_CLIENT_ID, client_id))
    if not found:
        raise Failure(f"{PAGE} has no Keycloak recipe that is one entry of `rancherIssuers`")
    authority = json.dumps(issuer.ca.read_text())
    return f"authentication:\n  rancherIssuers:\n    - {{{found[1]}, certificateAuthority: {authority}}}\n"
