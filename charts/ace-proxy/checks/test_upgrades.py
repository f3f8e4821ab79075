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

from rendering import CHART


def at(generation: int, step: str) -> Json:
    return {"tls": {"caRotation": {"generation": generation, "step": step}}}


def subject_of(certificate: str) -> str:
    return output_of(["openssl", "x509", "-noout", "-subject"], stdin=certificate)


class Upgrades(unittest.TestCase):
    folder: Path
    kubeconfig: Path

    @classmethod
    def setUpClass(cls) -> None:
        stack = contextlib.ExitStack()
        cls.addClassCleanup(stack.close)
        cls.folder, servers = stack.enter_context(workspace.create("ace-proxy-chart."))
        running = servers.enter_context(cluster.start(cls.folder))
        cls.kubeconfig = cls.folder / "admin.kubeconfig"
        kubeconfig.write(cls.kubeconfig, running.port, running.ca, cluster.ADMIN_TOKEN)

    def setUp(self) -> None:
        self.namespace = f"chart-{secrets.token_hex(4)}"
        self.call("KUBECTL", "create", "namespace", self.namespace)

    def call(self, program: str, *arguments: str, stdin: str = "") -> str:
        place = [f"--kubeconfig={self.kubeconfig}", f"--namespace={self.namespace}"]
        return output_of(["env", f"KUBECACHEDIR={self.folder}", os.environ[program], *place, *arguments], stdin=stdin)

    def upgrade(self, values: Json) -> str:
        """Returns the notes."""
        argv = ["upgrade", "--install", "--reset-values", "ace-proxy", str(CHART), "--values=-"]
        return self.call("HELM", *argv, stdin=json.dumps({"rbac": {"create": False}, **values}))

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
            with self.assertRaisesRegex(Failure, f"next step is .*{next_step}"):
                self.upgrade(at(generation, step))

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
        with self.assertRaisesRegex(Failure, "would break every kubeconfig"):
            self.upgrade({})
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
