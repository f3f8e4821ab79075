"""A real Prometheus on loopback."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from lab.client import Json
from lab.errors import Failure
from lab.ports import free_port
from lab.process import Process, running


@dataclass
class Prometheus:
    """A running Prometheus."""

    process: Process
    port: int

    def values(self, query: str) -> list[str]:
        """The numbers that a query gives now. Grafana would draw nothing for NaN, so that is left out."""
        samples = self._api("query", {"query": query})["result"]
        values = [sample["value"][1] for sample in samples]
        return [value for value in values if value != "NaN"]

    def label_values(self, selector: str, label: str) -> list[str]:
        return list(self._api(f"label/{label}/values", {"match[]": selector}))

    def is_ready(self) -> bool:
        status, _ = self._get("/-/ready")
        return status == 200

    def _api(self, path: str, parameters: Mapping[str, str]) -> Json:
        status, body = self._get(f"/api/v1/{path}?{urlencode(parameters)}")
        if status != 200:
            raise Failure(f"Prometheus answered {parameters} with {status}: {body.decode()}")
        return json.loads(body)["data"]

    def _get(self, path: str) -> tuple[int, bytes]:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()


@contextlib.contextmanager
def start(folder: Path, targets: Mapping[int, Mapping[str, str]]) -> Iterator[Prometheus]:
    """Yields a Prometheus that scrapes each port every second, and gives its series those labels."""
    static = [{"targets": [f"127.0.0.1:{port}"], "labels": labels} for port, labels in targets.items()]
    scrape = {"job_name": "lab", "scrape_interval": "1s", "static_configs": static}
    config = folder / "prometheus.json"
    config.write_text(json.dumps({"scrape_configs": [scrape]}))
    port = free_port()
    argv = [
        os.environ["PROMETHEUS"],
        f"--config.file={config}",
        f"--storage.tsdb.path={folder}/prometheus",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    with running(argv, folder / "prometheus.log") as process:
        prometheus = Prometheus(process, port)
        process.wait_until("Prometheus", prometheus.is_ready)
        yield prometheus
