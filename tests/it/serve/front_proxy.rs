//! Naming callers as a front proxy, and naming fewer of their groups.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::{Duration, SystemTime},
};

use rcgen::DnType;
use serde_json::{Value, json};

use crate::support::*;

fn showing(pair: &Pair) -> Value {
    json!({"upstream": {"frontProxy": pair.as_files()}})
}

/// A certificate from `ca` that, as an ordinary client's, may do anything.
fn all_powerful(ca: &Authority, name: &str) -> Pair {
    ca.issue_with(name, |params| params.distinguished_name.push(DnType::OrganizationName, "system:masters"))
}

#[test]
fn the_mode_changes_live_and_a_front_proxy_needs_no_right_to_impersonate() {
    let space = Space::new();
    let cluster = &space.cluster;
    let (account, token) = space.service_account();
    cluster.grant(
        &account,
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]),
    );
    let login = space.administrator();
    let mut proxy = Proxy::start(
        &space,
        json!({"upstream": {"kubeconfig": cluster.kubeconfig(cluster.port, json!({"token": token}))}}),
    );
    proxy.whoami(&login.token).assert_refusal(503, "lacks the permission to impersonate");

    proxy.configure(showing(&cluster.front_proxy));
    assert_eq!(proxy.whoami(&login.token).user()["username"], login.user);
    proxy.await_metric("upstream_rights_missing", 0.0);
    assert!(
        proxy
            .admin
            .metric(r#"ace_proxy_certificate_expiry_timestamp_seconds{certificate="front_proxy"}"#)
            .is_some()
    );
    let mut watch = proxy.open(&space.watch(), &login.token);

    proxy.configure(json!({"upstream": {"frontProxy": null}}));
    proxy.whoami(&login.token).assert_refusal(503, "lacks the permission to impersonate");
    space.announce("throughout");
    watch.await_text("throughout");
}

#[test]
fn a_certificate_that_is_no_front_proxys_serves_nobody_until_it_is_replaced() {
    let space = Space::new();
    let cluster = &space.cluster;
    let login = space.login();
    let expired =
        cluster.front_ca.issue_until(Cluster::FRONT_PROXY, SystemTime::now() - Duration::from_secs(60));
    for (pair, cause) in [
        (all_powerful(&cluster.ca, "an-admin"), "takes it as the user"),
        (cluster.front_ca.issue("another-name"), "the apiserver refuses it"),
        (expired, "the apiserver refuses it"),
    ] {
        let found = config_findings(&space, showing(&pair), ace_proxy(), "cluster.frontProxy");
        assert!(found[0]["status"] == "fail" && found[0].to_string().contains(cause), "{found:?}");
        let proxy = Proxy::spawn(&space, showing(&pair), ace_proxy());
        eventually("it is unready", || proxy.readiness().contains(cause));
        proxy.await_metric("upstream_credential_refused", 1.0);
        proxy.await_metric(r#"cache_objects{resource="clusterauthtokens"}"#, 1.0);
        eventually("the cache is loaded", || !proxy.readiness().contains("cache"));
        proxy.whoami(&login.token).assert_refusal(503, cause);

        fs::copy(&cluster.front_proxy.cert, &pair.cert).unwrap();
        fs::copy(&cluster.front_proxy.key, &pair.key).unwrap();
        proxy.await_status(&login.token, 201);
        assert_eq!(proxy.readiness(), "ok\n");
        assert_eq!(
            config_findings(&space, showing(&pair), ace_proxy(), "cluster.frontProxy")[0]["status"],
            "ok"
        );
    }
}

#[test]
fn a_wrong_certificate_replaces_no_mode_that_works_and_blocks_no_other_change() {
    let space = Space::new();
    let cluster = &space.cluster;
    let login = space.login();
    let wrong = cluster.front_ca.issue("not-an-allowed-name");
    for working in [json!({}), showing(&cluster.front_proxy)] {
        let mut proxy = Proxy::start(&space, working);
        merge(&mut proxy.config, showing(&wrong));
        merge(&mut proxy.config, json!({"refusals": {"note": "Ask the platform team"}}));
        replace_file(&proxy.file, proxy.config.to_string());
        proxy.await_metric("last_reload_successful{source=\"config\"}", 0.0);
        proxy.process.await_log("the certificate does not work");
        assert_eq!((proxy.whoami(&login.token).status, proxy.readiness()), (201, "ok\n".into()));
        proxy.whoami("").assert_refusal(401, "Ask the platform team");

        proxy.configure(showing(&cluster.front_ca.issue(Cluster::FRONT_PROXY)));
        assert_eq!(proxy.whoami(&login.token).status, 201);
    }
}

#[test]
fn no_request_runs_as_the_certificate_when_the_apiserver_comes_back_with_other_flags() {
    let space = Cluster::start(&[]).space();
    let cluster = &space.cluster;
    cluster.define_ace();
    let token = space.login().token;
    let proxy = Proxy::start(&space, showing(&all_powerful(&cluster.front_ca, Cluster::FRONT_PROXY)));
    assert_eq!(proxy.get(&space.core("secrets"), &token).status, 403);
    let swapped = [("client-ca-file", &cluster.front_ca), ("requestheader-client-ca-file", &cluster.ca)]
        .map(|(flag, ca)| format!("--{flag}={}", ca.file.display()));
    std::thread::scope(|scope| {
        let restarting = scope.spawn(|| cluster.restart_apiserver(&[&swapped[0], &swapped[1]]));
        eventually("it is found out", || {
            let replies = ["secrets", "secrets?watch=1&timeoutSeconds=1", "pods/a/proxy/"]
                .map(|path| proxy.get(&space.core(path), &token));
            // The status is 0 for a reply that the restart has cut short.
            assert!(
                replies.iter().all(|reply| [0, 403, 429, 502, 503].contains(&reply.status)),
                "{replies:?}"
            );
            restarting.is_finished()
                && replies.iter().all(|reply| reply.text.contains("takes it as the user"))
        });
    });
}

#[test]
fn a_caller_cannot_send_any_other_header_that_the_apiserver_trusts() {
    let flags = ["--requestheader-group-headers=X-Team", "--requestheader-extra-headers-prefix=X-About-"];
    let space = Cluster::start(&flags).space();
    let cluster = &space.cluster;
    cluster.define_ace();
    let token = space.login().token;
    let forged = [("X-Team", "system:masters"), ("X-About-Me", "forged"), ("X-Own", "kept")];
    // This account may not read which headers those are.
    let (account, own_token) = space.service_account();
    let reader = json!({"apiGroups": ["*"], "resources": ["secrets", "clusterauthtokens", "clusteruserattributes", "acelocks"], "verbs": ["*"]});
    cluster.grant(&account, json!([reader]));
    for (own_token, keeps_others) in [(Cluster::PROXY, true), (&own_token, false)] {
        let front = StandIn::start(cluster, |_| Answer::Real);
        let mut settings = showing(&cluster.front_proxy);
        settings["upstream"]["kubeconfig"] =
            json!(cluster.kubeconfig(front.port, json!({"token": own_token})));
        let proxy = Proxy::start(&space, settings);
        if !keeps_others {
            proxy.process.await_log("only the headers that Kubernetes' own clients send");
        }
        let arrives = || {
            let user = proxy.whoami_with(&token, &forged).user();
            assert!(
                user["groups"] == json!(["system:authenticated"]) && user["extra"]["me"].is_null(),
                "{user}"
            );
            front.seen(WHOAMI).iter().any(|request| request.headers.contains_key("x-own"))
        };
        eventually_eq("other headers pass only if the trusted ones are known", arrives, keeps_others);
    }
}

#[test]
fn a_header_is_not_lost_while_the_trusted_ones_are_first_being_read() {
    let space = Space::new();
    let login = space.login();
    // The token's first use is written down, which shows that the request is in the proxy.
    let has_come = AtomicBool::new(false);
    let front = StandIn::start(&space.cluster, move |head| {
        has_come.fetch_or(head.method == "PATCH" && head.uri.path().contains("clusterauthtokens"), SeqCst);
        if head.uri.path().ends_with("/extension-apiserver-authentication") && !has_come.load(SeqCst) {
            Answer::Text(500, "not yet".into())
        } else {
            Answer::Real
        }
    });
    let mut proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.configure(showing(&space.cluster.front_proxy));
    assert_eq!(proxy.whoami_with(&login.token, &[("X-Own", "kept")]).user()["username"], *login.user);
    assert!(front.seen(WHOAMI).iter().any(|request| request.headers.contains_key("x-own")));
}

#[test]
fn only_the_groups_that_matter_are_told_and_count_for_an_impersonation() {
    let space = Space::new();
    let powerful = unique("powerful");
    let login = space
        .login_with(json!({"groups": ["oidc_group://k8s-ops", "oidc_group://all", powerful]}), json!({}));
    let binding = json!({
        "metadata": {"name": powerful}, "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": powerful}],
    });
    space.cluster.post("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding);
    let mut proxy = Proxy::start(&space, json!({}));
    let as_other = |proxy: &Proxy| {
        proxy.whoami_with(&login.token, &[("Impersonate-User", "other"), ("Impersonate-Group", "asked")])
    };
    eventually_eq("the binding counts", || as_other(&proxy).status, 201);

    proxy.configure(json!({"upstream": {"onlyGroups": ["*_group://k8s-*"]}}));
    assert_eq!(
        proxy.whoami(&login.token).user()["groups"],
        json!(["oidc_group://k8s-ops", "system:authenticated"])
    );
    assert_eq!(as_other(&proxy).status, 403);
    proxy.configure(json!({"upstream": {"onlyGroups": [powerful]}}));
    assert_eq!(as_other(&proxy).user()["groups"], json!(["asked", "system:authenticated"]));
}

#[test]
fn doctor_says_when_impersonation_is_costly() {
    let space = Space::new();
    let groups: Vec<_> = (0..1000).map(|number| format!("team-{number}")).collect();
    space.login_with(json!({"groups": groups}), json!({}));
    let cost = |settings| config_findings(&space, settings, ace_proxy(), "cluster.cost");
    let costly = cost(json!({})).remove(0);
    assert!(
        costly["status"] == "warn"
            && ["the most is 1000", "upstream.frontProxy"]
                .iter()
                .all(|text| costly.to_string().contains(text)),
        "{costly}"
    );
    assert_eq!(cost(json!({"upstream": {"onlyGroups": ["team-7"]}}))[0]["status"], "ok");
    assert!(cost(showing(&space.cluster.front_proxy)).is_empty());
}

also_as_front_proxy!(only_the_groups_that_matter_are_told_and_count_for_an_impersonation);
