//! The ACE switch.

use serde_json::json;

use super::{
    downstream::{DEBOUNCE, Downstream},
    rancher::{Rancher, pair},
    running::Sync,
};
use crate::support::{CRDS, Cluster, Proxy, eventually, eventually_eq, run, sha3_hash};

/// The whole way from Rancher's switch to kubectl, with two apiservers.
#[test]
fn switching_ace_on_makes_a_kubeconfig_that_was_issued_before_work_with_nothing_restarted() {
    let rancher = Rancher::shared();
    let downstream = Cluster::start(&[]);
    let space = downstream.space_named("cattle-system");
    rancher.switch(false);
    let user = rancher.user(&["github_team://12"]);
    downstream.grant(&user, json!("cluster-admin"));
    let plain = rancher.token(&user, json!({}));
    let logins = [rancher.hashed_token(&user, sha3_hash), rancher.ext_token(&user, json!({})), plain];
    let sync = Sync::start(&rancher, &space);
    assert_eq!(sync.metric("enabled"), Some(0.0));
    assert_eq!(downstream.get(CRDS)["items"], json!([]), "nothing is installed while ACE is off");

    let proxy = Proxy::start(&space, json!({}));
    let kubectl =
        |token: &str| run(proxy.kubectl(token).args(["get", "namespace", "cattle-system", "-o=name"]), "");
    assert!(kubectl(&logins[2].token).stderr.contains("logged in"));

    rancher.switch(true);
    for login in &logins {
        eventually_eq("the token works", || proxy.whoami(&login.token).status, 201);
        assert_eq!(kubectl(&login.token).ok(), "namespace/cattle-system\n");
        assert_eq!(proxy.whoami(&login.token).user()["groups"][0], "github_team://12");
    }
    eventually("the use shows in Rancher", || {
        rancher.get("tokens", &logins[2].name)["lastUsedAt"].is_string()
    });

    rancher.delete("tokens", &logins[2].name);
    eventually_eq("the revoked token is refused", || proxy.whoami(&logins[2].token).status, 401);
    rancher.patch("users", &user, json!({"enabled": false}));
    eventually_eq("the disabled user is refused", || proxy.whoami(&logins[0].token).status, 401);
}

#[test]
fn the_crds_are_installed_when_the_switch_goes_on_and_again_if_they_are_deleted() {
    let rancher = Rancher::shared();
    let space = Cluster::start(&[]).space();
    rancher.switch(false);
    let login = rancher.login();
    let sync = Sync::start(&rancher, &space);
    rancher.switch(true);
    space.await_token(&login.name);

    let crd = format!("{CRDS}/clusterauthtokens.cluster.cattle.io");
    let first = space.cluster.delete(&crd)["metadata"]["uid"].clone();
    eventually("the CRD is back", || {
        space.cluster.get(&crd)["metadata"]["uid"].as_str().is_some_and(|uid| first != uid)
    });
    space.await_token(&login.name);
    sync.await_rest();
}

#[test]
fn switching_off_removes_what_was_mirrored_and_nothing_else_and_on_brings_it_back() {
    let (rancher, space) = pair();
    space.create_token(&["--user", "local"]);
    space.login();
    let others = space.versions();
    let login = rancher.login();
    let sync = Sync::start(&rancher, &space);
    assert!(space.has_token(&login.name) && space.cluster.exists(&space.core(DEBOUNCE)));

    rancher.switch(false);
    eventually_eq("only the others' objects are left", || space.versions(), others);
    sync.await_metric("tokens_mirrored", 0);
    sync.await_rest();

    rancher.switch(true);
    space.await_token(&login.name);
    assert!(space.takes(&login.name, &login.secret));
}

#[test]
fn a_switch_that_went_off_while_sync_was_down_is_obeyed() {
    let (rancher, space) = pair();
    rancher.login();
    drop(Sync::start(&rancher, &space));
    rancher.switch(false);
    let _sync = Sync::start(&rancher, &space);
    eventually("everything is removed", || space.versions().is_empty());
}

#[test]
fn the_last_of_many_quick_flips_decides() {
    let (rancher, space) = pair();
    let logins: Vec<_> = (0..5).map(|_| rancher.login()).collect();
    let _sync = Sync::start(&rancher, &space);
    for flip in 0..10 {
        rancher.switch(flip % 2 == 1);
    }
    for login in &logins {
        space.await_token(&login.name);
    }
    for flip in 0..11 {
        rancher.switch(flip % 2 == 1);
    }
    eventually("everything is removed", || space.versions().is_empty());
}

#[test]
fn always_ignores_the_switch() {
    let (rancher, space) = pair();
    rancher.switch(false);
    let login = rancher.login();
    let sync = Sync::spawn(Sync::command(&rancher, &space).arg("--always"), &space);
    space.await_token(&login.name);
    rancher.delete("clusters", &rancher.id);
    sync.catch_up(&rancher, &space);
    assert!(space.has_token(&login.name));
}

#[test]
fn a_cluster_that_rancher_deletes_loses_its_tokens_and_sync_says_why() {
    let (rancher, space) = pair();
    rancher.login();
    let sync = Sync::start(&rancher, &space);
    rancher.patch("clusters", &rancher.id, json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    rancher.delete("clusters", &rancher.id);
    eventually("everything is removed", || space.versions().is_empty());
    sync.await_problem(&format!("Rancher has no cluster {}", rancher.id));
}

#[test]
fn a_mistyped_cluster_id_deletes_nothing() {
    let (mut rancher, space) = pair();
    rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    let before = space.versions();
    rancher.id.push('x');
    for flags in [&["--once"][..], &["--once", "--always"]] {
        let refused = Sync::once(&rancher, &space, flags);
        assert!(refused.code == Some(1) && refused.stderr.contains("check --cluster-id"), "{refused:?}");
    }
    assert_eq!(space.versions(), before);
}
