"""Values that cannot work are refused before anything is installed, by name."""

from __future__ import annotations

import unittest

from lab.client import Json
from lab.errors import Failure

from rendering import manifests

PEM = "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n"
URL = "https://login.example.com"
ISSUER = {"issuer": {"url": URL, "audiences": ["ace"]}, "claimMappings": {"username": {"claim": "sub", "prefix": ""}}}


def with_issuer(**changes: Json) -> Json:
    return {"authentication": {"jwt": [{**ISSUER, **changes}]}}


def with_extra(key: str) -> Json:
    extra = [{"key": key, "valueExpression": "claims.sub"}]
    return with_issuer(claimMappings={"username": {"expression": "claims.sub"}, "extra": extra})


class Refusals(unittest.TestCase):
    def assert_refused(self, *cases: tuple[Json, str]) -> None:
        for values, named in cases:
            with self.subTest(values), self.assertRaisesRegex(Failure, named):
                manifests(values)

    def test_unknown_keys(self) -> None:
        self.assert_refused(
            ({"enable": True}, "enable"),
            ({"tls": {"clientCa": PEM}}, "clientCa"),
            ({"limits": {"maxConections": 5}}, "maxConections"),
            ({"authentication": {"jwt": [{"issuers": {}}]}}, "issuers"),
        )

    def test_wrong_types_and_ranges(self) -> None:
        self.assert_refused(
            ({"enabled": "false"}, "enabled"),
            ({"enabled": None}, "enabled"),
            ({"upstream": {"onlyGroups": [""]}}, "onlyGroups"),
            ({"upstream": {"frontProxy": {"certFile": "front.crt"}}}, "keyFile"),
            ({"replicaCount": -1}, "replicaCount"),
            ({"fqdn": "https://ace.example.com"}, "fqdn"),
            ({"fullnameOverride": "a\nkind: Pod"}, "fullnameOverride"),
            ({"tls": {"clientAuth": "yes"}}, "clientAuth"),
            ({"tls": {"minVersion": "1.4"}}, "minVersion"),
            ({"tls": {"clientCA": "ca.crt"}}, "clientCA"),
            ({"limits": {"maxHeaderBytes": 100}}, "maxHeaderBytes"),
            ({"limits": {"headerTimeout": "0s"}}, "headerTimeout"),
            ({"authentication": {"allowReserved": ["system:*"]}}, "allowReserved"),
            ({"audit": {"level": 4}}, "level"),
            ({"limits": {"idleTimeout": 120}}, "idleTimeout"),
            ({"upstream": {"azure": {"identity": "secret"}}}, "identity"),
        )

    def test_values_that_need_or_exclude_each_other(self) -> None:
        self.assert_refused(
            ({"tls": {"clientAuth": "required"}}, "needs tls.clientCA"),
            ({"tls": {"clientCA": PEM, "clientCAFile": "ca.crt"}}, "not both"),
            ({"tls": {"existingSecret": "mine", "certManager": {"issuerRef": {"name": "x"}}}}, "not both"),
            ({"authentication": {"clientCertificates": True}}, "needs tls.clientAuth"),
            ({"admin": {"tls": {"certFile": "admin.crt"}}}, "keyFile"),
            (
                {"admin": {"tls": {"mode": "required", "clientCA": PEM}}, "serviceMonitor": {"enabled": True}},
                "tlsConfig",
            ),
            ({"upstream": {"azure": {"identity": "managed"}}}, "needs upstream.kubeconfig"),
            ({"upstream": {"azure": {"clientId": "1234"}}}, "identity"),
            ({"limits": {"burstPerUser": 5}}, "needs limits.requestsPerSecondPerUser"),
            ({"route": {"enabled": True}}, "needs fqdn"),
            ({"limits": {"drainTimeout": "1m"}}, "terminationGracePeriodSeconds"),
        )

    def test_a_private_key_is_kept_out_of_the_config_map(self) -> None:
        self.assert_refused(({"tls": {"clientCA": f"{PEM}PRIVATE KEY"}}, "private key"))

    def test_values_that_the_next_pod_would_not_start_with(self) -> None:
        self.assert_refused(
            ({"tls": {"clientCA": PEM.replace("\n", " ")}}, "line breaks"),
            ({"refusals": {"note": "é" * 151}}, "300 bytes"),
            ({"refusals": {"note": "two\nlines"}}, "note"),
            ({"refusals": {"note": "\x1b[31m"}}, "note"),
            ({"limits": {"idleTimeout": "366d"}}, "at most 365d"),
            ({"limits": {"idleTimeout": "30s1m"}}, "largest to smallest"),
            ({"limits": {"maxCacheAge": "1s500ms"}}, "at least 2s"),
            ({"limits": {"requestsPerSecondPerUser": 2**32}}, "requestsPerSecondPerUser"),
            ({"workers": 256}, "workers"),
            ({"tokenNamespace": "n" * 64}, "tokenNamespace"),
            ({"recording": {"enabled": True}, "recordingVolume": {"configMap": {"name": "x"}}}, "recordingVolume"),
            ({"recording": {"enabled": True}}, "recordingVolume.*deleted with its pod"),
            ({"recording": {"enabled": True}, "recordingVolume": {"emptyDir": {}}}, "deleted with its pod"),
            ({"webhook": {"adminListen": "node:9090"}}, "adminListen"),
            ({"webhook": {"enabled": True, "adminListen": ":6440"}}, "must differ"),
            ({"webhook": {"enabled": True}, "hostPort": 6440}, "must differ"),
        )

    def test_what_is_no_network(self) -> None:
        for text in ("", "lb.example.com", "10.0.0.0/33", "10.0.256.0/24", "10.0.0/8", "fd00::/129", "fd00:::/8"):
            self.assert_refused(({"proxyProtocol": {"from": [text]}}, "proxyProtocol"))

    def test_issuers_that_kubernetes_would_refuse(self) -> None:
        self.assert_refused(
            ({"authentication": {"jwt": [ISSUER, ISSUER]}}, "duplicate"),
            (with_issuer(issuer={"url": URL, "audiences": ["a", "b"]}), "MatchAny"),
            (with_issuer(issuer={"url": f"{URL}?tenant=1", "audiences": ["a"]}), "url"),
            (with_issuer(issuer={"url": URL, "discoveryURL": f"{URL}/", "audiences": ["a"]}), "must differ"),
            (with_issuer(claimMappings={"username": {}}), "needs claim or expression"),
            (with_issuer(claimMappings={"username": {"claim": "sub"}}), "prefix is required"),
            (with_issuer(claimMappings={"username": {"claim": "sub", "expression": "claims.sub"}}), "not both"),
            (with_issuer(claimMappings={"username": {"expression": "claims.sub", "prefix": ""}}), "cannot be used"),
            (with_issuer(claimValidationRules=[{"claim": "hd", "message": "no"}]), "claimValidationRules"),
            (with_extra("team"), "key"),
            (with_extra("auth.k8s.io/team"), "reserved"),
        )

    def test_issuers_of_ranchers_users_must_be_issuers(self) -> None:
        named = {"url": URL, "provider": "genericoidc"}
        self.assert_refused(
            ({"authentication": {"rancherIssuers": [named]}}, "not the url of an issuer"),
            ({"authentication": {"jwt": [ISSUER], "rancherIssuers": [named, named]}}, "listed twice"),
            ({"authentication": {"jwt": [ISSUER], "rancherIssuers": [{**named, "audiences": ["a"]}]}}, "jwt too"),
            ({"authentication": {"rancherIssuers": [{**named, "audiences": []}]}}, "audiences"),
            ({"authentication": {"rancherIssuers": [{**named, "audiences": ["a"], "provider": "okta"}]}}, "no JWT"),
            ({"authentication": {"jwt": [ISSUER], "rancherIssuers": [{**named, "provider": "Azure AD"}]}}, "provider"),
        )

    def test_half_a_rotation_step(self) -> None:
        self.assert_refused(
            ({"tls": {"caRotation": {"step": "publish"}}}, "together"),
            ({"tls": {"caRotation": {"generation": 2}}}, "together"),
            ({"tls": {"caRotation": {"generation": 1, "step": "publish"}}}, "generation to 2"),
        )
