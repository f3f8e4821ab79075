//! Locks.

use std::time::Instant;

use rcgen::DnType;
use serde_json::{Value, json};

use super::pod::lock;
use crate::support::{invoke::*, *};

/// A new account that may do what `rules` say: its user name, and a kubeconfig.
fn account(space: &Space, rules: Value) -> (String, std::path::PathBuf) {
    let (user, token) = space.service_account();
    space.cluster.grant(&user, rules);
    (user, space.cluster.kubeconfig(space.cluster.port, json!({"token": token})))
}

fn everything_in(groups: &[&str]) -> Value {
    json!([{"apiGroups": groups, "resources": ["*"], "verbs": ["*"]}])
}

#[test]
fn a_lock_on_a_user_a_group_or_a_token_stops_them_on_every_replica_until_it_is_deleted() {
    let space = Space::new();
    let log = Log::new(&space);
    let replicas = [json!({"audit": {"path": log.0}}), json!({"upstream": {"onlyGroups": ["x"]}})];
    let replicas = replicas.map(|settings| Proxy::start(&space, settings));
    let login = space.login_with(json!({"groups": ["研 devs"]}), json!({}));
    space.cluster.grant(&login.user, json!("cluster-admin"));
    let other = space.login();
    for target in [["--user", &login.user], ["--group", "研 devs"], ["--token", &login.token]] {
        let watches = replicas.each_ref().map(|proxy| proxy.open(&space.watch(), &login.token));
        let name = lock(&space, &[&target[..], &["--reason", "ticket\r\n4711"]].concat());
        for (proxy, watch) in replicas.iter().zip(watches) {
            assert!(watch.await_end().contains("is locked out"));
            proxy.whoami(&login.token).assert_refusal(403, "4711");
            proxy.whoami_with(&login.token, &[("Impersonate-User", "bob")]).assert_refusal(403, "4711");
            proxy.whoami(&format!("{}:wrong", login.name)).assert_refusal(401, "not known");
            assert_eq!(proxy.whoami(&other.token).status, 201);
        }
        assert_eq!(log.of(&replicas[0].whoami(&login.token))["user"]["username"], login.user);
        assert_eq!(Proxy::start(&space, json!({})).whoami(&login.token).status, 403);
        assert!(ace(&space, &["token", "list", "--state", "locked"]).ok().contains(&login.name));
        doctor(space.ace_proxy(), &["--token-name", &login.token]).assert_fails_only("token.lock", &name);
        let listed = ace(&space, &["lock", "list"]).ok();
        assert!(
            listed.lines().count() == 2 && listed.contains(&name) && !listed.contains(&login.secret),
            "{listed}"
        );
        replicas[0].await_metric("locks", 1.0);
        ace(&space, &["lock", "delete", &name]).ok();
        for proxy in &replicas {
            proxy.await_status(&login.token, 201);
        }
        assert_fails(&ace(&space, &["lock", "delete", &name]), 1, "no lock named");
    }
}

#[test]
fn a_lock_stops_a_certificate_and_whoever_acts_as_the_locked_until_it_expires() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let tls = json!({"clientAuth": "optional", "clientCAFile": ca.file});
    let proxy = Proxy::start(&space, json!({"tls": tls, "authentication": {"clientCertificates": true}}));
    let pair =
        ca.issue_with("Eve Cert", |params| params.distinguished_name.push(DnType::OrganizationName, "temps"));
    let holder = Endpoint::http2(proxy.port, ca.client_config(Some(&pair)));
    let administrator = space.administrator().token;
    space.cluster.grant("Eve Cert", json!("cluster-admin"));
    let mut acting = proxy.raw();
    let head = acting.exchange(
        &format!("GET {}", space.watch()),
        &[&bearer(&administrator), "Impersonate-User: Eve Cert", "Connection: close"],
    );
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");

    let created =
        ace(&space, &["lock", "create", "--user", "Eve Cert", "--for", "1h", "--reason", "private"]);
    assert!(created.code == Some(1) && created.stderr.contains("pass --exact"), "{created:?}");
    assert!(acting.into_stream().await_end().contains("cannot act as"));
    holder.whoami("").assert_refusal(403, "is locked out until 20");
    let refused = proxy.whoami_with(&administrator, &[("Impersonate-User", "Eve Cert")]);
    refused.assert_refusal(403, "is locked out");
    assert!(!refused.text.contains("private"));

    let path =
        format!("/apis/ace-proxy.internal/v1/namespaces/{}/acelocks/{}", space.name, created.stdout.trim());
    space.cluster.patch(&path, json!({"spec": {"expiresAt": stamp(2)}}));
    eventually_eq("the lock has run out", || holder.whoami("").status, 201);
    assert!(ace(&space, &["lock", "list"]).ok().contains("expired"));
    let two_targets = json!({"spec": {"group": "temps"}});
    assert_eq!(space.cluster.api.send("PATCH", &path, Cluster::ADMIN, &two_targets).status, 422);
}

#[test]
fn without_the_permission_to_read_locks_the_proxy_fails_closed_unless_they_are_not_required() {
    let space = Space::new();
    let login = space.login();
    let older_rights =
        ["", "cluster.cattle.io", "authentication.k8s.io", "authorization.k8s.io", "apiextensions.k8s.io"];
    let (user, kubeconfig) = account(&space, everything_in(&older_rights));
    lock(&space, &["--user", &login.user]);
    let mut proxy =
        Proxy::start(&space, json!({"upstream": {"kubeconfig": kubeconfig}, "locks": {"required": false}}));
    assert_eq!(proxy.whoami(&login.token).status, 201);
    proxy.process.await_log("acelocks");
    proxy.await_metric("locks_forbidden", 1.0);
    let report = doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]);
    report.assert_has("fail", "cluster.locks", "cannot be read").assert_has(
        "fail",
        "cluster.rights",
        "acelocks",
    );

    proxy.configure(json!({"locks": {"required": null}}));
    proxy.whoami(&login.token).assert_refusal(503, "the lock cache is not loaded");
    assert!(proxy.readiness().contains("acelocks"));
    proxy.await_metric("upstream_rights_missing", 2.0);

    space.cluster.grant(&user, everything_in(&["ace-proxy.internal"]));
    proxy.await_status(&login.token, 403);
    proxy.await_metric("locks_forbidden", 0.0);
}

#[test]
fn no_crd_means_no_locks_and_the_first_lock_installs_it() {
    let cluster = Cluster::start(&[]);
    cluster.define_ace();
    let space = cluster.space();
    let login = space.login();
    let (_, kubeconfig) = account(
        &space,
        everything_in(&["", "cluster.cattle.io", "authentication.k8s.io", "ace-proxy.internal"]),
    );
    let proxy = Proxy::start(&space, json!({"upstream": {"kubeconfig": kubeconfig}}));
    assert_eq!(proxy.whoami(&login.token).status, 201);
    assert_eq!(ace(&space, &["lock", "list", "-o", "json"]).ok().trim(), "[]");
    lock(&space, &["--user", &login.user]);
    proxy.await_status(&login.token, 403);
    assert_fails(&ace(&space, &["lock", "create", "--user", "a", "-n", "absent"]), 1, "does not exist");
}

#[test]
fn the_charts_responder_can_lock_by_login_name_and_cannot_mint() {
    let space = Space::new();
    helm_install(&space, "ace-proxy", json!({})).ok();
    let proxy = Proxy::start(&space, json!({}));
    let login = space.login_with(json!({"extraByProvider": {"local": {"username": ["ann"]}}}), json!({}));
    let roles =
        space.cluster.get(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles", space.name));
    let is_responder = |role: &&Value| role["metadata"]["name"].as_str().unwrap().ends_with(":responder");
    let (_, kubeconfig) = account(
        &space,
        roles["items"].as_array().unwrap().iter().find(is_responder).unwrap()["rules"].clone(),
    );
    let as_responder = |args: &[&str]| run(space.ace_proxy().env("KUBECONFIG", &kubeconfig).args(args), "");
    let name = as_responder(&["lock", "create", "--user", "ann"]).ok();
    proxy.await_status(&login.token, 403);
    assert!(as_responder(&["lock", "list"]).ok().contains("ann"));
    as_responder(&["lock", "check", "--user", "ann"]).ok();
    assert_fails(
        &as_responder(&["lock", "check", "--user", "ann", "--without-locks"]),
        1,
        "may still get in",
    );
    as_responder(&["lock", "delete", name.trim()]).ok();
    assert_fails(&as_responder(&["token", "create", "--user", "u-new"]), 1, "forbidden");
}

#[test]
fn each_new_lock_ends_a_watch_without_waiting_for_the_sweep() {
    let space = Space::new();
    let logins = [(); ROUNDS].map(|()| space.administrator());
    let proxy = Proxy::start(&space, json!({}));
    let watches = logins.each_ref().map(|login| proxy.open(&space.watch(), &login.token));
    let began = Instant::now();
    for (login, watch) in logins.iter().zip(watches) {
        lock(&space, &["--user", &login.user]);
        assert!(watch.await_end().contains("is locked out"));
        assert!(began.elapsed() < *TIMEOUT, "timed out: is it left to the sweep?");
    }
}

#[test]
fn a_passed_through_token_is_reviewed_once_and_is_then_locked_and_audited_by_name() {
    let space = Space::new();
    let log = Log::new(&space);
    let front = StandIn::start(&space.cluster, |_| Answer::Real);
    let mut settings = json!({"authentication": {"passthrough": true}, "audit": {"path": log.0}});
    merge(&mut settings, front.as_upstream(&space.cluster));
    let proxy = Proxy::start(&space, settings);
    let (account, token) = space.service_account();
    space.cluster.grant(&account, json!("cluster-admin"));
    let replies = [(); 3].map(|()| proxy.get("/version", &token));
    assert_eq!(front.seen(WHOAMI).len(), 1);
    assert_eq!(log.of(&replies[2])["user"]["username"], account);

    let victim = space.login().user;
    lock(&space, &["--user", &victim]);
    let acting_as = |user: &str| proxy.whoami_with(&token, &[("Impersonate-User", user)]);
    eventually_eq("the lock has arrived", || acting_as(&victim).status, 403);
    acting_as(&victim).assert_refusal(403, "cannot act as");
    assert_eq!(log.of(&acting_as("other"))["impersonatedUser"]["username"], "other");

    for target in [["--user", &account], ["--group", &format!("system:serviceaccounts:{}", space.name)]] {
        proxy.await_status(&token, 201);
        let watch = proxy.open(&space.watch(), &token);
        let name = lock(&space, &target);
        assert!(watch.await_end().contains("is locked out"));
        proxy.whoami(&token).assert_refusal(403, "is locked out");
        ace(&space, &["lock", "delete", &name]).ok();
    }
}

#[test]
fn a_passed_through_token_whose_holder_cannot_be_learnt_is_refused() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
        WHOAMI => Answer::Text(403, String::new()),
        _ => Answer::Real,
    });
    let mut settings = json!({"authentication": {"passthrough": true}});
    merge(&mut settings, front.as_upstream(&space.cluster));
    let proxy = Proxy::start(&space, settings);
    proxy.get("/version", &space.service_account().1).assert_refusal(503, "cannot learn whose token");
}

also_as_front_proxy!(
    a_lock_on_a_user_a_group_or_a_token_stops_them_on_every_replica_until_it_is_deleted,
    a_lock_stops_a_certificate_and_whoever_acts_as_the_locked_until_it_expires,
);
