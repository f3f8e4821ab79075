"""What the sync chart makes. tests/it/sync/chart.rs runs its arguments and rights."""

from __future__ import annotations

import os
import re
import unittest

from lab.client import Json
from lab.errors import Failure
from lab.process import output_of

import conventions
from rendering import SYNC_CHART, Release

ONE_CLUSTER = {"clusterId": "c-m-abc123", "downstream": {"kubeconfigSecret": "theirs"}}
PEM = "-----BEGIN CERTIFICATE-----\n-----END CERTIFICATE-----\n"
ROUTES = {"apiKeySecret": "key", "kubeconfigsSecret": "direct", "rancherUrl": "https://r.example.com", "rancherCA": PEM}


def render(values: Json, release: str = "") -> Release:
    return Release.render(values, release, chart=SYNC_CHART)


def rights(values: Json) -> set[tuple[str, str, str]]:
    return render(values).rights("ace-proxy-sync")


def flags(release: Release) -> dict[str, str]:
    parts = (argument.partition("=") for argument in release.container["args"][1:])
    return {name: value for name, _, value in parts}


class SyncConventions(conventions.Conventions):
    chart = SYNC_CHART
    required = ONE_CLUSTER
    monitor_value = "podMonitor"
    monitor_kind = "PodMonitor"
    monitor_endpoints = "podMetricsEndpoints"


class Sync(unittest.TestCase):
    def test_all_needs_no_file_and_listens_on_both_families(self) -> None:
        release = render({"all": True})
        expected = {"--in-cluster", "--all", "--installation", "--namespace", "--admin-listen", "--probe", "--probe-interval"}
        self.assertEqual(flags(release).keys(), expected)
        self.assertEqual(flags(release)["--admin-listen"], "[::]:9090")
        self.assertFalse(release.pod["spec"].get("volumes"))

    def test_an_installation_is_named_after_its_release_and_not_its_selector(self) -> None:
        selector = "env in (prod, edge),!test"
        selecting = flags(render({"all": True, "selector": selector}))
        self.assertEqual(selecting["--selector"], selector)
        self.assertEqual(selecting["--installation"], flags(render({"all": True}))["--installation"])
        self.assertNotEqual(selecting["--installation"], flags(render({"all": True}, "other"))["--installation"])

    def test_the_binary_knows_every_flag(self) -> None:
        known = set(re.findall(r"--[a-z-]+", output_of([os.environ["ACE_PROXY"], "sync", "--help"])))
        for values in [
            {"all": True, "selector": "env=prod", "fleet": ROUTES},
            {**ONE_CLUSTER, "always": True, "directory": False},
        ]:
            self.assertLessEqual(flags(render(values)).keys(), known)

    def test_each_file_of_a_route_is_mounted(self) -> None:
        release = render({"all": True, "fleet": ROUTES})
        volumes = {volume.pop("name"): volume for volume in release.pod["spec"]["volumes"]}
        mounts = {mount["mountPath"]: volumes[mount["name"]] for mount in release.container["volumeMounts"]}
        given = flags(release)
        self.assertEqual(given["--rancher-url"], ROUTES["rancherUrl"])
        key = mounts[given["--rancher-token-file"].removesuffix("/token")]
        self.assertEqual(key, {"secret": {"secretName": "key"}})
        self.assertEqual(mounts[given["--kubeconfig-dir"]], {"secret": {"secretName": "direct", "optional": True}})
        name = mounts[given["--rancher-ca-file"].removesuffix("/ca.crt")]["configMap"]["name"]
        self.assertEqual(release.one("ConfigMap", name)["data"], {"ca.crt": PEM})

    def test_secrets_are_readable_only_in_the_workspaces_and_not_with_an_api_key(self) -> None:
        for fleet, expected in [
            ({}, {"fleet-default"}),
            ({"workspaces": ["a", "b"]}, {"a", "b"}),
            ({"workspaces": []}, set()),
            ({"apiKeySecret": "key"}, set()),
        ]:
            granted = {right for right in rights({"all": True, "fleet": fleet}) if right[2] == "secrets"}
            others = {right for right in granted if right[0] != "cattle-tokens"}
            self.assertEqual(others, {(namespace, "get", "secrets") for namespace in expected}, fleet)

    def test_without_the_directory_no_binding_is_readable(self) -> None:
        values = {"all": True, "directory": False}
        self.assertIn("--no-directory", flags(render(values)))
        kinds = ["clusterroletemplatebindings", "projectroletemplatebindings", "globalrolebindings", "globalroles"]
        expected = {("*", verb, kind) for verb in ("list", "watch") for kind in kinds}
        self.assertEqual(rights({"all": True}) - rights(values), expected)

    def test_plugins_run_only_if_they_are_allowed(self) -> None:
        self.assertNotIn("--allow-kubeconfig-plugins", flags(render({"all": True, "fleet": ROUTES})))
        allowing = {**ROUTES, "allowKubeconfigPlugins": True}
        self.assertIn("--allow-kubeconfig-plugins", flags(render({"all": True, "fleet": allowing})))

    def test_values_that_cannot_work(self) -> None:
        for values, named in [
            ({"all": True, **ONE_CLUSTER}, "leave clusterId"),
            ({"selector": "env=prod", **ONE_CLUSTER}, "needs all"),
            ({"all": True, "fleet": {"rancherCA": PEM}}, "needs fleet.rancherUrl"),
            ({"all": True, "fleet": {**ROUTES, "rancherCA": "ca.crt"}}, "rancherCA"),
            ({"all": True, "fleet": {"rancherUrl": "http://r.example.com"}}, "rancherUrl"),
            ({"all": True, "fleet": {"rancherUrl": "https://name@r.example.com"}}, "rancherUrl"),
            ({"all": True, "image": {"digest": "0a1b"}}, "digest"),
        ]:
            with self.subTest(values), self.assertRaisesRegex(Failure, named):
                render(values)
