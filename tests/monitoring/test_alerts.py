"""Every alert fires when it should, and only then."""

from __future__ import annotations

import unittest

import promtool
import proxy_alerts
import rendered
import sync_alerts
from lab.client import Json
from lab.programs import ROOT
from promtool import Case, Labels


class Alerts(unittest.TestCase):
    def test_the_proxy(self) -> None:
        self.check(rendered.proxy_rules(), rendered.PROXY_TARGET, proxy_alerts.cases())

    def test_sync_for_every_cluster(self) -> None:
        self.check(rendered.fleet_rules(), rendered.FLEET_TARGET, sync_alerts.fleet_cases())

    def test_sync_for_one_cluster(self) -> None:
        self.check(rendered.single_rules(), rendered.SINGLE_TARGET, sync_alerts.single_cases())

    def test_a_directory_that_is_switched_off_has_no_alert(self) -> None:
        self.assertNotIn("AceProxySyncDirectoryStale", rendered.alerts_in(rendered.fleet_rules(directory=False)))

    def test_no_value_hides_an_alert_from_these_tests(self) -> None:
        templates = "".join(path.read_text() for path in ROOT.glob("charts/*/templates/prometheusrule.yaml"))
        self.assertEqual(templates.count("- alert:"), len(all_alerts()))

    def test_each_is_in_the_manual(self) -> None:
        manual = (ROOT / "docs/tasks/monitoring.md").read_text()
        self.assertEqual([alert for alert in all_alerts() if f"`{alert}`" not in manual], [])

    def check(self, rules: Json, target: Labels, cases: list[Case]) -> None:
        alerts = set(rendered.alerts_in(rules))
        self.assertEqual(alerts, {case.alert for case in cases if case.firing}, "each needs a case where it fires")
        self.assertEqual(alerts, {case.alert for case in cases if not case.firing}, "each needs one where it does not")
        done = promtool.test_rules(rules, target, cases)
        self.assertEqual(done.returncode, 0, done.stdout)


def all_alerts() -> set[str]:
    releases = (rendered.proxy_rules(), rendered.fleet_rules(), rendered.single_rules())
    return {alert for rules in releases for alert in rendered.alerts_in(rules)}
