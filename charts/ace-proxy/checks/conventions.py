"""Checks that hold for both charts."""

from __future__ import annotations

import functools
import json
import operator
import re
import shutil
import tempfile
import unittest
from pathlib import Path

from lab.client import Json

from rendering import Release, read_yaml

DIGEST = "sha256:" + "0a" * 32
REMOVABLE = {"resources", "podSecurityContext", "securityContext", "nodeSelector", "tolerations", "labels", "priorityClassName"}


def defaults_of(chart: Path) -> Json:
    """What the chart's defaults.json must hold."""

    def emptied(values: Json) -> Json:
        return {
            key: type(value)() if key in REMOVABLE else emptied(value) if isinstance(value, dict) else value
            for key, value in values.items()
        }

    return emptied(read_yaml(chart / "values.yaml"))


class Conventions(unittest.TestCase):
    """A chart's checks subclass this. Import the module, not the class, or unittest runs it alone too."""

    chart: Path
    # Values with which the chart runs a pod.
    required: Json
    monitor_value: str
    monitor_kind: str
    monitor_endpoints: str

    def render(self, values: Json) -> Release:
        return Release.render({**self.required, **values}, chart=self.chart)

    def test_the_image_by_tag_by_digest_and_from_ranchers_registry(self) -> None:
        for image, registry, expected in [
            ({"tag": "1"}, "", "ace-proxy:1"),
            ({"tag": "1", "digest": DIGEST}, "", f"ace-proxy@{DIGEST}"),
            ({"tag": "1"}, "mirror.example.com", "mirror.example.com/ace-proxy:1"),
            ({"tag": "1", "repository": "team/ace"}, "mirror.example.com/", "mirror.example.com/team/ace:1"),
            ({"tag": "1", "repository": "own.example.com/ace"}, "mirror.example.com", "own.example.com/ace:1"),
            ({"tag": "1", "repository": "own:5000/ace"}, "mirror.example.com", "own:5000/ace:1"),
        ]:
            ranchers = {"cattle": {"systemDefaultRegistry": registry, "clusterId": "local"}}
            self.assertEqual(self.render({"image": image, "global": ranchers}).container["image"], expected)

    def test_common_labels_reach_every_object_and_pod_and_change_no_selector(self) -> None:
        release = self.render({"commonLabels": {"team": "platform", "app.kubernetes.io/name": "other"}})
        for item in [*release.objects, release.pod]:
            labels = item["metadata"]["labels"]
            self.assertEqual((labels["team"], labels["app.kubernetes.io/name"]), ("platform", self.chart.name))
        selectors = [each.one("Deployment")["spec"]["selector"] for each in (release, self.render({}))]
        self.assertEqual(*selectors)

    def test_an_extra_object_is_a_template_only_if_it_is_a_string(self) -> None:
        literal = {"apiVersion": "v1", "kind": "Note", "metadata": {"name": "{{ $labels.pod }}"}}
        template = "apiVersion: v1\nkind: Note\nmetadata:\n  name: {{ .Release.Namespace }}"
        notes = self.render({"extraObjects": [literal, template]}).all("Note")
        self.assertEqual([note["metadata"]["name"] for note in notes], ["{{ $labels.pod }}", "cattle-system"])

    def test_host_aliases(self) -> None:
        aliases = [{"ip": "10.0.0.5", "hostnames": ["login.example.com"]}]
        self.assertEqual(self.render({"hostAliases": aliases}).pod["spec"]["hostAliases"], aliases)

    def test_relabelings(self) -> None:
        rules = {
            "relabelings": [{"targetLabel": "site", "replacement": "eu"}],
            "metricRelabelings": [{"action": "drop", "sourceLabels": ["__name__"], "regex": ".*_bucket"}],
        }
        monitor = self.render({self.monitor_value: {"enabled": True, **rules}}).one(self.monitor_kind)
        (endpoint,) = monitor["spec"][self.monitor_endpoints]
        self.assertEqual({key: endpoint[key] for key in rules}, rules)

    def test_ranchers_form_asks_for_real_values_and_has_their_defaults(self) -> None:
        defaults = read_yaml(self.chart / "values.yaml")
        questions = read_yaml(self.chart / "questions.yaml")["questions"]
        asked = {question["variable"] for question in questions}
        for question in questions:
            default = functools.reduce(operator.getitem, question["variable"].split("."), defaults)
            self.assertEqual(question.get("default", ""), default, question)
            self.assertLessEqual(set(re.findall(r"([\w.]+)=", question.get("show_if", ""))), asked)

    def test_ranchers_catalog_agrees_with_the_chart(self) -> None:
        chart = read_yaml(self.chart / "Chart.yaml")
        annotations = chart["annotations"]
        self.assertEqual(annotations["catalog.cattle.io/release-name"], chart["name"])
        self.assertEqual(annotations["catalog.cattle.io/kube-version"].replace(" ", ""), chart["kubeVersion"])
        self.assertIn(annotations["catalog.cattle.io/display-name"], (self.chart / "app-readme.md").read_text())

    def test_the_templates_defaults_are_those_of_values_yaml(self) -> None:
        self.assertEqual(json.loads((self.chart / "defaults.json").read_text()), defaults_of(self.chart))

    def test_a_key_that_is_left_empty_gets_its_default(self) -> None:
        clean = {self.monitor_value: {"enabled": True}, "prometheusRule": {"enabled": True}}
        expected = self.render(clean).objects
        values = read_yaml(self.chart / "values.yaml")
        # An empty switch could mean on or off, so the schema refuses it.
        kept = {*clean, *self.required, *REMOVABLE, "enabled"}
        sections = {key: None for key in values if key not in kept}
        fields = {key: dict.fromkeys(values[key].keys() - REMOVABLE) for key in sections if isinstance(values[key], dict)}
        for empty in (sections, fields):
            self.assertEqual(self.render({**clean, **empty}).objects, expected)
        self.assertEqual(self.render({"resources": None}).container["resources"], {})

    def test_a_releases_own_defaults_still_render(self) -> None:
        """`helm upgrade --reuse-values` puts them in the place of values.yaml, so every newer value is absent."""
        values = {**self.required, self.monitor_value: {"enabled": True}, "prometheusRule": {"enabled": True}}
        for defaults in (self.chart / "checks/released").iterdir():
            with self.subTest(defaults.stem), tempfile.TemporaryDirectory() as folder:
                copy = shutil.copytree(self.chart, Path(folder, self.chart.name))
                shutil.copy(defaults, copy / "values.yaml")
                self.assertEqual(Release.render(values, chart=copy).pod, self.render(values).pod)
