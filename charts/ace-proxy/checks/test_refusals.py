"""Values that cannot work are refused before anything is installed, by name."""

from __future__ import annotations

import unittest

from lab.client import Json
from lab.errors import Failure

from rendering import manifests

PEM = "-----BEGIN CERTIFICATE-----\n"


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
