"""What depends on the cluster's state, which only a real install looks up."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import secrets
import unittest
from pathlib import Path

from lab import cluster, kubeconfig, workspace
from lab.client import Json
from lab.errors import Failure
from lab.process import output_of

from rendering import CHART, Release, manifests

# The two Secrets, as the chart 0.1.0 made them.
RELEASED_SECRETS = """
{{- $ca := genCAWithKey "ace-proxy CA 1 abcdefghij" 3650 (genPrivateKey "ecdsa") }}
{{- $service := printf "ace-proxy.%s" .Release.Namespace }}
{{- $names := list $service (printf "%s.svc" $service) "localhost" }}
{{- $made := genSignedCertWithKey "ace-proxy" (list "127.0.0.1") $names 3650 $ca (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: ace-proxy-ca, annotations: {helm.sh/resource-policy: keep, ace-proxy/generation: "1", ace-proxy/step: drop}}
type: kubernetes.io/tls
data: {tls.crt: {{ b64enc $ca.Cert }}, tls.key: {{ b64enc $ca.Key }} }
---
apiVersion: v1
kind: Secret
metadata: {name: ace-proxy-tls, annotations: {ace-proxy/issued-for: abc}}
type: kubernetes.io/tls
data: {tls.crt: {{ b64enc $made.Cert }}, tls.key: {{ b64enc $made.Key }}, ca.crt: {{ b64enc $ca.Cert }} }
"""


def at(generation: int, step: str) -> Json:
    return {"tls": {"caRotation": {"generation": generation, "step": step}}}


def subject_of(certificate: str) -> str:
    return output_of(["openssl", "x509", "-noout", "-subject"], stdin=certificate)


class Upgrades(unittest.TestCase):
    folder: Path
    kubeconfig: Path
    port: int

    @classmethod
    def setUpClass(cls) -> None:
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.folder, servers = stack.enter_context(workspace.create("ace-proxy-chart."))
        running = servers.enter_context(cluster.start(cls.folder))
        cls.port = running.port
        cls.kubeconfig = cls.folder / "admin.kubeconfig"
        kubeconfig.write(cls.kubeconfig, running.port, running.ca, cluster.ADMIN_TOKEN)

    def setUp(self) -> None:
        self.namespace = f"chart-{secrets.token_hex(4)}"
        self.call("KUBECTL", "create", "namespace", self.namespace)

    def call(self, program: str, *arguments: str, stdin: str = "") -> str:
        place = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]
        return output_of(["env", f"KUBECACHEDIR={self.folder}", os.environ[program], *place, *arguments], stdin=stdin)

    def upgrade(self, values: Json) -> str:
        """Returns the notes. No kubelet runs here, so this runs the Job's command itself, as the Job's account."""
        argv = ["upgrade", "--install", "--reset-values", "--no-hooks", "ace-proxy", str(CHART), "--values=-"]
        notes = self.call("HELM", *argv, stdin=json.dumps({"rbac": {"create": False}, **values}))
        self.run_job(values)
        return notes

    def run_job(self, values: Json) -> None:
        release = Release.render(values, namespace=self.namespace)
        hooks = [release.one(kind, "-ca") for kind in ("ServiceAccount", "Role", "RoleBinding")]
        self.call("KUBECTL", "apply", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": hooks}))
        account = self.folder / "job.kubeconfig"
        kubeconfig.write(account, self.port, self.folder / "ca.crt", self.call("KUBECTL", "create", "token", "ace-proxy-ca").strip())
        (container,) = release.one("Job")["spec"]["template"]["spec"]["containers"]
        output_of([os.environ["ACE_PROXY"], *container["args"], f"--kubeconfig={account}"])

    def secret(self, suffix: str) -> dict[str, str]:
        data = json.loads(self.call("KUBECTL", "get", "secret", f"ace-proxy-{suffix}", "--output=json"))["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def take(self, generation: int, step: str) -> dict[str, str]:
        """Takes a step, sees that repeating it or losing its values changes nothing, and returns what pods get."""
        self.upgrade(at(generation, step))
        state = [self.secret("ca"), self.secret("tls")]
        repeats: list[Json] = [at(generation, step), {}]
        for values in repeats:
            self.upgrade(values)
            self.assertEqual([self.secret("ca"), self.secret("tls")], state)
        return state[1]

    def trusts(self, holder: dict[str, str], served: dict[str, str]) -> bool:
        bundle = self.folder / "bundle.crt"
        bundle.write_text(holder["ca.crt"])
        try:
            output_of(["openssl", "verify", "-CAfile", bundle], stdin=served["tls.crt"])
        except Failure:
            return False
        return True

    def assert_stays(self, next_step: str, *refused: tuple[int, str]) -> None:
        for generation, step in refused:
            for attempt in (self.upgrade, self.run_job):
                with self.assertRaisesRegex(Failure, f"next step is .*{next_step}"):
                    attempt(at(generation, step))

    def test_every_rendering_is_the_same_and_holds_no_key(self) -> None:
        self.assertEqual(manifests({}), manifests({}))
        self.assertEqual(Release.render({}).all("Secret"), [])

    def test_the_certificate_chains_to_its_ca_and_covers_every_name(self) -> None:
        self.upgrade({"fqdn": "ace.example.com", "tls": {"extraNames": ["*.nodes.test", "10.0.0.7", "fd00::7"]}})
        served = self.secret("tls")
        self.assertTrue(self.trusts(served, served))
        text = output_of(["openssl", "x509", "-noout", "-text"], stdin=served["tls.crt"])
        for name in ("ace.example.com", "*.nodes.test", f"ace-proxy.{self.namespace}.svc"):
            self.assertIn(f"DNS:{name}", text)
        for address in ("10.0.0.7", "FD00:"):
            self.assertIn(f"Address:{address}", text)

    def test_the_secrets_that_a_released_chart_rendered_are_kept_and_can_sign(self) -> None:
        templates = self.folder / "released/templates"
        templates.mkdir(parents=True)
        (templates.parent / "Chart.yaml").write_text("{apiVersion: v2, name: ace-proxy, version: 0.1.0}")
        (templates / "secrets.yaml").write_text(RELEASED_SECRETS)
        self.call("HELM", "install", "ace-proxy", str(templates.parent))
        before = [self.secret("ca"), self.secret("tls")]
        self.run_job({})  # Helm runs it before it deletes what the new manifest lacks.
        self.upgrade({})
        self.assertEqual([self.secret("ca"), self.secret("tls")], before)
        self.upgrade({"fqdn": "ace.example.com"})
        self.assertNotEqual(self.secret("tls")["tls.crt"], before[1]["tls.crt"])
        self.assertTrue(self.trusts(before[1], self.secret("tls")))

    def test_a_rollback_does_not_bring_back_a_dropped_ca(self) -> None:
        self.upgrade({})
        for step in ("publish", "sign", "drop"):
            self.upgrade(at(2, step))
        dropped = [self.secret("ca"), self.secret("tls")]
        self.call("HELM", "rollback", "ace-proxy", "1")
        self.assertEqual([self.secret("ca"), self.secret("tls")], dropped)

    def test_each_step_of_a_rotation_overlaps_the_next_and_none_can_be_skipped(self) -> None:
        self.upgrade({})
        first = self.secret("tls")
        self.assert_stays("=2,.*publish", (2, "sign"), (2, "drop"), (3, "publish"))
        published = self.take(2, "publish")
        self.assertEqual(published["tls.crt"], first["tls.crt"])
        self.assert_stays("=2,.*sign", (2, "drop"), (3, "publish"))
        signed = self.take(2, "sign")
        self.assert_stays("=2,.*drop", (1, "drop"), (3, "publish"))
        dropped = self.take(2, "drop")
        self.assertEqual(dropped["tls.crt"], signed["tls.crt"])
        self.assert_stays("=3,.*publish", (2, "sign"), (2, "publish"), (1, "drop"))

        holders = [first, published, signed, dropped]
        self.assertEqual([self.trusts(holder, first) for holder in holders], [True, True, True, False])
        self.assertEqual([self.trusts(holder, signed) for holder in holders], [False, True, True, True])
        self.assertNotEqual(subject_of(first["ca.crt"]), subject_of(dropped["ca.crt"]))
        self.assertEqual(self.secret("ca").keys(), {"tls.crt", "tls.key"})
        self.upgrade(at(3, "publish"))
        self.assertEqual(self.secret("tls")["tls.crt"], dropped["tls.crt"])

    def test_a_rotation_can_be_walked_back_until_the_drop(self) -> None:
        self.upgrade({})
        first = self.secret("ca")
        for step in ("publish", "sign", "publish"):
            self.upgrade(at(2, step))
        self.assertTrue(self.trusts({"ca.crt": first["tls.crt"]}, self.secret("tls")))
        self.upgrade(at(1, "drop"))
        self.assertEqual(self.secret("ca"), first)

    def test_a_cluster_can_join_in_the_middle_of_a_rotation(self) -> None:
        self.assertIn("generation=3,tls.caRotation.step=sign", self.upgrade(at(3, "publish")))
        published = self.secret("tls")
        self.upgrade(at(3, "sign"))
        self.assertTrue(self.trusts(published, self.secret("tls")))

    def test_a_ca_with_no_annotations_is_kept_as_the_first(self) -> None:
        self.upgrade({})
        before = [self.secret("ca"), self.secret("tls")]
        self.call("KUBECTL", "annotate", "secret", "ace-proxy-ca", "ace-proxy/generation-", "ace-proxy/step-")
        self.upgrade(at(1, "drop"))
        self.assertEqual([self.secret("ca"), self.secret("tls")], before)

    def test_a_deleted_ca_is_not_replaced_unasked(self) -> None:
        self.upgrade({})
        first = self.secret("ca")
        self.call("KUBECTL", "delete", "secret", "ace-proxy-ca")
        for attempt in (self.upgrade, self.run_job):
            with self.assertRaisesRegex(Failure, "would break every kubeconfig"):
                attempt({})
        self.call("KUBECTL", "delete", "secret", "ace-proxy-tls")
        self.upgrade({})
        self.assertNotEqual(subject_of(self.secret("ca")["tls.crt"]), subject_of(first["tls.crt"]))

    def test_a_file_that_the_secret_lacks_is_refused(self) -> None:
        self.call("KUBECTL", "create", "secret", "generic", "ace-proxy-files", "--from-literal=aks.yaml=")
        self.upgrade({"upstream": {"kubeconfig": "aks.yaml"}})
        with self.assertRaisesRegex(Failure, "upstream.kubeconfig: .* has no key aks.yml"):
            self.upgrade({"upstream": {"kubeconfig": "aks.yml"}})

    def test_the_notes_lead_to_a_host_port_and_end_with_a_list_of_pods(self) -> None:
        notes = self.upgrade({"kind": "DaemonSet", "hostPort": 7443, "fqdn": "ace.example.com"})
        self.assertIn("rollout status daemonset/ace-proxy\n", notes)
        self.assertIn("--server https://ace.example.com:7443 ", notes)
        self.assertRegex(notes.rstrip(), r"--clusterrole view --user u-ops\n.*ace.kubeconfig get pods$")
