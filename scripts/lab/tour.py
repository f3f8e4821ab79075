"""What the demo shows. Each claim is checked, so the demo is also a test."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from . import cluster, kubeconfig, proxy
from .console import Console
from .errors import NotYet
from .process import Process
from .programs import kubernetes_folder


@dataclass
class Tour:
    """A cluster with a proxy in front of it, and the steps that show them off."""

    console: Console
    config: proxy.Config
    proxy_process: Process

    def show(self) -> None:
        kubectl = self.console.kubectl
        ace_proxy = self.console.ace_proxy

        heading("ACE is off. The proxy is up, has installed nothing, and says why it refuses")
        kubectl("nobody", "auth whoami").show("off", status=1)
        kubectl("admin", "get crds").show("No resources found")

        heading("Switching ACE on: 'enabled: true' in the config file, and no restart")
        self.config.enabled = True
        self.config.write()
        self._wait_for_401("nobody", "ACE to come on", seconds=30)
        kubectl("admin", "get crds").show("clusterauthtokens")

        heading("A token for u-demo, of the group developers, who may read ConfigMaps")
        token_name = self._log_in("u-demo")
        ace_proxy("token", "list").show(token_name)
        kubectl("u-demo", "auth whoami").show("developers")

        heading("Allowed")
        kubectl("u-demo", "get configmaps").show("greeting")

        heading("Forbidden, by the user's own RBAC")
        kubectl("u-demo", "get secrets").show('User "u-demo" cannot list', status=1)

        heading("Revoked")
        ace_proxy("token", "revoke", token_name).show()
        self._wait_for_401("u-demo", "the revocation", seconds=5)
        kubectl("u-demo", "auth whoami").show("Warning", status=1)

    def hand_over(self) -> None:
        """Tells the reader how to go on in another terminal."""
        self._log_in("u-you")
        heading("Your turn, as u-you, in another terminal. Ctrl-C here stops and removes everything")
        print(f"""\
  export KUBECONFIG="{self.console.kubeconfig("u-you")}" PATH="{kubernetes_folder()}:$PATH"
  kubectl get configmaps --watch

  Administrator:    {self.console.kubeconfig("admin")}
  Config (live):    {self.config.path}
  Log:              {self.proxy_process.log}
  Metrics:          http://127.0.0.1:{self.config.admin_port}/metrics""")

    def _log_in(self, user: str) -> str:
        """Makes a developer's token and kubeconfig, and returns the token's name."""
        create = self.console.ace_proxy("token", "create", f"--user={user}", "--group=developers", "--ttl=8h")
        token = create.run().strip()
        server = f"https://127.0.0.1:{self.config.port}"
        ca = self.console.folder / "ca.crt"
        write = self.console.ace_proxy("kubeconfig", f"--server={server}", f"--ca-file={ca}", f"--token={token}")
        self.console.kubeconfig(user).write_text(write.run())
        return token.split(":")[0]

    def _wait_for_401(self, user: str, what: str, seconds: float) -> None:
        def is_refused() -> bool:
            output = self.console.kubectl(user, "auth whoami").attempt().stdout
            if "must be logged in" not in output:
                raise NotYet(output.strip())
            return True

        self.proxy_process.wait_until(what, is_refused, seconds)


def start(console: Console, servers: contextlib.ExitStack) -> Tour:
    heading("Starting etcd, kube-apiserver and ace-proxy on 127.0.0.1")
    apiserver = servers.enter_context(cluster.start(console.folder))
    kubeconfig.write(console.kubeconfig("admin"), apiserver.port, apiserver.ca, cluster.ADMIN_TOKEN)
    console.kubectl("admin", "create namespace cattle-system").run()
    console.kubectl("admin", "create role readers --verb=get,list,watch --resource=configmaps").run()
    console.kubectl("admin", "create rolebinding readers --role=readers --group=developers").run()
    console.kubectl("admin", "create configmap greeting --from-literal=hello=world").run()

    config = proxy.Config(console.folder / "config.yaml", enabled=False)
    log = console.folder / "ace-proxy.log"
    process = servers.enter_context(proxy.start(console.binary, config, apiserver.port, log))
    kubeconfig.write(console.kubeconfig("nobody"), config.port, apiserver.ca, "token-nobody:example")
    return Tour(console, config, process)


def heading(text: str) -> None:
    print(f"\n== {text}")
