"""An ace-proxy on loopback, with default settings."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import kubeconfig
from .client import Json
from .cluster import PROXY_TOKEN
from .ports import free_port
from .process import Process, running

AS_FRONT_PROXY = {"frontProxy": {"certFile": "front/client.crt", "keyFile": "front/client.key"}}


@dataclass
class Config:
    """A proxy's config file, which lies in a workspace."""

    path: Path
    enabled: bool = True
    namespace: str = "cattle-system"
    port: int = field(default_factory=free_port)
    admin_port: int = field(default_factory=free_port)
    upstream: Json = None  # Further keys of that section.
    recording: Json = None
    sections: str = ""  # Further sections, as YAML.

    @property
    def upstream_kubeconfig(self) -> Path:
        return self.path.with_name(f"proxy-{self.port}.kubeconfig")

    def write(self) -> None:
        """Replaces the file in one step, so that a running proxy never reads half of it."""
        upstream = {"kubeconfig": self.upstream_kubeconfig.name, **(self.upstream or {})}
        recording = f"recording: {json.dumps(self.recording)}\n" if self.recording else ""
        draft = self.path.with_suffix(".new")
        draft.write_text(f"""\
enabled: {str(self.enabled).lower()}
namespace: {self.namespace}
listen: 127.0.0.1:{self.port}
tls:
  certFile: tls.crt
  keyFile: tls.key
admin:
  listen: 127.0.0.1:{self.admin_port}
upstream: {json.dumps(upstream)}
{recording}{self.sections}""")
        draft.replace(self.path)


@contextlib.contextmanager
def start(
    binary: str, config: Config, upstream_port: int, log: Path, cores: Sequence[int] = (), flags: Sequence[str] = ()
) -> Iterator[Process]:
    """Yields the process of a proxy that is ready."""
    kubeconfig.write(config.upstream_kubeconfig, upstream_port, config.path.with_name("ca.crt"), PROXY_TOKEN)
    config.write()
    with running([binary, "serve", f"--config={config.path}", *flags], log, cores) as process:
        process.wait_until("ace-proxy to be ready", lambda: _is_ready(config.admin_port), seconds=300)
        yield process
        if "LLVM_PROFILE_FILE" in os.environ:  # An instrumented binary writes its profile only if it exits by itself.
            process.child.send_signal(signal.SIGINT)
            process.child.wait()


def _is_ready(admin_port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", admin_port, timeout=5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200
