//! When `sync`, or one of the clusters, is away.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;

use super::{
    downstream::Downstream,
    rancher::{Rancher, pair, principals},
    running::Sync,
};
use crate::support::{
    Answer, Balanced, Cluster, Proxy, Space, StandIn, eventually, eventually_eq, is_watch, replace_file,
    unique,
};

const MANAGEMENT: &str = "management.cattle.io";

/// Gives `sync` a new account in the management cluster, with no rights. Returns its name.
fn new_account(rancher: &mut Rancher) -> String {
    let (account, token) = rancher.cluster.space().service_account();
    rancher.kubeconfig = rancher.cluster.kubeconfig(rancher.cluster.port, json!({"token": token}));
    account
}

#[test]
fn it_catches_up_on_what_happened_while_it_was_down() {
    let (rancher, space) = pair();
    let [deleted, disabled, rekeyed, lost] = [(); 4].map(|()| rancher.login());
    let mut sync = Sync::start(&rancher, &space);
    let before = space.versions();
    sync.process.signal(Signal::TERM);
    assert_eq!((sync.process.await_exit(), space.versions()), (Some(0), before));

    rancher.delete("tokens", &deleted.name);
    rancher.patch("tokens", &disabled.name, json!({"enabled": false}));
    rancher.patch("tokens", &rekeyed.name, json!({"token": "rekeyed"}));
    rancher.patch("userattributes", &rekeyed.user, json!({"GroupPrincipals": principals(&["new"])}));
    space.cluster.delete(&space.secret_path(&lost.name));
    let new = rancher.login();
    let _sync = Sync::start(&rancher, &space);
    space.await_removal(&deleted.name);
    eventually("its user is removed", || !space.cluster.exists(&space.user_path(&deleted.user)));
    assert_eq!(space.cluster.get(&space.token_path(&disabled.name))["enabled"], false);
    assert_eq!(space.cluster.get(&space.user_path(&rekeyed.user))["groups"], json!(["new"]));
    assert!(space.takes(&rekeyed.name, "rekeyed"));
    assert!(space.takes(&lost.name, &lost.secret) && space.takes(&new.name, &new.secret));
}

#[test]
fn with_the_management_cluster_down_downstream_keeps_working_even_across_a_restart() {
    let rancher = Rancher::start();
    let space = Space::new();
    let login = rancher.login();
    let first = Sync::start(&rancher, &space);
    let proxy = Proxy::start(&space, json!({}));
    let before = space.versions();
    rancher.cluster.stop_apiserver();
    let second = Sync::spawn(&mut Sync::command(&rancher, &space), &space);
    let age = |sync: &Sync| sync.metric(r#"cache_age_seconds{side="management"}"#).unwrap();
    let failed_reads =
        |sync: &Sync| sync.metric(r#"errors_total{side="management",operation="read"}"#).unwrap();
    for sync in [&first, &second] {
        sync.await_problem("cannot read tokens in the management cluster");
    }
    let noticed = Instant::now();
    for sync in [&first, &second] {
        // Enough for each of its watches to fail again, and for a mistake to reach downstream.
        let wanted = failed_reads(sync) + 12.0;
        eventually("it keeps trying", || failed_reads(sync) >= wanted);
        assert_eq!(sync.admin.get("/healthz", "").status, 200);
        let outage = noticed.elapsed().as_secs_f64();
        assert!(age(sync) >= outage, "the cache's age must cover the outage of {outage} s");
    }
    assert_eq!(Sync::once(&rancher, &space, &["--once"]).code, Some(1));
    assert_eq!(space.versions(), before);
    assert_eq!(proxy.whoami(&login.token).status, 201);

    let outage_ended = Instant::now();
    rancher.cluster.restart_apiserver(&[]);
    for sync in [&first, &second] {
        sync.await_rest();
        eventually("the cache's age starts again", || age(sync) < outage_ended.elapsed().as_secs_f64());
    }
    assert_eq!(first.writes("downstream", "delete") + second.writes("downstream", "delete"), 0.0);
    rancher.delete("tokens", &login.name);
    space.await_removal(&login.name);
}

#[test]
fn nothing_is_deleted_while_any_list_fails() {
    let (mut rancher, space) = pair();
    let login = rancher.login();
    rancher.ext_token(&login.user, json!({}));
    Sync::once(&rancher, &space, &["--once"]).ok();
    let before = space.versions();
    for denied in ["clusters", "tokens", "users", "userattributes", "secrets"] {
        let mut allowed = vec!["clusters", "tokens", "users", "userattributes", "secrets", "settings"];
        allowed.retain(|resource| *resource != denied);
        let account = new_account(&mut rancher);
        rancher
            .cluster
            .grant(&account, json!([{"apiGroups": ["", MANAGEMENT], "resources": allowed, "verbs": ["*"]}]));
        let sync = Sync::spawn(&mut Sync::command(&rancher, &space), &space);
        let problem = format!("cannot read {denied} in the management cluster");
        sync.await_problem(&problem);
        let once = Sync::once(&rancher, &space, &["--once"]);
        assert!(
            once.code == Some(1) && once.stderr.contains(&problem) && once.stderr.contains("403"),
            "{once:?}"
        );
        sync.await_metric("lag_seconds", 0);
        assert_eq!(space.versions(), before, "without {denied}");
    }
}

/// A management cluster with nothing in it, whose list of tokens goes wrong after its first page.
fn faulty_management(second_page: Answer) -> StandIn {
    StandIn::plain(move |head| {
        if is_watch(head) {
            page("")
        } else if head.uri.to_string().contains("continue=") {
            second_page.clone()
        } else if head.uri.path().ends_with("/tokens") {
            page(r#"{"metadata":{"continue":"more"},"items":[]}"#)
        } else {
            page(r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#)
        }
    })
}

fn page(body: &str) -> Answer {
    Answer::Text(200, body.into())
}

#[test]
fn nothing_is_deleted_on_a_partial_list() {
    let (mut rancher, space) = pair();
    rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    let before = space.versions();
    let mut once = |second_page, flag| {
        let server = faulty_management(second_page);
        let kubeconfig = json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server.url}}],
        });
        rancher.kubeconfig = space.cluster.folder().join(unique("kubeconfig"));
        replace_file(&rancher.kubeconfig, kubeconfig.to_string());
        Sync::once(&rancher, &space, &["--always", flag])
    };
    let whole = once(page(r#"{"metadata":{},"items":[]}"#), "--dry-run").ok();
    assert!(whole.contains("would delete ClusterAuthToken"), "a whole list would empty the mirror: {whole}");
    for second_page in [Answer::Text(500, String::new()), page(r#"{"metadata":{},"items":["#), page("{}")] {
        let failed = once(second_page, "--once");
        assert!(failed.code == Some(1) && failed.stderr.contains("cannot read tokens"), "{failed:?}");
    }
    assert_eq!(space.versions(), before);
}

#[test]
fn a_kubeconfig_for_a_cluster_that_is_not_rancher_deletes_nothing() {
    let (mut rancher, space) = pair();
    rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    let before = space.versions();
    let other = Cluster::start(&[]);
    rancher.kubeconfig = other.admin_kubeconfig.clone();
    for flags in [&["--once"][..], &["--once", "--always"]] {
        let once = Sync::once(&rancher, &space, flags);
        assert!(once.code == Some(1) && once.stderr.contains("404"), "{once:?}");
    }
    assert_eq!(space.versions(), before);
}

#[test]
fn a_copy_that_is_behind_neither_revives_a_revoked_token_nor_deletes_a_new_one() {
    let mut rancher = Rancher::start();
    let space = Space::new();
    let account = new_account(&mut rancher);
    let rights = |verbs| json!([{"apiGroups": ["", MANAGEMENT], "resources": ["*"], "verbs": verbs}]);
    rancher.cluster.grant(&account, rights(json!(["get"])));
    let watching = rancher.cluster.grant(&account, rights(json!(["list", "watch"])));
    let revoked = rancher.login();
    let kept = rancher.login();
    let behind = Sync::start(&rancher, &space);
    rancher.cluster.delete(&watching);
    rancher.cluster.restart_apiserver(&[]);
    behind.await_problem("forbidden");

    rancher.kubeconfig = rancher.cluster.admin_kubeconfig.clone();
    rancher.delete("tokens", &revoked.name);
    let new = rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    // This repair comes after all of the above in its queue.
    space.cluster.delete(&space.token_path(&kept.name));
    space.await_token(&kept.name);
    assert!(!space.has_token(&revoked.name) && space.has_token(&new.name));
    assert!(!space.cluster.exists(&space.user_path(&revoked.user)));
    assert_eq!(behind.writes("downstream", "delete"), 0.0);
}

#[test]
fn a_revocation_that_cannot_be_delivered_shows_as_lag_and_arrives_when_downstream_is_back() {
    let rancher = Rancher::shared();
    let space = Cluster::start(&[]).space();
    let login = rancher.login();
    let sync = Sync::start(&rancher, &space);
    space.cluster.stop_apiserver();
    rancher.delete("tokens", &login.name);
    sync.await_problem("in the downstream cluster");
    eventually("a write fails", || {
        sync.metric(r#"errors_total{side="downstream",operation="write"}"#) > Some(0.0)
    });
    assert!(sync.metric("lag_seconds") > Some(0.0));
    space.cluster.restart_apiserver(&[]);
    sync.await_metric("tokens_mirrored", 0);
    space.await_removal(&login.name);
    sync.await_rest();
}

#[test]
fn a_write_that_keeps_failing_holds_up_neither_other_tokens_nor_disabling() {
    let (rancher, space) = pair();
    let stuck = rancher.login();
    let sync = Sync::start(&rancher, &space);
    space.cluster.patch(&space.secret_path(&stuck.name), json!({"immutable": true}));
    rancher.patch("tokens", &stuck.name, json!({"token": "rekeyed"}));
    sync.process.await_log(&format!("cannot update Secret {}", stuck.name));
    space.await_token(&rancher.login().name);
    rancher.patch("tokens", &stuck.name, json!({"enabled": false}));
    eventually_eq(
        "it is disabled",
        || space.cluster.get(&space.token_path(&stuck.name))["enabled"].take(),
        false,
    );
}

#[test]
fn after_a_restore_of_ranchers_etcd_lost_and_revoked_tokens_are_removed() {
    let mut rancher = Rancher::start();
    let space = Space::new();
    let mut apiservers = Balanced::start(&rancher.cluster, 1);
    rancher.kubeconfig = apiservers.kubeconfig();
    let [kept, revoked] = [(); 2].map(|()| rancher.login());
    let backup = rancher.cluster.etcd.back_up();
    let lost = rancher.login();
    rancher.cluster.write_past(rancher.cluster.write_past(0) + 200);
    let _sync = Sync::start(&rancher, &space);
    space.await_token(&lost.name);
    apiservers.restore(&backup, || rancher.delete("tokens", &revoked.name));
    space.await_removal(&revoked.name);
    space.await_removal(&lost.name);
    assert!(space.takes(&kept.name, &kept.secret));
}
