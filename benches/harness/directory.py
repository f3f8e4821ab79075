"""The directory of Rancher's people: its memory, and what looking a JWT's bearer up in it adds to a request."""

import json
import random

from lab.client import Json, connect
from lab.errors import Failure

from . import issuer, rancher
from .bench import Bench, Proxy
from .issuer import Issuer
from .load import Contender, Work, alternate
from .memory import settled_bytes, use_token
from .origin import SMALL
from .records import create_all, new_namespace
from .results import Figure, Result, compare
from .usage import MIB

API_VERSION = "ace-proxy.internal/v1"
PEOPLE = 10_000
GROUPS = 200
GROUPS_EACH = 10
# The group that has access to the cluster. Everybody is in it.
MEMBERS = "ops"
# A request may cost this much more and still count as the same.
SAME = 1.05
WORK = Work("directory", "2 KiB, HTTP/2, one cached JWT", SMALL, connections=8, streams=8)


def people(bench: Bench) -> Result:
    count = bench.options.scaled(PEOPLE)
    namespace = new_namespace(bench.cluster, tokens=1)
    with issuer.start(bench.folder) as provider:
        plain = {"configFile": write_authentication(bench, provider)}
        with_directory = plain | {"rancherIssuers": [{"url": provider.url, "provider": rancher.PROVIDER}]}
        last_jwt = jwt_of(provider, count - 1)

        # This one also installs the CRDs.
        with bench.ace_proxy(bench.cluster.port, namespace, authentication=with_directory) as proxy:
            create_all(bench.cluster, [access(namespace)])
            empty = warm_bytes(bench, proxy, last_jwt)
        create_all(bench.cluster, [person(namespace, user) for user in range(count)])
        with bench.ace_proxy(bench.cluster.port, namespace, authentication=with_directory) as proxy:
            expect_user(bench, proxy, last_jwt, rancher.user_name(count - 1))
            added = warm_bytes(bench, proxy, last_jwt) - empty

        jwt = jwt_of(provider, 0)
        headers = [("Authorization", f"Bearer {jwt}")]
        with (
            bench.ace_proxy(bench.origin_port, namespace, bench.proxy_cores, authentication=with_directory) as ours,
            bench.ace_proxy(bench.origin_port, namespace, bench.proxy_cores, authentication=plain) as other,
        ):
            expect_user(bench, ours, jwt, rancher.user_name(0))
            expect_user(bench, other, jwt, rancher.principal(0))
            contenders = {
                "Rancher issuer": Contender(ours.port, ours.process, headers),
                "plain issuer": Contender(other.port, other.process, headers),
            }
            turns = alternate(bench, WORK, contenders)

    what = f"{WORK.title}: CPU per request with a Rancher issuer against a plain one"
    figures = [
        Figure(f"{count:,} people: memory each", added / count, "bytes", 1024, f"{added / MIB:.1f} MiB above empty"),
        compare(what, turns["Rancher issuer"], turns["plain issuer"], "cpu_us", SAME),
    ]
    return Result(WORK.title, figures, turns)


def write_authentication(bench: Bench, provider: Issuer) -> str:
    """Writes an `AuthenticationConfiguration` that names users and groups as Rancher does, and returns its path."""
    authenticator = {
        "issuer": {"url": provider.url, "audiences": [issuer.AUDIENCE], "certificateAuthority": bench.ca.read_text()},
        "claimMappings": {
            "username": {"claim": "sub", "prefix": rancher.USER_PREFIX},
            "groups": {"claim": "groups", "prefix": rancher.GROUP_PREFIX},
        },
    }
    config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [authenticator]}
    path = bench.folder / "authentication.json"
    path.write_text(json.dumps(config))
    return str(path)


def groups_of(user: int) -> list[str]:
    others = random.Random(user).sample(range(1, GROUPS), GROUPS_EACH - 1)
    return [MEMBERS, *(f"department-{number}" for number in others)]


def jwt_of(provider: Issuer, user: int) -> str:
    return provider.sign({"sub": rancher.subject(user), "groups": groups_of(user)})


def access(namespace: str) -> tuple[str, Json]:
    spec = {"groups": [rancher.GROUP_PREFIX + MEMBERS], "providers": {rancher.PROVIDER: {"accessMode": "unrestricted"}}}
    item = {"apiVersion": API_VERSION, "kind": "AceAccess", "metadata": {"name": "rancher"}, "spec": spec}
    return f"/apis/{API_VERSION}/namespaces/{namespace}/aceaccesses", item


def person(namespace: str, user: int) -> tuple[str, Json]:
    spec = {
        "enabled": True,
        "member": True,
        "loginName": rancher.login_name(user),
        "principals": rancher.principals(user),
        "groups": [rancher.GROUP_PREFIX + group for group in groups_of(user)],
    }
    item = {"apiVersion": API_VERSION, "kind": "AceUser", "metadata": {"name": rancher.user_name(user)}, "spec": spec}
    return f"/apis/{API_VERSION}/namespaces/{namespace}/aceusers", item


def warm_bytes(bench: Bench, proxy: Proxy, jwt: str) -> int:
    """Resident memory once the code for a request and for a JWT is paged in. The JWT may be refused."""
    use_token(bench, proxy, 0)
    with connect(proxy.port, bench.ca, jwt) as client:
        client.status("/api")
    return settled_bytes(proxy)


def expect_user(bench: Bench, proxy: Proxy, jwt: str, name: str) -> None:
    """Checks who the apiserver takes a JWT's bearer for."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    with connect(proxy.port, bench.ca, jwt) as client:
        proxy.process.wait_until("a JWT to be accepted", lambda: client.status("/api") == 200)
        answer = json.loads(client.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review))
    found = answer["status"]["userInfo"]["username"]
    if found != name:
        raise Failure(f"a JWT's bearer reached the apiserver as {found}, not as {name}")
