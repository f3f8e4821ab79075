"""The chart and the binary accept the same limits and the same JWT issuers."""

import json
import os
import tempfile
import unittest
from pathlib import Path

from lab.errors import Failure
from lab.process import output_of
from lab.workspace import issue_certificates

from rendering import manifests

URL = "https://login.example.com"
USERNAME = {"claim": "sub", "prefix": ""}


def jwt(issuer=None, mappings=None, **more):
    entry = {
        "issuer": {"url": URL, "audiences": ["a"], **(issuer or {})},
        "claimMappings": {"username": USERNAME, **(mappings or {})},
        **more,
    }
    return {"authentication": {"jwt": [entry]}}


def rancher_issuers(*entries, with_jwt=False):
    return {"authentication": {"rancherIssuers": list(entries), **(jwt()["authentication"] if with_jwt else {})}}


VALID = [
    {"limits": {"maxCacheAge": "2s"}},
    {"limits": {"maxCacheAge": "365d"}},
    {"limits": {"maxCacheAge": "1m30s"}},
    {"limits": {"requestsPerSecondPerUser": 5, "burstPerUser": 10}},
    jwt(),
    jwt({"audiences": ["a", "b"], "audienceMatchPolicy": "MatchAny"}),
    jwt(mappings={"uid": {"claim": "sub"}, "groups": {"expression": "claims.groups"}}),
    jwt(claimValidationRules=[{"claim": "hd", "requiredValue": "example.com"}]),
    rancher_issuers({"url": URL, "provider": "genericoidc", "audiences": ["a"]}),
    rancher_issuers({"url": URL, "provider": "genericoidc"}, with_jwt=True),
]
INVALID = [
    {"limits": {"maxCacheAge": "1999ms"}},
    {"limits": {"maxCacheAge": "366d"}},
    {"limits": {"maxCacheAge": "30s1m"}},
    {"limits": {"burstPerUser": 10}},
    {"authentication": {"jwt": jwt()["authentication"]["jwt"] * 2}},
    jwt({"audiences": ["a", "b"]}),
    jwt({"discoveryURL": URL + "/"}),
    jwt(mappings={"username": {"claim": "sub"}}),
    jwt(mappings={"username": {**USERNAME, "expression": "claims.sub"}}),
    jwt(mappings={"groups": {"expression": "claims.groups", "prefix": "a:"}}),
    jwt(mappings={"extra": [{"key": "a.k8s.io/b", "valueExpression": "claims.sub"}]}),
    jwt(claimValidationRules=[{"claim": "hd", "expression": "true"}]),
    rancher_issuers({"url": URL, "provider": "genericoidc"}),
    rancher_issuers({"url": URL, "provider": "genericoidc", "audiences": ["a"]}, with_jwt=True),
    rancher_issuers({"url": URL, "provider": "github", "audiences": ["a"]}),
    rancher_issuers(*[{"url": URL, "provider": "genericoidc", "audiences": ["a"]}] * 2),
]


class SameRules(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)
        issue_certificates(self.directory)

    def check_config(self, values):
        authentication = dict(values.get("authentication", {}))
        if "jwt" in authentication:
            header = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration"}
            (self.directory / "jwt.yaml").write_text(json.dumps({**header, "jwt": authentication.pop("jwt")}))
            authentication["configFile"] = "jwt.yaml"
        config = {**values, "authentication": authentication, "tls": {"certFile": "tls.crt", "keyFile": "tls.key"}}
        (self.directory / "config.yaml").write_text(json.dumps(config))
        output_of([os.environ["ACE_PROXY"], "check-config", self.directory / "config.yaml"])

    def test_both_accept_the_valid_values(self):
        for values in VALID:
            with self.subTest(values):
                self.assertTrue(manifests(values))
                self.check_config(values)

    def test_both_reject_the_invalid_values(self):
        for values in INVALID:
            with self.subTest(values):
                self.assertRaises(Failure, manifests, values)
                self.assertRaises(Failure, self.check_config, values)
