//! Constrained impersonation, with the chart's roles. On a version of Kubernetes that lacks it, these tests
//! check that the same roles keep the legacy mode and its extra keys.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use serde_json::{Value, json};

use crate::support::*;

/// The chart's account in a cluster, and a user with 300 groups.
struct Installed {
    space: Space,
    account_token: String,
    login: Login,
}

impl Installed {
    fn new(cluster: &Arc<Cluster>, values: Value) -> Self {
        let space = cluster.space();
        helm_install(&space, "ace-proxy", values).ok();
        let account_token = space.service_account_token("ace-proxy", json!({}));
        let groups: Vec<_> = (0..300).map(|number| format!("group-{number}")).collect();
        Self { login: space.login_with(json!({"groups": groups}), json!({})), space, account_token }
    }

    fn in_own_cluster(flags: &[&str]) -> Self {
        let cluster = Cluster::start(flags);
        cluster.define_ace();
        Self::new(&cluster, json!({}))
    }

    /// Starts a proxy whose apiserver is at `port`.
    fn proxy(&self, port: u16) -> Proxy {
        let cluster = &self.space.cluster;
        let settings = json!({
            "upstream": {"kubeconfig": cluster.kubeconfig(port, json!({"token": self.account_token}))},
            "tls": {"clientAuth": "optional", "clientCAFile": cluster.ca.file},
            "authentication": {"clientCertificates": true},
        });
        Proxy::start(&self.space, settings)
    }

    /// Returns the mode in which the user's request reached the apiserver.
    #[track_caller]
    fn mode_of_a_request(&self, proxy: &Proxy) -> &'static str {
        let reply = proxy.whoami(&self.login.token);
        assert_eq!(reply.user()["groups"].as_array().unwrap().len(), 301);
        let extra = reply.json()["status"]["userInfo"]["extra"].take();
        if extra == json!({"requesttokenid": [self.login.name]}) {
            return "legacy";
        }
        assert_eq!(extra, json!({"ace-proxy.internal/requesttokenid": [self.login.name]}));
        "constrained"
    }

    /// Removes `value` from the list `field` of each rule for impersonation, and drops the rules that become empty.
    fn withdraw(&self, field: &str, value: &str) {
        let role = format!("ace-proxy:{}:impersonate", self.space.name);
        let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{role}");
        let mut rules = self.space.cluster.get(&path)["rules"].as_array().unwrap().clone();
        rules.retain_mut(|rule| {
            let Some(list) = rule.get_mut(field).and_then(Value::as_array_mut) else { return true };
            list.retain(|item| item != value);
            !list.is_empty()
        });
        self.space.cluster.patch(&path, json!({"rules": rules}));
    }
}

fn best_mode() -> &'static str {
    if has_constrained_impersonation() { "constrained" } else { "legacy" }
}

fn await_mode(proxy: &Proxy, mode: &str) {
    proxy.await_metric(&format!("upstream_mode{{mode=\"{mode}\"}}"), 1.0);
}

fn rbac_decisions(cluster: &Cluster) -> f64 {
    let metrics = cluster.api.get("/metrics", Cluster::ADMIN).text;
    let lines = metrics.lines().filter(|line| line.starts_with("apiserver_authorization_decisions_total"));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn no_credential_stays_slow_after_a_request_that_needs_the_legacy_verb() {
    let installed = Installed::in_own_cluster(&[]);
    let Installed { space, login, .. } = &installed;
    let cluster = &space.cluster;
    let proxy = installed.proxy(cluster.port);
    assert_eq!(installed.mode_of_a_request(&proxy), best_mode());
    let admin = space.administrator();
    let certificate = Endpoint::http2(proxy.port, cluster.ca.client_config(Some(&cluster.ca.issue("ann"))));
    let legacy_only = [
        &[("Impersonate-User", "a"), ("Impersonate-Group", "system:masters")][..],
        &[("Impersonate-User", "system:serviceaccount:a:b")],
    ];
    for (acting_as, (client, token)) in
        legacy_only.into_iter().zip([(&*proxy, &*login.token), (&certificate, "")])
    {
        let seen = proxy.whoami_with(&admin.token, acting_as).json();
        assert_eq!(seen["status"]["userInfo"]["extra"], json!({"impersonator": [admin.user]}));
        client.whoami(token).user();
        let before = rbac_decisions(cluster);
        for _ in 0..50 {
            client.whoami(token).user();
        }
        let each = (rbac_decisions(cluster) - before) / 50.0;
        assert_eq!(each < 2.5, has_constrained_impersonation(), "{each} decisions for each request");
    }
}

#[test]
fn the_proxy_follows_an_upgrade_and_a_downgrade() {
    let installed = Installed::in_own_cluster(without_constrained_impersonation());
    let cluster = &installed.space.cluster;
    let proxy = installed.proxy(cluster.port);
    assert_eq!(installed.mode_of_a_request(&proxy), "legacy");
    await_mode(&proxy, "legacy");

    cluster.restart_apiserver(&[]);
    eventually_eq("the best mode is used", || installed.mode_of_a_request(&proxy), best_mode());
    await_mode(&proxy, best_mode());

    cluster.restart_apiserver(without_constrained_impersonation());
    assert_eq!(installed.mode_of_a_request(&proxy), "legacy");
    await_mode(&proxy, "legacy");
}

#[test]
fn a_mixed_control_plane_fails_no_request() {
    let installed = Installed::in_own_cluster(&[]);
    let Installed { space, login, .. } = &installed;
    let cluster = &space.cluster;
    cluster.grant(&login.user, json!("cluster-admin"));
    let older_port = free_port();
    let _older = cluster.start_apiserver(older_port, cluster.etcd.port, without_constrained_impersonation());

    // A TCP load balancer. The upload is too large to be buffered, so it could not be sent a second time.
    let balancer = Relay::to(cluster.port);
    let proxy = installed.proxy(balancer.port);
    assert_eq!(installed.mode_of_a_request(&proxy), best_mode());
    balancer.lead_to(&[older_port]);
    let upload =
        proxy.request("POST", &space.core("services/none/proxy/"), &login.token).body(vec![0; 100_000]);
    let reply = Reply::of(upload);
    // Only the apiserver names the missing service, in words that differ between its versions.
    assert!(reply.text.contains(r#"\"none\""#) && reply.status != 403, "{reply:?}");

    // An HTTP load balancer, which sends the writes of one connection to each apiserver in turn.
    let older = Arc::new(Apiserver::at(cluster, older_port));
    let writes = AtomicUsize::new(0);
    let balancer = StandIn::start(cluster, move |head| {
        let is_write = head.uri.path().ends_with("configmaps") && head.method == "POST";
        if is_write && writes.fetch_add(1, Relaxed).is_multiple_of(2) {
            Answer::Other(older.clone())
        } else {
            Answer::Real
        }
    });
    let proxy = installed.proxy(balancer.port);
    // The stand-in accepts fewer headers than 300 groups need.
    let token = space.administrator().token;
    let create = |_| {
        let object = json!({"metadata": {"name": unique("map")}});
        proxy.send("POST", &space.core("configmaps"), &token, &object).status
    };
    assert_eq!((0..6).map(create).collect::<BTreeSet<_>>(), [201].into());
}

#[test]
fn a_denial_by_admission_is_not_tried_again_with_other_extra_keys() {
    let installed = Installed::new(&Cluster::shared(), json!({}));
    let Installed { space, login, .. } = &installed;
    let cluster = &space.cluster;
    cluster.grant(&login.user, json!("cluster-admin"));
    space.add_pod(free_port());
    let key =
        if has_constrained_impersonation() { "ace-proxy.internal/requesttokenid" } else { "requesttokenid" };
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods/exec"]});
    let in_space = json!({"matchLabels": {"kubernetes.io/metadata.name": space.name}});
    let validation = json!({
        "expression": format!("!('{key}' in request.userInfo.extra)"), "reason": "Forbidden",
        "message": "cannot impersonate resource \"users\"",
    });
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": in_space}, "validations": [validation],
    });
    let binding = json!({"policyName": space.name, "validationActions": ["Deny"]});
    for (resource, spec) in
        [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
    {
        let object = json!({"metadata": {"name": space.name}, "spec": spec});
        cluster.post(&format!("/apis/admissionregistration.k8s.io/v1/{resource}"), object);
    }
    let proxy = installed.proxy(cluster.port);
    let exec =
        || proxy.send("POST", &space.core("pods/box/exec?command=ls&stdout=1"), &login.token, &json!({}));
    eventually("the policy's denial reaches the caller", || {
        let reply = exec();
        reply.status == 403 && reply.text.contains("ValidatingAdmissionPolicy")
    });
}

#[test]
fn a_missing_permission_falls_back_on_the_legacy_verb_or_is_named() {
    let installed = Installed::new(&Cluster::shared(), json!({}));
    let Installed { space, login, .. } = &installed;
    let proxy = installed.proxy(space.cluster.port);
    installed.withdraw("verbs", "impersonate-on:user-info:create");
    eventually_eq("the legacy verb is used", || installed.mode_of_a_request(&proxy), "legacy");

    installed.withdraw("verbs", "impersonate");
    proxy.await_status(&login.token, 503);
    let lacking = if has_constrained_impersonation() {
        "\"impersonate-on:user-info:create\""
    } else {
        "to impersonate \"users\""
    };
    proxy.whoami(&login.token).assert_refusal(503, lacking);
    let exec = proxy.send("POST", &space.core("pods/box/exec?command=ls&stdout=1"), &login.token, &json!({}));
    exec.assert_refusal(503, lacking);
    assert_eq!(
        proxy.get("/api", &login.token).status,
        if has_constrained_impersonation() { 200 } else { 503 }
    );

    installed.withdraw("resources", "userextras/ace-proxy.internal/requesttokenid");
    eventually_eq("the extra is refused", || proxy.get("/api", &login.token).status, 503);
    let lacking = if has_constrained_impersonation() {
        "userextras/ace-proxy.internal/requesttokenid"
    } else {
        "users"
    };
    proxy.get("/api", &login.token).assert_refusal(503, lacking);
}

#[test]
fn the_chart_can_keep_the_legacy_mode_and_doctor_names_the_mode() {
    let cluster = Cluster::shared();
    let status_if_slow = if has_constrained_impersonation() { "warn" } else { "ok" };
    for (is_granted, mode, status) in [(true, best_mode(), "ok"), (false, "legacy", status_if_slow)] {
        let installed = Installed::new(&cluster, json!({"rbac": {"constrainedImpersonation": is_granted}}));
        let proxy = installed.proxy(cluster.port);
        assert_eq!(installed.mode_of_a_request(&proxy), mode);
        await_mode(&proxy, mode);
        let report = doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]);
        report.assert_has(status, "cluster.impersonation", &format!("in the {mode} mode"));
    }
}

#[test]
fn a_cluster_admin_stays_in_the_legacy_mode_and_doctor_says_why() {
    let mut installed = Installed::new(&Cluster::shared(), json!({}));
    installed.account_token = Cluster::ADMIN.into();
    let proxy = installed.proxy(installed.space.cluster.port);
    assert_eq!(installed.mode_of_a_request(&proxy), "legacy");
    let status = if has_constrained_impersonation() { "warn" } else { "ok" };
    let report = doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]);
    report.assert_has(status, "cluster.impersonation", "as a cluster-admin may");
}
