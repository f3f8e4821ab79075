"""The dashboard's ConfigMap, and what Grafana needs of the JSON in it."""

from __future__ import annotations

import itertools
import unittest

import grafana
import rendered
from lab.client import Json


class Dashboard(unittest.TestCase):
    def test_the_sidecar_finds_it_by_default(self) -> None:
        metadata = rendered.dashboard_config_map()["metadata"]
        self.assertEqual(metadata["namespace"], "cattle-system")
        self.assertEqual(metadata["labels"]["grafana_dashboard"], "1")

    def test_it_goes_where_it_is_told(self) -> None:
        annotations = {"grafana_folder": "Rancher"}
        config_map = rendered.dashboard_config_map(namespace="dashboards", labels={"a": "b"}, annotations=annotations)
        metadata = config_map["metadata"]
        self.assertEqual(metadata["namespace"], "dashboards")
        self.assertEqual(metadata["labels"]["a"], "b")
        self.assertEqual(metadata["annotations"], annotations)

    def test_every_panel_asks_the_chosen_data_source(self) -> None:
        for panel in grafana.panels(rendered.dashboard()):
            self.assertEqual(panel["datasource"]["uid"], "${datasource}", panel["title"])
            self.assertTrue(panel["targets"], panel["title"])

    def test_no_two_panels_share_an_id_or_a_place(self) -> None:
        for one, other in itertools.combinations(grafana.panels(rendered.dashboard()), 2):
            titles = (one["title"], other["title"])
            self.assertNotEqual(one["id"], other["id"], titles)
            self.assertTrue(cells(one).isdisjoint(cells(other)), titles)


def cells(panel: Json) -> set[tuple[int, int]]:
    place = panel["gridPos"]
    columns = range(place["x"], place["x"] + place["w"])
    rows = range(place["y"], place["y"] + place["h"])
    return set(itertools.product(columns, rows))
