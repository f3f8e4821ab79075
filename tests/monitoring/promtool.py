"""Cases for alerts, and running them with `promtool test rules`."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lab.client import Json

Labels = dict[str, str]


@dataclass(frozen=True)
class Series:
    """A metric of one pod. `values` has a sample a minute, in promtool's notation: `1x9` is ten ones."""

    name: str
    values: str
    labels: Labels = field(default_factory=dict)
    pod: str = "a"


@dataclass(frozen=True)
class Firing:
    """An alert as Alertmanager would get it."""

    severity: str
    summary: str
    labels: Labels


@dataclass(frozen=True)
class Case:
    """What an alert does at some minute, given some series. Without `firing`, it must be quiet."""

    alert: str
    story: str
    series: Sequence[Series]
    minute: int
    firing: Firing | None = None


def test_rules(rules: Json, target: Labels, cases: Sequence[Case]) -> subprocess.CompletedProcess[str]:
    """Runs the cases, with the labels of `target` on every series."""
    tests = {"rule_files": ["rules.json"], "tests": [_test(case, target) for case in cases]}
    with tempfile.TemporaryDirectory(prefix="ace-proxy-alerts.") as folder:
        Path(folder, "rules.json").write_text(json.dumps(rules))
        Path(folder, "tests.json").write_text(json.dumps(tests))
        argv = [os.environ["PROMTOOL"], "test", "rules", f"{folder}/tests.json"]
        return subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def _test(case: Case, target: Labels) -> Json:
    expected = []
    if case.firing:
        labels = {**case.firing.labels, "severity": case.firing.severity}
        expected.append({"exp_labels": labels, "exp_annotations": {"summary": case.firing.summary}})
    return {
        "name": f"{case.alert}: {case.story}",
        "interval": "1m",
        "input_series": [_input(series, target) for series in case.series],
        "alert_rule_test": [{"alertname": case.alert, "eval_time": f"{case.minute}m", "exp_alerts": expected}],
    }


def _input(series: Series, target: Labels) -> Json:
    labels = {**target, "pod": series.pod, **series.labels}
    pairs = ",".join(f'{name}="{value}"' for name, value in labels.items())
    return {"series": f"ace_proxy_{series.name}{{{pairs}}}", "values": series.values}
