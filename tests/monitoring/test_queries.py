"""The dashboard and the alerts ask for series that the programs really export."""

from __future__ import annotations

import contextlib
import re
import unittest
from collections.abc import Callable

import deployment
import grafana
import prometheus
import rendered
import traffic
from lab import workspace
from lab.errors import NotYet

SELECTOR = re.compile(r"\w+\{[^}]*\}")
ONLY_WITH_ALL = re.compile(r"ace_proxy_sync_(clusters|cluster_ready|endpoint_up|endpoint_failed)\b")


class Queries(unittest.TestCase):
    deployment: deployment.Deployment
    prometheus: prometheus.Prometheus

    @classmethod
    def setUpClass(cls) -> None:
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        folder, servers = stack.enter_context(workspace.create("ace-proxy-monitoring."))
        cls.deployment = deployment.start(folder, servers)
        cls.prometheus = servers.enter_context(prometheus.start(folder, cls.deployment.targets))
        traffic.play_rare_events(cls.deployment)

    def test_every_panel_has_data(self) -> None:
        dashboard = rendered.dashboard()
        self.await_data(lambda: grafana.queries(dashboard, grafana.select_all(dashboard, self.prometheus)))

    def test_the_sync_row_has_data_for_each_kind_of_sync(self) -> None:
        dashboard = rendered.dashboard()
        (row,) = (panel for panel in dashboard["panels"] if panel["title"] == "Sync")

        def queries() -> list[str]:
            everything = grafana.select_all(dashboard, self.prometheus)
            one_of_a_fleet = everything | {"sync_job": rendered.FLEET_TARGET["job"], "cluster": rendered.CLUSTER_ID}
            single = grafana.queries(row, everything | {"sync_job": rendered.SINGLE_TARGET["job"]})
            return grafana.queries(row, one_of_a_fleet) + [query for query in single if not ONLY_WITH_ALL.search(query)]

        self.await_data(queries)

    def test_every_alert_selects_series_that_exist(self) -> None:
        releases = (rendered.proxy_rules(), rendered.fleet_rules(), rendered.single_rules())
        expressions = [expression for rules in releases for expression in rendered.alerts_in(rules).values()]
        self.await_data(lambda: SELECTOR.findall(" ".join(expressions)))

    def await_data(self, queries: Callable[[], list[str]]) -> None:
        """Keeps up some traffic until every query has a result. One that Prometheus refuses fails at once."""

        def all_have_data() -> bool:
            traffic.list_config_maps(self.deployment)
            asked = queries()
            self.assertTrue(asked)
            empty = [query for query in asked if not self.prometheus.values(query)]
            if empty:
                raise NotYet("these gave nothing:\n" + "\n".join(empty))
            return True

        self.prometheus.process.wait_until("every query to have a result", all_have_data, seconds=30)
