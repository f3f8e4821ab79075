"""The upstream for load: nginx, which serves two fixed replies and hands all else to the real apiserver."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lab.client import connect
from lab.cluster import PROXY_TOKEN, Cluster
from lab.ports import free_port
from lab.process import Process, running

from . import programs, rancher
from .usage import MIB

CIPHER = "TLS_AES_128_GCM_SHA256"
STATIC = "/api/v1/namespaces/static/configmaps"


@dataclass(frozen=True)
class Reply:
    """A path, and the size of the body that it answers with."""

    path: str
    size: int


SMALL = Reply(f"{STATIC}/small", 2048)
LARGE = Reply(f"{STATIC}/large", MIB)


@contextlib.contextmanager
def start(folder: Path, cluster: Cluster, cores: Sequence[int]) -> Iterator[int]:
    """Runs the origin, and yields its port."""
    port = free_port()
    for reply in (SMALL, LARGE):
        file = folder / f"www{reply.path}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b'"' + b"x" * (reply.size - 2) + b'"')
    config = f"""
        default_type application/json;
        map_hash_bucket_size 2048;
        open_file_cache max=8;
        output_buffers 2 256k;
        map "$ssl_client_verify $http_authorization $http_x_remote_user $http_impersonate_user" $is_named {{
            "NONE Bearer {PROXY_TOKEN}  {rancher.user_name(0)}" 1;
            "NONE Bearer {PROXY_TOKEN}  {rancher.principal(0)}" 1;
            "SUCCESS  {rancher.user_name(0)} " 1;
        }}
        server {{
            listen 127.0.0.1:{port} ssl backlog=4096;
            ssl_verify_client optional;
            ssl_client_certificate front/ca.crt;
            location {STATIC}/ {{
                # A proxy that skips part of its work gets no 2xx, and fails the run.
                if ($is_named = "") {{ return 403; }}
                root "{folder}/www";
            }}
            location / {{
                proxy_pass https://127.0.0.1:{cluster.port};
                proxy_ssl_certificate front/client.crt;
                proxy_ssl_certificate_key front/client.key;
                proxy_buffering off;
                proxy_read_timeout 1h;
            }}
        }}"""
    with nginx(folder, "origin", config, cores) as process, connect(port, cluster.ca, PROXY_TOKEN) as client:
        process.wait_until("the origin", lambda: client.status("/api") == 200)
        yield port


def nginx(folder: Path, name: str, http: str, cores: Sequence[int]) -> contextlib.AbstractContextManager[Process]:
    """One nginx process with no log and no limit on keep-alive, and `http` in its http block."""
    temporary = "".join(
        f"{kind}_temp_path nginx-tmp; " for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    )
    # As root, nginx looks up a group `nobody` that Debian lacks. With no master process it changes no user.
    user = "user root root;" if os.geteuid() == 0 else ""
    (folder / f"{name}.conf").write_text(f"""
        {user}
        daemon off;
        master_process off;
        pid {name}.pid;
        error_log stderr error;
        events {{ worker_connections 4096; }}
        http {{
            access_log off;
            {temporary}
            http2 on;
            http2_max_concurrent_streams 1000;
            keepalive_requests 1000000000;
            keepalive_timeout 1h;
            ssl_certificate tls.crt;
            ssl_certificate_key tls.key;
            ssl_protocols TLSv1.3;
            ssl_conf_command Ciphersuites {CIPHER};
            ssl_conf_command NumTickets 0;
            proxy_http_version 1.1;
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate ca.crt;
            {http}
        }}""")
    argv = [programs.find("nginx"), "-e", "stderr", "-p", str(folder), "-c", f"{name}.conf"]
    return running(argv, folder / f"{name}.log", cores)
