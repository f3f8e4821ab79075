"""Every live setting reaches the proxy as a config that it accepts, and restarts no pod."""

from __future__ import annotations

import json
import os
import tempfile
import unittest
from pathlib import Path

from lab.client import Json
from lab.process import output_of
from lab.workspace import issue_certificates

from rendering import CHART, Release

ISSUER = {
    "issuer": {"url": "https://127.0.0.1:1", "audiences": ["ace"]},
    "claimValidationRules": [
        {"expression": "claims.exp - claims.nbf <= 86400 && true", "message": "too: long # lived"}
    ],
    "claimMappings": {
        "username": {"claim": "sub", "prefix": "oidc:"},
        "groups": {"claim": "groups", "prefix": ""},
        "uid": {"claim": "oid"},
        "extra": [{"key": "example.com/tenant", "valueExpression": "claims.tid"}],
    },
}
LIMITS = {
    "maxConnections": 1_000_000,  # Helm holds numbers as floats, and can print this one as 1e+06.
    "maxStreams": 100,
    "memoryBudgetMiB": 640,
    "maxHeaderBytes": 65536,
    "handshakeTimeout": "500ms",
    "headerTimeout": "5s",
    "idleTimeout": "1m30s",
    "responseTimeout": "30s",
    "scryptConcurrency": 1,
    "scryptQueue": 8,
    "requestsPerSecondPerUser": 50,
    "burstPerUser": 100,
    "maxCacheAge": "1h",
    "execTimeout": "10s",
    "shutdownDelay": "0s",
    "drainTimeout": "45s",
    "jwtGracePeriod": "1h",
}
KUBECONFIG = {
    "apiVersion": "v1",
    "kind": "Config",
    "current-context": "nobody",
    "clusters": [{"name": "other", "cluster": {"server": "https://127.0.0.1:1", "certificate-authority": "ca.crt"}}],
    "users": [{"name": "other", "user": {"token": "example"}}, {"name": "nobody", "user": {}}],
    "contexts": [{"name": name, "context": {"cluster": "other", "user": name}} for name in ("other", "nobody")],
}


def holds(whole: Json, part: Json) -> bool:
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return type(whole) is type(part) and bool(whole == part)


class LiveSettings(unittest.TestCase):
    default: Release
    files: dict[str, str]

    @classmethod
    def setUpClass(cls) -> None:
        cls.default = Release.render({})
        with tempfile.TemporaryDirectory() as folder:
            issue_certificates(Path(folder))
            cls.files = {path.name: path.read_text() for path in Path(folder).iterdir()}
        cls.files["admin.crt"] = cls.files["tls.crt"]
        cls.files["admin.key"] = cls.files["tls.key"]
        cls.files["kubeconfig"] = json.dumps(KUBECONFIG)

    def assert_live(self, values: Json, config: Json = None) -> Release:
        """Checks that the values are a live change.

        `config` is part of the expected config file, where that differs from the values.
        """
        release = Release.render(values)
        self.assertEqual(release.pod, self.default.pod)
        self.assertTrue(holds(release.config, values if config is None else config), release.config)
        with tempfile.TemporaryDirectory() as folder:
            release.project(Path(folder), {"ace-proxy-files": self.files, "ace-proxy-tls": self.files})
            output_of([os.environ["ACE_PROXY"], "check-config", Path(folder, "config.yaml")])
        return release

    def test_front_proxy_and_only_groups(self) -> None:
        front_proxy = {"certFile": "admin.crt", "keyFile": "admin.key"}
        self.assert_live({"upstream": {"frontProxy": front_proxy, "onlyGroups": ["*_group://k8s-*", "a: b # c"]}})

    def test_no_values(self) -> None:
        addresses = {"listen": "[::]:8443", "admin": {"listen": "[::]:9090"}}
        self.assert_live({}, {"enabled": True, "namespace": "cattle-system", **addresses})

    def test_the_switch(self) -> None:
        self.assert_live({"enabled": False})

    def test_certificate_names_and_issuer(self) -> None:
        self.assert_live({"fqdn": "ace.example.com", "tls": {"extraNames": ["10.0.0.1"]}}, {})
        self.assert_live({"tls": {"certManager": {"issuerRef": {"name": "corporate"}}}}, {})

    def test_tls_version_and_suites(self) -> None:
        suites = ["TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305"]
        self.assert_live({"tls": {"minVersion": 1.3}}, {"tls": {"minVersion": "1.3"}})
        self.assert_live({"tls": {"cipherSuites": suites}})
        self.assert_live({"tls": {"cipherSuites": ",".join(suites)}})

    def test_mutual_tls_with_the_ca_as_text(self) -> None:
        tls = {"clientAuth": "required", "clientCA": self.files["ca.crt"].replace("\n", "\r\n")}
        authentication = {"clientCertificates": True}
        expected = {"tls": {"clientAuth": "required"}, "authentication": authentication}
        release = self.assert_live({"tls": tls, "authentication": authentication}, expected)
        self.assertEqual(release.one("ConfigMap")["data"][release.config["tls"]["clientCAFile"]], tls["clientCA"])

    def test_mutual_tls_with_the_ca_as_a_file(self) -> None:
        self.assert_live({"tls": {"clientAuth": "optional", "clientCAFile": "ca.crt"}})

    def test_admin_tls(self) -> None:
        own_pair = {"mode": "required", "certFile": "admin.crt", "keyFile": "admin.key", "clientCAFile": "ca.crt"}
        self.assert_live({"admin": {"tls": own_pair}})
        self.assert_live({"admin": {"tls": {"mode": "optional"}}})
        self.assert_live(
            {"admin": {"tls": {"mode": "required", "clientCA": self.files["ca.crt"]}}},
            {"admin": {"tls": {"certFile": "tls.crt", "clientCAFile": "chart-admin-client-ca.crt"}}},
        )

    def test_jwt_issuers_and_the_right_to_send_their_extras(self) -> None:
        release = self.assert_live({"authentication": {"jwt": [ISSUER]}}, {})
        file = release.one("ConfigMap")["data"][release.config["authentication"]["configFile"]]
        self.assertEqual(json.loads(file)["jwt"], [ISSUER])
        gained = release.rights("ace-proxy") - self.default.rights("ace-proxy")
        self.assertEqual(gained, {("*", verb, "userextras/example.com/tenant") for verb in ("impersonate", "impersonate:user-info")})

    def test_issuers_of_ranchers_users(self) -> None:
        issuers = {"rancherIssuers": [{"url": "https://127.0.0.1:1", "provider": "genericoidc"}]}
        issuer = {**ISSUER, "claimMappings": {"username": {"claim": "sub", "prefix": "genericoidc_user://"}}}
        self.assert_live({"authentication": {"jwt": [issuer], **issuers}}, {"authentication": issuers})

    def test_the_note_on_refusals(self) -> None:
        self.assertNotIn("refusals", self.default.config)
        for note in ("Ask: #platform, or see https://wiki.example.com", "é" * 150):
            self.assert_live({"refusals": {"note": note}})

    def test_proxy_protocol(self) -> None:
        self.assertNotIn("proxyProtocol", self.default.config)
        networks = ["10.0.0.0/8", "192.0.2.7", "0.0.0.0/0", "fd00::/8", "::1/128", "::/0", "1:2:3:4:5:6:7:8/128"]
        self.assert_live({"proxyProtocol": {"from": networks}})

    def test_a_rotation_of_the_ca(self) -> None:
        for step in ("publish", "sign", "drop"):
            self.assert_live({"tls": {"caRotation": {"generation": 2, "step": step}}}, {})

    def test_passthrough_and_reserved_names(self) -> None:
        self.assert_live({"authentication": {"passthrough": True, "allowReserved": ["system:monitoring"]}})

    def test_another_cluster(self) -> None:
        self.assert_live({"upstream": {"kubeconfig": "kubeconfig", "context": "other"}})

    def test_another_cluster_by_managed_identity(self) -> None:
        azure = {"identity": "managed", "clientId": "1234", "endpoint": "http://127.0.0.1:1"}
        self.assert_live({"upstream": {"kubeconfig": "kubeconfig", "azure": azure}})

    def test_audit(self) -> None:
        self.assertNotIn("audit", self.default.config)
        self.assert_live({"audit": {"enabled": True}}, {"audit": {"level": 0, "path": "-"}})
        audit = {"level": 3, "path": "/dev/stdout", "maxBodyBytes": 1_048_576, "cluster": "prod"}
        self.assert_live({"audit": {"enabled": True, **audit}}, {"audit": audit})
        from_rancher = {"audit": {"enabled": True}, "global": {"cattle": {"clusterId": "c-m-1"}}}
        self.assert_live(from_rancher, {"audit": {"cluster": "c-m-1"}})

    def test_every_limit(self) -> None:
        schema = json.loads((CHART / "values.schema.json").read_text())
        self.assertEqual(LIMITS.keys(), schema["properties"]["limits"]["properties"].keys())
        self.assert_live({"limits": LIMITS})

    def test_a_new_token_namespace_does_replace_the_pods(self) -> None:
        self.assertNotEqual(Release.render({"tokenNamespace": "other"}).pod, self.default.pod)
