"""Where the pods run, and how they are reached."""

from __future__ import annotations

import unittest

from rendering import Release


class Placement(unittest.TestCase):
    def test_a_daemon_set_runs_the_same_container_behind_the_same_service(self) -> None:
        default = Release.render({})
        release = Release.render({"kind": "DaemonSet"})
        spec = release.one("DaemonSet")["spec"]
        self.assertEqual(spec["template"]["spec"]["containers"], [default.container])
        self.assertEqual(spec["selector"]["matchLabels"], release.one("Service", "ace-proxy")["spec"]["selector"])
        self.assertEqual(spec["updateStrategy"]["rollingUpdate"], {"maxSurge": 1, "maxUnavailable": 0})
        self.assertEqual(release.all("Deployment") + release.all("PodDisruptionBudget"), [])

    def test_a_host_port_opens_only_the_tls_port_and_lets_the_old_pod_go_first(self) -> None:
        for kind, strategy in {"DaemonSet": "updateStrategy", "Deployment": "strategy"}.items():
            spec = Release.render({"kind": kind, "hostPort": 7443}).one(kind)["spec"]
            ports = spec["template"]["spec"]["containers"][0]["ports"]
            self.assertEqual({port["name"]: port.get("hostPort") for port in ports}, {"https": 7443, "admin": None})
            self.assertEqual(spec[strategy]["rollingUpdate"], {"maxSurge": 0, "maxUnavailable": 1})

    def test_the_service_takes_every_family_unless_told_otherwise(self) -> None:
        default = Release.render({}).one("Service", "ace-proxy")["spec"]
        self.assertEqual((default["ipFamilyPolicy"], default.get("ipFamilies")), ("PreferDualStack", None))
        families = {"ipFamilyPolicy": "SingleStack", "ipFamilies": ["IPv6"]}
        spec = Release.render({"service": families}).one("Service", "ace-proxy")["spec"]
        self.assertEqual({key: spec[key] for key in families}, families)

    def test_the_webhook_listens_and_is_probed_on_either_loopback(self) -> None:
        for host, address in {"127.0.0.1": "127.0.0.1:6440", "::1": "[::1]:6440"}.items():
            webhook = Release.render({"webhook": {"enabled": True, "host": host}}).one("DaemonSet")
            (container,) = webhook["spec"]["template"]["spec"]["containers"]
            self.assertIn(f"--listen={address}", container["args"])
            self.assertEqual(container["readinessProbe"]["httpGet"]["host"], host)
