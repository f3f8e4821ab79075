"""The alerts and the dashboard, as the charts render them."""

from __future__ import annotations

import json
import os

from lab.client import Json
from lab.process import output_of
from lab.programs import ROOT

CLUSTER_ID = "c-m-abc123"
# The labels that the Prometheus operator gives to each release's targets.
PROXY_TARGET = {"namespace": "cattle-system", "job": "ace-proxy-metrics"}
FLEET_TARGET = {"namespace": "sync", "job": "sync/ace-proxy-sync"}
SINGLE_TARGET = {"namespace": "sync", "job": "sync/one-ace-proxy-sync"}

RULES = {"prometheusRule": {"enabled": True}}


def proxy_rules() -> Json:
    return _render("ace-proxy", "prometheusrule", "ace-proxy", "cattle-system", RULES)["spec"]


def fleet_rules(directory: bool = True) -> Json:
    values = {**RULES, "all": True, "directory": directory}
    return _render("ace-proxy-sync", "prometheusrule", "ace-proxy-sync", "sync", values)["spec"]


def single_rules() -> Json:
    values = {**RULES, "clusterId": CLUSTER_ID, "downstream": {"kubeconfigSecret": "downstream"}}
    return _render("ace-proxy-sync", "prometheusrule", "one", "sync", values)["spec"]


def alerts_in(rules: Json) -> dict[str, str]:
    """Each alert's expression, by its name."""
    return {rule["alert"]: rule["expr"] for group in rules["groups"] for rule in group["rules"]}


def dashboard_config_map(**values: Json) -> Json:
    return _render("ace-proxy", "dashboard", "ace-proxy", "cattle-system", {"dashboard": {"enabled": True, **values}})


def dashboard() -> Json:
    return json.loads(dashboard_config_map()["data"]["ace-proxy.json"])


def _render(chart: str, template: str, release: str, namespace: str, values: Json) -> Json:
    """The one object that a template makes."""
    helm = [
        os.environ["HELM"],
        "template",
        release,
        f"{ROOT}/charts/{chart}",
        f"--namespace={namespace}",
        f"--show-only=templates/{template}.yaml",
        "--kube-version=1.34.0",
        "--values=-",
    ]
    manifest = output_of(helm, stdin=json.dumps(values))
    # An empty patch, applied locally, turns YAML into JSON with no cluster.
    convert = [os.environ["KUBECTL"], "patch", "--local", "--filename=-", "--type=merge", "--patch={}", "--output=json"]
    return json.loads(output_of(convert, stdin=manifest))
