"""Renders a chart with helm, and reads the result with Kubernetes' own YAML parser."""

from __future__ import annotations

import itertools
import json
import os
import textwrap
from dataclasses import dataclass
from pathlib import Path

from lab.client import Json
from lab.process import output_of

CHART = Path(__file__).resolve().parent.parent
SYNC_CHART = CHART.with_name("ace-proxy-sync")


def manifests(values: Json, release: str = "", namespace: str = "cattle-system", chart: Path = CHART) -> str:
    """`release` is the chart's name by default."""
    argv = ["template", release or chart.name, str(chart), f"--namespace={namespace}", "--kube-version=1.34.0"]
    return output_of([os.environ["HELM"], *argv, "--values=-"], stdin=json.dumps(values))


def parse(documents: str) -> list[Json]:
    # An empty patch, applied locally, turns YAML into JSON with no cluster.
    convert = ["patch", "--local", "--filename=-", "--type=merge", "--patch={}", "--output=json"]
    text = output_of([os.environ["KUBECTL"], *convert], stdin=documents).lstrip()
    objects = []
    while text:
        value, end = json.JSONDecoder().raw_decode(text)
        objects.append(value)
        text = text[end:].lstrip()
    return objects


def read_yaml(file: Path) -> Json:
    """Reads a file that is no Kubernetes object, by making it a field of one."""
    (wrapper,) = parse("apiVersion: v1\nkind: File\nfile:\n" + textwrap.indent(file.read_text(), "  "))
    return wrapper["file"]


def is_bound(role: Json, binding: Json) -> bool:
    is_beside = role["metadata"].get("namespace") == binding["metadata"].get("namespace")
    return bool(is_beside and role["metadata"]["name"] == binding["roleRef"]["name"])


@dataclass
class Release:
    """The objects that a chart makes from some values."""

    objects: list[Json]

    @classmethod
    def render(cls, values: Json, release: str = "", namespace: str = "cattle-system", chart: Path = CHART) -> Release:
        return cls(parse(manifests(values, release, namespace, chart)))

    def all(self, kind: str) -> list[Json]:
        return [item for item in self.objects if item["kind"] == kind]

    def one(self, kind: str, suffix: str = "") -> Json:
        (found,) = (item for item in self.all(kind) if item["metadata"]["name"].endswith(suffix))
        return found

    @property
    def pod(self) -> Json:
        return self.one("Deployment")["spec"]["template"]

    @property
    def container(self) -> Json:
        return self.pod["spec"]["containers"][0]

    @property
    def config(self) -> Json:
        return json.loads(self.one("ConfigMap")["data"]["config.yaml"])

    def rights(self, account: str) -> set[tuple[str, str, str]]:
        """Each (namespace or "*", verb, resource) that the release grants to a service account."""
        rights: set[tuple[str, str, str]] = set()
        for binding in self.all("RoleBinding") + self.all("ClusterRoleBinding"):
            if not any(subject["name"] == account for subject in binding["subjects"]):
                continue
            namespace = binding["metadata"].get("namespace", "*")
            (role,) = (role for role in self.all(binding["roleRef"]["kind"]) if is_bound(role, binding))
            for rule in role["rules"]:
                rights.update(itertools.product([namespace], rule["verbs"], rule.get("resources") or rule["nonResourceURLs"]))
        return rights

    def project(self, folder: Path, secrets: dict[str, dict[str, str]]) -> None:
        """Fills a folder as kubelet fills the pod's config volume."""
        for source in self.pod["spec"]["volumes"][0]["projected"]["sources"]:
            if "configMap" in source:
                files = self.one("ConfigMap", source["configMap"]["name"])["data"]
            else:
                files = secrets[source["secret"]["name"]]
                if "items" in source["secret"]:
                    files = {item["path"]: files[item["key"]] for item in source["secret"]["items"]}
            for name, text in files.items():
                (folder / name).write_text(text, encoding="utf-8")
