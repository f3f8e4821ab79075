"""The RBAC rules of the lab's proxy.

Its impersonation rules have the shape of the chart's, so that the proxy chooses the same mode. For everything else
the chart grants much less: see charts/ace-proxy/templates/rbac.yaml.
"""

from .client import Json

_VERBS = ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"]
_OWN_KEYS = ["principalid", "username", "requesttokenid", "impersonator"]
_COMMON = ["users", "groups", "uids", "userextras/authentication.kubernetes.io/credential-id"]

PROXY_RULES: list[Json] = [
    {
        "apiGroups": ["*"],
        "resources": ["*"],
        "verbs": [*_VERBS, *(f"impersonate-on:user-info:{verb}" for verb in _VERBS)],
    },
    {"nonResourceURLs": ["*"], "verbs": ["get", "impersonate-on:user-info:get"]},
    {
        "apiGroups": ["", "authentication.k8s.io"],
        "resources": [*_COMMON, "serviceaccounts", *(f"userextras/{key}" for key in _OWN_KEYS)],
        "verbs": ["impersonate"],
    },
    {
        "apiGroups": ["authentication.k8s.io"],
        "resources": [
            *_COMMON,
            "userextras/*",
            *(f"userextras/ace-proxy.internal/{key}" for key in [*_OWN_KEYS, "constrained"]),
        ],
        "verbs": ["impersonate:user-info"],
    },
]
