"""HAProxy, nginx and Traefik, each set up for its best result at the proxy's job, less the token check.

Each has one worker, no access log, no session tickets, and a pool of verified TLS connections upstream.
"""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lab.cluster import PROXY_TOKEN
from lab.process import Process, running

from . import origin, programs, rancher

Running = contextlib.AbstractContextManager[Process]

CREDENTIAL = ("Authorization", f"Bearer {PROXY_TOKEN}")


@dataclass(frozen=True)
class Setup:
    """Where a peer runs, and for what work."""

    folder: Path
    name: str
    port: int
    upstream_port: int
    cores: Sequence[int]
    # Large buffers help large replies and hurt small ones, so a peer gets whichever suits the work.
    large_replies: bool
    front_proxy: bool

    @property
    def headers(self) -> list[tuple[str, str]]:
        """What ace-proxy sends in the same mode. An empty `Authorization` removes the caller's."""
        credential = ("Authorization", "") if self.front_proxy else CREDENTIAL
        return [credential, *rancher.naming(0, self.front_proxy)]


def haproxy(upstream_protocol: str, setup: Setup) -> Running:
    folder = setup.folder
    (folder / "tls.pem").write_text((folder / "tls.crt").read_text() + (folder / "tls.key").read_text())
    (folder / "front.pem").write_text("".join((folder / f"front/client.{end}").read_text() for end in ("crt", "key")))
    identity = f'crt "{folder}/front.pem"' if setup.front_proxy else ""
    headers = "\n".join(f'http-request add-header {name} "{value}"' for name, value in setup.headers if value)
    config = folder / f"{setup.name}.cfg"
    config.write_text(f"""
        global
            nbthread 1
            maxconn 2048
            tune.bufsize {262144 if setup.large_replies else 16384}
            tune.h2.initial-window-size 4194304
            tune.ssl.cachesize 0
            ssl-default-bind-options ssl-min-ver TLSv1.3 no-tls-tickets
            ssl-default-bind-ciphersuites {origin.CIPHER}
        defaults
            mode http
            timeout connect 10s
            timeout client 1h
            timeout server 1h
        listen proxy
            bind 127.0.0.1:{setup.port} ssl crt "{folder}/tls.pem" alpn h2,http/1.1
            option forwardfor
            http-request del-header Authorization
            {headers}
            http-reuse always
            default-server ssl verify required ca-file "{folder}/ca.crt" verifyhost localhost pool-purge-delay 1h
            server origin 127.0.0.1:{setup.upstream_port} alpn {upstream_protocol} {identity}
        \n""")
    # HAProxy has no setting of its own that stops TLS 1.3 tickets.
    openssl = folder / "openssl.cnf"
    openssl.write_text("openssl_conf=init\n[init]\nssl_conf=ssl\n[ssl]\nsystem_default=all\n[all]\nNumTickets=0\n")
    argv = [programs.find("haproxy"), "-db", "-f", str(config)]
    return running(argv, folder / f"{setup.name}.log", setup.cores, {**os.environ, "OPENSSL_CONF": str(openssl)})


def nginx(setup: Setup) -> Running:
    headers = [*setup.headers, ("X-Forwarded-For", "$remote_addr"), ("Connection", "")]
    set_headers = "\n".join(f'proxy_set_header {name} "{value}";' for name, value in headers)
    identity = "proxy_ssl_certificate front/client.crt; proxy_ssl_certificate_key front/client.key;"
    buffers = "proxy_buffering off; proxy_buffer_size 128k; proxy_buffers 4 128k;" if setup.large_replies else ""
    config = f"""
        upstream origin {{
            server 127.0.0.1:{setup.upstream_port};
            keepalive 256;
            keepalive_requests 1000000000;
            keepalive_timeout 1h;
        }}
        server {{
            listen 127.0.0.1:{setup.port} ssl backlog=4096;
            http2_chunk_size 16k;
            ssl_buffer_size {"128k" if setup.large_replies else "16k"};
            location / {{
                proxy_pass https://origin;
                {identity if setup.front_proxy else ""}
                {buffers}
                {set_headers}
            }}
        }}"""
    return origin.nginx(setup.folder, setup.name, config, setup.cores)


def traefik(upstream_protocol: str, setup: Setup) -> Running:
    folder = setup.folder
    http1 = upstream_protocol == "http/1.1"
    pair = {"certFile": f"{folder}/tls.crt", "keyFile": f"{folder}/tls.key"}
    # Traefik sets one value a header, so it sends one group where the others send all.
    headers = dict(setup.headers)
    servers = [{"url": f"https://127.0.0.1:{setup.upstream_port}"}]
    transport = {"rootCAs": [f"{folder}/ca.crt"], "maxIdleConnsPerHost": 256, "disableHTTP2": http1}
    if setup.front_proxy:
        transport["certificates"] = [{"certFile": f"{folder}/front/client.crt", "keyFile": f"{folder}/front/client.key"}]
    routes = {
        "http": {
            "routers": {"all": {"rule": "PathPrefix(`/`)", "service": "origin", "middlewares": ["as"], "tls": {}}},
            "middlewares": {"as": {"headers": {"customRequestHeaders": headers}}},
            "services": {"origin": {"loadBalancer": {"servers": servers, "serversTransport": "origin"}}},
            "serversTransports": {"origin": transport},
        },
        "tls": {
            "stores": {"default": {"defaultCertificate": pair}},
            "options": {"default": {"minVersion": "VersionTLS13", "disableSessionTickets": True}},
        },
    }
    (folder / f"{setup.name}.yaml").write_text(json.dumps(routes))
    argv = [
        programs.find("traefik"),
        f"--entrypoints.proxy.address=127.0.0.1:{setup.port}",
        f"--providers.file.filename={folder}/{setup.name}.yaml",
        "--providers.file.watch=false",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
    ]
    if http1:
        argv.append("--experimental.fastproxy=true")  # Its faster engine speaks only HTTP/1.1.
    env = {**os.environ, "GOMAXPROCS": "1", "GOGC": "400"}
    return running(argv, folder / f"{setup.name}.log", setup.cores, env)


# The suffix is the protocol that the peer speaks upstream.
PEERS: dict[str, Callable[[Setup], Running]] = {
    "haproxy-h1": partial(haproxy, "http/1.1"),
    "haproxy-h2": partial(haproxy, "h2"),
    "nginx": nginx,
    "traefik-h1": partial(traefik, "http/1.1"),
    "traefik-h2": partial(traefik, "h2"),
}
