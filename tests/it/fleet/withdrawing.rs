//! Clusters that are switched off, leave the selector or are deleted.

use serde_json::json;

use super::tunnel::Fleet;
use crate::{
    support::*,
    sync::{
        downstream::{Downstream, MANAGED_BY},
        mirror::{Mirror, mirrored},
        running::Sync,
    },
};

/// The Secrets by which installations say that they serve the cluster.
fn registrations(space: &Space) -> usize {
    space.versions().iter().filter(|object| object.contains("\"ace-proxy-sync.")).count()
}

#[track_caller]
fn await_registrations(space: &Space, count: usize) {
    eventually_eq("so many installations serve it", || registrations(space), count);
}

#[test]
fn a_marked_cluster_is_served_with_ace_off_and_cleaned_up_after_a_restart_or_its_deletion() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    cluster.switch(false);
    let login = cluster.login();
    let sync = fleet.sync(&[]);
    sync.await_metric(r#"clusters{state="off"}"#, 2);
    cluster.label(json!({"ace-proxy/always": "true"}));
    space.await_token(&login.name);
    await_registrations(space, 1);

    drop(sync);
    cluster.label(json!({"ace-proxy/always": null}));
    let sync = fleet.sync(&[]);
    eventually_eq("all is removed", || space.versions(), [""; 0]);

    cluster.patch(
        "clusters",
        &cluster.id,
        json!({"metadata": {"annotations": {"ace-proxy/always": "true"}}}),
    );
    space.await_token(&login.name);
    cluster.cluster.delete(&format!("/api/v1/namespaces/fleet-default/secrets/{}-kubeconfig", cluster.id));
    cluster.delete("clusters", &cluster.id);
    eventually_eq("all is removed", || space.versions(), [""; 0]);
    eventually("it is forgotten", || !sync.admin.get("/metrics", "").text.contains(&cluster.id));
}

#[test]
fn what_rancher_left_in_a_cluster_that_was_switched_off_long_ago_is_removed() {
    let fleet = Fleet::start();
    let cluster = fleet.import_shared();
    let [login] = mirrored(&cluster, &fleet.space);
    let local = fleet.space.create_token(&["--user", "oncall"]);
    cluster.switch(false);
    let _sync = fleet.sync(&[]);
    fleet.space.await_removal(&login.name);
    await_registrations(&fleet.space, 0);
    assert!(fleet.space.has_token(&local));
}

#[test]
fn a_cluster_that_leaves_the_selector_keeps_what_ranchers_mirror_looks_after() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    cluster.label(json!({"env": "prod"}));
    let [ranchers] = mirrored(&cluster, space);
    let sync = fleet.sync(&["--selector", "env=prod"]);
    let shared = cluster.login();
    space.await_token(&shared.name);
    let mirror = Mirror::start(&cluster, space);
    eventually("Rancher's mirror holds it too", || {
        cluster.get("tokens", &shared.name)["metadata"]["finalizers"].is_array()
    });
    drop(mirror);
    let only_ours = cluster.login();
    space.await_token(&only_ours.name);
    sync.await_of(&cluster, "tokens_mirrored", 3);

    cluster.label(json!({"env": "test"}));
    await_registrations(space, 0);
    assert!(!space.has_token(&only_ours.name) && !space.cluster.exists(&space.user_path(&only_ours.user)));
    let proxy = Proxy::start(space, json!({}));
    for login in [ranchers, shared] {
        assert_eq!(proxy.whoami(&login.token).status, 201);
        for path in
            [space.token_path(&login.name), space.secret_path(&login.name), space.user_path(&login.user)]
        {
            assert!(space.cluster.get(&path)["metadata"]["labels"][MANAGED_BY].is_null(), "{path}");
        }
    }
}

#[test]
fn what_a_single_sync_serves_is_never_removed() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    cluster.switch(false);
    let login = cluster.login();
    Sync::once(&cluster, space, &["--once", "--always"]).ok();
    let before = space.versions();
    let sync = fleet.sync(&[]);
    sync.process.await_log("another sync is registered");
    assert_eq!(space.versions(), before);

    // The single sync is not running, and the fleet serves the cluster for a while.
    cluster.switch(true);
    await_registrations(space, 2);
    cluster.switch(false);
    await_registrations(space, 1);
    assert!(space.has_token(&login.name) && space.versions() == before);
}

#[test]
fn a_single_sync_keeps_the_tokens_of_one_that_runs_with_always() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    cluster.switch(false);
    let login = cluster.login();
    Sync::once(&cluster, space, &["--once", "--always", "--installation", "hosted"]).ok();
    let before = space.versions();
    Sync::once(&cluster, space, &["--once"]).ok();
    let other = Sync::start(&cluster, space);
    other.process.await_log("another sync is registered");
    assert!(space.has_token(&login.name) && space.versions() == before);
}

#[test]
fn what_a_second_selector_serves_stays_even_while_that_is_down() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    cluster.label(json!({"a": "yes", "b": "yes"}));
    let login = cluster.login();
    let [first, second] = ["a=yes", "b=yes"].map(|selector| fleet.sync(&["--selector", selector]));
    await_registrations(space, 2);
    space.await_token(&login.name);
    let stored = space.cluster.get(&space.token_path(&login.name));
    drop(second);
    cluster.label(json!({"a": null}));
    await_registrations(space, 1);
    first.process.await_log("another sync is registered");

    // It moves from one to the other in one step.
    let second = fleet.sync(&["--selector", "b=yes"]);
    space.await_token(&cluster.login().name);
    cluster.label(json!({"a": "yes", "b": null}));
    first.await_of(&cluster, "tokens_mirrored", 2);
    eventually("the second has withdrawn", || second.process.log().contains("another sync is registered"));
    await_registrations(space, 1);
    assert_eq!(space.cluster.get(&space.token_path(&login.name)), stored);
}
