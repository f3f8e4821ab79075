"""What the chart makes."""

from __future__ import annotations

import unittest

from lab.client import Json

from rendering import Release

TOKEN_RIGHTS = {
    *((verb, "clusterauthtokens") for verb in ("get", "list", "watch", "patch")),
    *((verb, "clusteruserattributes") for verb in ("get", "list", "watch", "patch")),
    *((verb, "secrets") for verb in ("get", "list", "watch")),
    *((verb, "configmaps") for verb in ("list", "watch")),
    *((verb, "acelocks") for verb in ("list", "watch")),
    *((verb, kind) for verb in ("get", "list", "watch") for kind in ("aceusers", "aceaccesses")),
}
SESSION_RIGHTS = {(verb, "acesessions") for verb in ("list", "watch", "create", "patch", "delete")}
EXTRAS = ["principalid", "username", "requesttokenid", "impersonator", "authentication.kubernetes.io/credential-id"]
AWKWARD_TEXT = ["no", "1e3", "0o17", "null", "- a: b # c", "x\n---\nkind: Pod", "{{ .Values }}", "'\"\\", " 研发\t"]


class Objects(unittest.TestCase):
    def test_no_values_give_three_unprivileged_replicas_and_no_custom_resource(self) -> None:
        release = Release.render({})
        kinds = {item["kind"] for item in release.objects if "Role" not in item["kind"]}
        self.assertEqual(
            kinds, {"ConfigMap", "Deployment", "Job", "PodDisruptionBudget", "PriorityClass", "Service", "ServiceAccount"}
        )
        self.assertEqual(release.one("Deployment")["spec"]["replicas"], 3)
        pod = release.pod["spec"]
        (container,) = pod["containers"]
        self.assertEqual(
            container["image"],
            "ace-proxy:" + release.one("ConfigMap")["metadata"]["labels"]["app.kubernetes.io/version"],
        )
        self.assertTrue(pod["securityContext"]["runAsNonRoot"])
        self.assertEqual(
            container["securityContext"],
            {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}},
        )
        self.assertEqual([key for key in pod if key.startswith("host")], [])

    def test_rights_are_the_least_that_work_and_the_webhook_impersonates_nobody(self) -> None:
        release = Release.render({"webhook": {"enabled": True}, "tokenNamespace": "tokens"})
        reading = {("tokens", *right) for right in TOKEN_RIGHTS} | {("*", "create", "customresourcedefinitions")}
        subjects = ["users", "groups", "serviceaccounts", "uids", *(f"userextras/{key}" for key in EXTRAS)]
        acting = {("*", "impersonate", subject) for subject in subjects} | {("*", "create", "subjectaccessreviews")}
        publishing = {("tokens", *right) for right in SESSION_RIGHTS}
        rights = release.rights("ace-proxy")
        constrained = {right for right in rights if ":user-info" in right[1]}
        self.assertEqual(rights - constrained, reading | acting | publishing)
        self.assertIn(("*", "impersonate:user-info", "userextras/ace-proxy.internal/constrained"), constrained)
        self.assertEqual(release.rights("ace-proxy-webhook"), reading)

    def test_the_legacy_verb_never_covers_the_extras_of_the_constrained_mode(self) -> None:
        values = {"rbac": {"constrainedImpersonation": False, "extraKeys": ["ace-proxy.internal/constrained"]}}
        rights = Release.render(values).rights("ace-proxy")
        self.assertEqual([right for right in rights if "user-info" in right[1] or "ace-proxy.internal" in right[2]], [])

    def test_a_front_proxy_may_impersonate_only_while_the_mode_is_being_changed(self) -> None:
        values = {"upstream": {"frontProxy": {"certFile": "front.crt", "keyFile": "front.key"}}}
        headers = {("kube-system", "get", "configmaps")}
        reading = {("cattle-system", *right) for right in TOKEN_RIGHTS | SESSION_RIGHTS}
        reading.add(("*", "create", "customresourcedefinitions"))
        self.assertEqual(Release.render(values).rights("ace-proxy"), reading | headers)
        changing = Release.render({**values, "rbac": {"keepImpersonation": True}})
        self.assertEqual(changing.rights("ace-proxy"), Release.render({}).rights("ace-proxy") | headers)

    def test_locks_fail_closed_unless_that_is_switched_off(self) -> None:
        cases: list[tuple[Json, str]] = [
            ({}, "true"),
            ({"locks": {"required": False}}, "false"),
            ({"locks": {"required": None}}, "true"),
            ({"rbac": {"create": False}}, "true"),
            ({"upstream": {"kubeconfig": "other"}}, "true"),
        ]
        for values, is_required in cases:
            release = Release.render({**values, "webhook": {"enabled": True}})
            config = release.one("ConfigMap")["data"]["config.yaml"]
            self.assertRegex(config, rf'"locks": {{\s*"required": {is_required}', values)
            self.assertIn(f"REQUIRE_LOCKS', 'value': '{is_required}'", str(release.one("DaemonSet")), values)

    def test_recordings_go_to_the_chosen_volume_and_switching_them_on_restarts_no_pod(self) -> None:
        volume = {"persistentVolumeClaim": {"claimName": "casts"}}
        release = Release.render({"recordingVolume": volume, "recording": {"enabled": True}})
        self.assertEqual(release.pod, Release.render({"recordingVolume": volume}).pod)
        self.assertIn({"name": "ace-proxy-recordings", **volume}, release.pod["spec"]["volumes"])
        mount = release.pod["spec"]["containers"][0]["volumeMounts"][2]
        self.assertIn(f'"path": "{mount["mountPath"]}"', release.one("ConfigMap")["data"]["config.yaml"])

    def test_no_service_selects_the_webhook(self) -> None:
        release = Release.render({"webhook": {"enabled": True}})
        webhook = release.one("DaemonSet")["spec"]["template"]
        self.assertTrue(webhook["spec"]["hostNetwork"])
        for service in release.all("Service"):
            selector = service["spec"]["selector"].items()
            self.assertTrue(selector <= release.pod["metadata"]["labels"].items())
            self.assertFalse(selector <= webhook["metadata"]["labels"].items())

    def test_other_certificate_sources_generate_no_secret(self) -> None:
        own = Release.render({"tls": {"existingSecret": "mine"}})
        self.assertEqual(own.pod["spec"]["volumes"][0]["projected"]["sources"][-1]["secret"]["name"], "mine")
        manager = {"issuerRef": {"name": "public", "kind": "ClusterIssuer"}, "internalNames": False}
        issued = Release.render({"fqdn": "ace.example.com", "tls": {"certManager": manager}})
        certificate = issued.one("Certificate")["spec"]
        self.assertEqual(certificate["dnsNames"], ["ace.example.com"])
        self.assertEqual(certificate["issuerRef"], manager["issuerRef"])
        self.assertNotIn("ipAddresses", certificate)
        self.assertEqual(own.all("Secret") + issued.all("Secret"), [])

    def test_each_kind_of_route_sends_the_fqdn_to_the_service(self) -> None:
        for kind in ("TLSRoute", "Ingress", "IngressRouteTCP"):
            route = {"enabled": True, "kind": kind, "parentRefs": [{"name": "edge"}]}
            spec = str(Release.render({"fqdn": "ace.example.com", "route": route}).one(kind)["spec"])
            for part in ("ace.example.com", "'name': 'ace-proxy'", "443"):
                self.assertIn(part, spec)

    def test_scraping_follows_the_admin_port_to_https(self) -> None:
        for mode, scheme in {"none": None, "optional": None, "required": "https"}.items():
            release = Release.render({"serviceMonitor": {"enabled": True}, "admin": {"tls": {"mode": mode}}})
            monitor = release.one("ServiceMonitor")["spec"]
            self.assertEqual(monitor["endpoints"][0].get("scheme"), scheme)
            labels = release.one("Service", "-metrics")["metadata"]["labels"]
            self.assertTrue(monitor["selector"]["matchLabels"].items() <= labels.items())

    def test_alerts_look_only_at_this_release(self) -> None:
        (group,) = Release.render({"prometheusRule": {"enabled": True}}).one("PrometheusRule")["spec"]["groups"]
        self.assertGreater(len(group["rules"]), 0)
        for expression in (rule["expr"] for rule in group["rules"]):
            self.assertEqual(
                expression.count("ace_proxy_"), expression.count('{namespace="cattle-system",job="ace-proxy-metrics"')
            )

    def test_the_network_policy_treats_the_two_ports_apart(self) -> None:
        scrapers = [{"namespaceSelector": {"matchLabels": {"name": "monitoring"}}}]
        policy = Release.render({"networkPolicy": {"enabled": True, "scrapers": scrapers}}).one("NetworkPolicy")["spec"]
        self.assertEqual(
            policy["ingress"], [{"ports": [{"port": "admin"}], "from": scrapers}, {"ports": [{"port": "https"}]}]
        )
        self.assertEqual(policy["egress"], [{}])

    def test_workload_identity_marks_the_pod_and_its_account(self) -> None:
        release = Release.render(
            {"upstream": {"kubeconfig": "aks", "azure": {"identity": "workload", "clientId": "1234"}}}
        )
        self.assertEqual(release.pod["metadata"]["labels"]["azure.workload.identity/use"], "true")
        self.assertEqual(
            release.one("ServiceAccount", "ace-proxy")["metadata"]["annotations"], {"azure.workload.identity/client-id": "1234"}
        )

    def test_the_longest_release_name_gives_valid_distinct_names(self) -> None:
        release = Release.render({"webhook": {"enabled": True}}, release="r" * 53, namespace="123")
        names = [(item["kind"], item["metadata"]["name"]) for item in release.objects]
        self.assertEqual(len(set(names)), len(names))
        self.assertLessEqual(max(len(name) for kind, name in names if "Role" not in kind), 63)
        self.assertEqual(release.config["namespace"], "123")
        self.assertEqual(release.one("Deployment")["metadata"]["namespace"], "123")

    def test_text_stays_text(self) -> None:
        for text in AWKWARD_TEXT:
            with self.subTest(text):
                notes = {"note": text}
                issuer = {
                    "issuer": {"url": "https://127.0.0.1:1", "audiences": [text]},
                    "claimMappings": {"username": {"claim": text, "prefix": ""}},
                }
                release = Release.render(
                    {
                        "authentication": {"allowReserved": [f"system:{text}"], "jwt": [issuer]},
                        "upstream": {"kubeconfig": "aks", "azure": {"identity": "workload", "clientId": text}},
                        "rbac": {"extraKeys": [text]},
                        "log": {"level": text},
                        "podAnnotations": notes,
                        "nodeSelector": notes,
                        "service": {"annotations": notes},
                    }
                )
                seen = [
                    release.config["authentication"]["allowReserved"][0].removeprefix("system:"),
                    release.config["upstream"]["azure"]["clientId"],
                    release.one("ServiceAccount", "ace-proxy")["metadata"]["annotations"]["azure.workload.identity/client-id"],
                    release.pod["spec"]["containers"][0]["env"][0]["value"],
                    release.pod["metadata"]["annotations"]["note"],
                    release.pod["spec"]["nodeSelector"]["note"],
                    release.one("Service", "ace-proxy")["metadata"]["annotations"]["note"],
                ]
                self.assertEqual(seen, [text] * len(seen))
                self.assertIn(("*", "impersonate", f"userextras/{text}"), release.rights("ace-proxy"))
                self.assertEqual(release.all("Pod"), [])
