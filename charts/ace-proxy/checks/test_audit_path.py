"""An audit log that the pod could not open fails the upgrade, and any other passes."""

from __future__ import annotations

import unittest

from lab.client import Json
from lab.errors import Failure

from rendering import manifests

CLAIM = {"persistentVolumeClaim": {"claimName": "logs"}}


def render(path: str, values: Json) -> None:
    manifests({"audit": {"enabled": True, "path": path}, **values})


def mounted(source: Json, at: str = "/logs", **options: Json) -> Json:
    return {
        "extraVolumes": [{"name": "logs", **source}],
        "extraVolumeMounts": [{"name": "logs", "mountPath": at, **options}],
    }


class AuditPath(unittest.TestCase):
    def test_paths_that_can_be_written(self) -> None:
        for path, values in [
            ("/var/log/ace-proxy/audit.log", {"auditVolume": CLAIM}),
            ("/dev/stderr", {}),
            ("/var/log/ace-proxy/prod/audit.log", {"auditVolume": CLAIM}),
            ("/logs/audit.log", mounted(CLAIM, "/logs/")),
            ("/audit.log", mounted({"hostPath": {"path": "/var/log/ace.log"}}, "/audit.log")),
            ("/nowhere/audit.log", {"audit": {"enabled": False, "path": "/nowhere/audit.log"}}),
        ]:
            with self.subTest(path):
                render(path, values)

    def test_paths_that_cannot(self) -> None:
        cases: list[tuple[str, Json, str]] = [
            ("/var/log/audit.log", {}, "no writable mount"),
            ("/var/log/ace-proxy.log", {}, "no writable mount"),
            ("/var/log/ace-proxy/../audit.log", {}, "no writable mount"),
            ("/var/log/ace-proxy", {}, "is a folder"),
            ("/var/log/ace-proxy/audit.log", {}, "deleted with its pod.*auditVolume"),
            ("/logs/audit.log", mounted({"emptyDir": {}}), "deleted with its pod"),
            ("/tmp/audit.log", {"securityContext": {"readOnlyRootFilesystem": False}}, "no writable mount"),
            ("/etc/ace-proxy/audit.log", {}, "read-only"),
            ("/logs/audit.log", mounted(CLAIM, readOnly=True), "read-only"),
            ("/logs/audit.log", mounted({"nfs": {"server": "nas", "path": "/", "readOnly": True}}), "read-only"),
            ("/var/log/ace-proxy/x/a.log", mounted({"configMap": {"name": "x"}}, "/var/log/ace-proxy/x"), "read-only"),
        ]
        for path, values, cause in cases:
            with self.subTest(path), self.assertRaisesRegex(Failure, f"audit.path .*{cause}"):
                render(path, values)
