"""The values in examples/fleet suit the charts. Fleet itself is not run."""

from __future__ import annotations

import re
import unittest

from lab.client import Json
from lab.programs import ROOT

from rendering import CHART, SYNC_CHART, Release, read_yaml

LABELS = {"management.cattle.io/cluster-display-name": "prod", "ace-proxy/fqdn": "k8s.example.org"}


def bundle(name: str) -> Json:
    return read_yaml(ROOT / "examples/fleet" / name / "fleet.yaml")


class FleetExample(unittest.TestCase):
    def test_each_cluster_gets_its_own_name(self) -> None:
        proxy = bundle(CHART.name)
        (customization,) = proxy["targetCustomizations"]
        for helm, expected in [(proxy["helm"], "prod.ace.example.com"), (customization["helm"], "k8s.example.org")]:
            fqdn = re.sub(r'\$\{ get \.ClusterLabels "(.+)" \}', lambda found: LABELS[found[1]], helm["values"]["fqdn"])
            self.assertEqual(fqdn, expected)
            Release.render({**proxy["helm"]["values"], "fqdn": fqdn})

    def test_one_sync_serves_all(self) -> None:
        release = Release.render(bundle(SYNC_CHART.name)["helm"]["values"], chart=SYNC_CHART)
        self.assertIn("--all", release.container["args"])

    def test_the_versions_are_the_charts(self) -> None:
        for chart in (CHART, SYNC_CHART):
            self.assertEqual(bundle(chart.name)["helm"]["version"], read_yaml(chart / "Chart.yaml")["version"])
