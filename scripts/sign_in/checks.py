"""What must hold while Rancher is down. Each check raises `Failure`, or returns a few words on what it saw."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path

from lab.client import Json
from lab.errors import Failure

from . import downstream, realm
from .desk import Desk, Outcome
from .downstream import OTHER_NAMESPACE, OWN_NAMESPACE
from .people import DISABLED, MEMBER, OUTSIDER
from .scene import AUDIT_LOG, Scene

Check = Callable[[], str]

WHOAMI = "auth whoami --output=json"
OWN_PODS = f"get pods --namespace={OWN_NAMESPACE}"
DISABLED_CAUSE = f"the user {DISABLED.rancher_name} ({DISABLED.login}) is disabled in Rancher"
OUTSIDER_CAUSE = "no user in Rancher has that principal and a role in this cluster"


class Checks:
    """The checks of a scene. Everybody uses the same kubeconfig, each on a machine of their own."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        kubeconfig = scene.write_kubeconfig("company")
        self._member = scene.new_desk(MEMBER, kubeconfig)
        self._disabled = scene.new_desk(DISABLED, kubeconfig)
        self._outsider = scene.new_desk(OUTSIDER, kubeconfig)

    def in_order(self) -> dict[str, Check]:
        """The checks by title. Those of the audit logs look for the requests of earlier ones."""
        return {
            "the member signs in with a browser, as Rancher's user with Rancher's groups": self._browser_sign_in,
            "their rights are those of that user and those groups at the apiserver": self._same_rights,
            "they may list pods in their namespace": self._own_pods,
            "they may not in another": self._other_pods,
            "the proxy's audit log names Rancher's user": self._proxy_audit,
            "the apiserver's audit log does too": self._apiserver_audit,
            "the disabled user is refused, and kubectl says why": self._disabled_refused,
            "the outsider is refused, and kubectl says why": self._outsider_refused,
            "the member signs in with a device code": self._device_sign_in,
            "doctor passes the member's JWT": self._doctor_passes,
            "doctor explains the disabled user's": self._doctor_explains,
            "Keycloak refuses --oidc-scope groups, as the recipe warns": self._groups_scope,
            "the cluster holds no Rancher token": self._no_tokens,
        }

    def _browser_sign_in(self) -> str:
        return _expect_member(self._member.kubectl(WHOAMI))

    def _same_rights(self) -> str:
        own = self._compare_rights(OWN_NAMESPACE)
        other = self._compare_rights(OTHER_NAMESPACE)
        gained = sorted(row.split()[0] for row in own if row not in other)
        if gained != ["configmaps", "pods"]:
            raise Failure(f"expected configmaps by their group and pods by their name, and got {gained}")
        return f"{len(own)} rules in their namespace, with pods by name and configmaps by group; {len(other)} elsewhere"

    def _own_pods(self) -> str:
        return expect(self._member.kubectl(OWN_PODS), 0, "No resources found")

    def _other_pods(self) -> str:
        outcome = self._member.kubectl(f"get pods --namespace={OTHER_NAMESPACE}")
        return expect(outcome, 1, f'User "{MEMBER.rancher_name}" cannot list')

    def _proxy_audit(self) -> str:
        return self._expect_audited(AUDIT_LOG, uri_key="uri", user_key="user")

    def _apiserver_audit(self) -> str:
        return self._expect_audited(downstream.AUDIT_LOG, uri_key="requestURI", user_key="impersonatedUser")

    def _disabled_refused(self) -> str:
        return expect(self._disabled.kubectl(OWN_PODS), 1, DISABLED_CAUSE)

    def _outsider_refused(self) -> str:
        return expect(self._outsider.kubectl(OWN_PODS), 1, OUTSIDER_CAUSE)

    def _device_sign_in(self) -> str:
        kubeconfig = self._scene.write_kubeconfig("device", "--oidc-device-code")
        desk = self._scene.new_desk(MEMBER, kubeconfig)
        return _expect_member(desk.kubectl_with_device_code(WHOAMI))

    def _doctor_passes(self) -> str:
        return _without_verdict(expect(self._doctor(self._member), 0, MEMBER.rancher_name))

    def _doctor_explains(self) -> str:
        return _without_verdict(expect(self._doctor(self._disabled), 1, DISABLED_CAUSE))

    def _groups_scope(self) -> str:
        kubeconfig = self._scene.write_kubeconfig("scoped", "--oidc-scope=groups")
        desk = self._scene.new_desk(MEMBER, kubeconfig)
        return expect(desk.kubectl(WHOAMI), 1, "invalid_scope")

    def _no_tokens(self) -> str:
        without_registrations = "--selector=app.kubernetes.io/managed-by!=ace-proxy-fleet"
        arguments = f"get clusterauthtokens,secrets --all-namespaces {without_registrations}"
        command = self._scene.console.kubectl("admin", arguments)
        done = command.attempt()
        return expect(Outcome(done.returncode, done.stdout), 0, "No resources found")

    def _compare_rights(self, namespace: str) -> list[str]:
        """The member's rules in a namespace, which must be the same by both ways in."""
        arguments = f"auth can-i --list --no-headers --namespace={namespace}"
        groups = " ".join(f"--as-group={group}" for group in MEMBER.rancher_groups)
        impersonated = self._scene.console.kubectl("admin", f"{arguments} --as={MEMBER.rancher_name} {groups}")
        direct = _rows(impersonated.run())
        signed_in = _rows(self._member.kubectl(arguments).output)
        if signed_in != direct:
            raise Failure(f"in {namespace}, signing in gives {signed_in}, and impersonation {direct}")
        return signed_in

    def _expect_audited(self, log_name: str, uri_key: str, user_key: str) -> str:
        """Checks whom a log names for the member's list of pods."""
        log = self._scene.console.folder / log_name
        path = f"/api/v1/namespaces/{OWN_NAMESPACE}/pods"

        def names() -> set[str]:
            requests = [record for record in _records(log) if record[uri_key].startswith(path)]
            return {record[user_key]["username"] for record in requests if user_key in record}

        self._scene.proxy_process.wait_until(f"a list of pods in {log_name}", lambda: bool(names()), seconds=10)
        if names() != {MEMBER.rancher_name}:
            raise Failure(f"{log_name} names {sorted(names())}")
        return f"{user_key}.username is {MEMBER.rancher_name}"

    def _doctor(self, desk: Desk) -> Outcome:
        """Gives doctor the JWT that kubelogin prints on this machine."""
        issuer = self._scene.issuer
        flags = f"--oidc-issuer-url={issuer.url} --oidc-client-id={realm.CLIENT_ID}"
        credential = json_in(desk.kubectl(f"oidc-login get-token {flags} --certificate-authority='{issuer.ca}'"))
        doctor = self._scene.console.ace_proxy("doctor", f"--config={self._scene.config.path}", "--jwt", "-")
        done = doctor.attempt(stdin=credential["status"]["token"] + "\n")
        return Outcome(done.returncode, done.stdout)


def expect(outcome: Outcome, status: int, text: str) -> str:
    """The last line that holds `text`, from a command that must have ended with `status`."""
    lines = [line.strip() for line in outcome.output.splitlines() if text in line]
    if outcome.status != status or not lines:
        raise Failure(f"expected status {status} and '{text}', and got status {outcome.status}:\n{outcome.output}")
    return lines[-1]


def _expect_member(whoami: Outcome) -> str:
    user = json_in(whoami)["status"]["userInfo"]
    groups = sorted(user["groups"])
    if user["username"] != MEMBER.rancher_name or groups != [*MEMBER.rancher_groups, "system:authenticated"]:
        raise Failure(f"the apiserver took them for {user}")
    return f"{user['username']} in {', '.join(groups)}"


def json_in(outcome: Outcome) -> Json:
    """The object that a command printed after any prompt of kubelogin's. The command must have succeeded."""
    start = outcome.output.find("{")
    if outcome.status != 0 or start < 0:
        raise Failure(f"expected status 0 and JSON, and got status {outcome.status}:\n{outcome.output}")
    return json.loads(outcome.output[start:])


def _without_verdict(finding: str) -> str:
    """A line of doctor's without its first word, which a reader would take for the check's verdict."""
    return finding.split(maxsplit=1)[1]


def _rows(table: str) -> list[str]:
    return sorted(" ".join(line.split()) for line in table.splitlines())


def _records(log: Path) -> list[Json]:
    """The lines of a log, but for one that is still being written."""
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]
