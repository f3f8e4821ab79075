"""What must hold for a fleet while Rancher is down: one kubeconfig, and one command for every cluster."""

from __future__ import annotations

import time

from lab.errors import Failure

from . import realm
from .checks import Check, expect, json_in
from .desk import Desk, Outcome
from .people import MEMBER, RESPONDER
from .scene import Scene

CONTEXTS = ("prod", "test")
LOCK = f"lock create --all-contexts --user={MEMBER.login} --reason='stolen laptop'"
# A lock reaches a proxy's cache a moment after it is written.
CACHE_SECONDS = 10


class FleetChecks:
    """The checks of both clusters. Everybody uses the file that `ace-proxy kubeconfig --all` wrote."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._laptop = scene.new_desk(MEMBER, scene.fleet_kubeconfig)
        self._responder = scene.new_desk(RESPONDER, scene.fleet_kubeconfig)
        self._lock_name = ""
        self._stolen_jwt = ""

    def in_order(self) -> dict[str, Check]:
        """Returns the checks by title. Each builds on the one before."""
        return {
            "one file signs the member in to both clusters": self._one_file,
            "one cluster's JWT is refused by the other": self._other_audience,
            "doctor signs the responder in to each cluster in turn": self._doctor,
            "one command locks the member out of both": self._lock,
            "running it again makes no second lock": self._lock_again,
            "one command lifts the lock": self._lift,
            "a lock on old credentials stops the stolen laptop, and lets a new sign-in in": self._issued_before,
        }

    def _one_file(self) -> str:
        return self._await_in_both(self._laptop, 0, MEMBER.rancher_name)

    def _other_audience(self) -> str:
        self._stolen_jwt = self._jwt()
        whoami = f"auth whoami --token={self._stolen_jwt}"
        expect(self._laptop.kubectl(f"{whoami} --context=test"), 0, MEMBER.rancher_name)
        return expect(self._laptop.kubectl(f"{whoami} --context=prod"), 1, "its audience is")

    def _doctor(self) -> str:
        outcome = self._respond(f"doctor --client-kubeconfig={self._scene.fleet_kubeconfig} --all-contexts")
        return _in_each_line(outcome, RESPONDER.rancher_name)

    def _lock(self) -> str:
        self._lock_name = _in_each_line(self._respond(LOCK), "created lock-").split()[-1]
        return self._await_in_both(self._laptop, 1, "stolen laptop")

    def _lock_again(self) -> str:
        return _in_each_line(self._respond(LOCK), f"already has {self._lock_name}")

    def _lift(self) -> str:
        lifted = _in_each_line(self._respond(f"lock delete {self._lock_name} --all-contexts"), "deleted")
        self._await_in_both(self._laptop, 0, MEMBER.rancher_name)
        return lifted

    def _issued_before(self) -> str:
        _in_each_line(self._respond(f"{LOCK} --issued-before=now"), "created lock-")
        last_locked_second = int(time.time())
        refusal = self._await_in_both(self._laptop, 1, "stolen laptop")
        self._scene.proxy_process.wait_until("the next second", lambda: int(time.time()) > last_locked_second)
        self._await_in_both(self._scene.new_desk(MEMBER, self._scene.fleet_kubeconfig), 0, MEMBER.rancher_name)
        # The thief can get a newer JWT from Keycloak, but not a newer auth_time.
        refreshed = self._jwt("--force-refresh")
        if refreshed == self._stolen_jwt:
            raise Failure("kubelogin did not refresh the JWT")
        expect(self._laptop.kubectl(f"auth whoami --token={refreshed} --context=test"), 1, "stolen laptop")
        return refusal

    def _jwt(self, more_flags: str = "") -> str:
        """Returns the laptop's JWT for the cluster `test`."""
        issuer = self._scene.issuer
        flags = f"--oidc-issuer-url={issuer.url} --oidc-client-id={realm.OTHER_CLIENT_ID} {more_flags}"
        credential = json_in(self._laptop.kubectl(f"oidc-login get-token {flags} --certificate-authority={issuer.ca}"))
        return str(credential["status"]["token"])

    def _respond(self, arguments: str) -> Outcome:
        return self._responder.run(self._scene.console.binary, arguments)

    def _await_in_both(self, desk: Desk, status: int, text: str) -> str:
        """Waits until `kubectl auth whoami` ends like this in each context, and returns the last line with `text`."""
        deadline = time.monotonic() + CACHE_SECONDS
        line = ""
        for context in CONTEXTS:
            outcome = desk.kubectl(f"auth whoami --context={context}")
            while outcome.status != status and time.monotonic() < deadline:
                outcome = desk.kubectl(f"auth whoami --context={context}")
            line = expect(outcome, status, text)
        return " ".join(line.split())


def _in_each_line(outcome: Outcome, text: str) -> str:
    """Checks that each context has a line that is ok and holds `text`, and returns the result in the last one."""
    rows = [line.split(maxsplit=2) for line in outcome.output.splitlines() if line.startswith("ok ") and text in line]
    if outcome.status != 0 or tuple(row[1] for row in rows) != CONTEXTS:
        raise Failure(f"expected '{text}' for each context, and got status {outcome.status}:\n{outcome.output}")
    return rows[-1][2]
