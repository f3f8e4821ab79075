//! `sync` with the id of another cluster.

use serde_json::json;

use super::{
    downstream::Downstream,
    mirror::{VERSIONS, mirrored},
    rancher::{Rancher, pair},
    running::Sync,
};
use crate::support::{Space, run};

/// Runs the `kubectl` command that `message` advises.
fn follow_advice(space: &Space, message: &str) {
    let advice = message.split_once("`kubectl ").unwrap().1.split_once('`').unwrap().0;
    run(space.cluster.kubectl(&space.cluster.admin_kubeconfig).args(advice.split(' ')), "").ok();
}

#[test]
fn a_cluster_that_was_mirrored_for_another_id_is_refused_until_it_is_moved_on_purpose() {
    let (right, space) = pair();
    let wrong = right.neighbour();
    let [old, new] = [&right, &wrong].map(Rancher::login);
    Sync::once(&right, &space, &["--once"]).ok();
    let before = space.versions();
    for flags in [&["--once"][..], &["--dry-run"], &["--once", "--always"]] {
        let refused = Sync::once(&wrong, &space, flags);
        assert!(refused.code == Some(1) && refused.stderr.contains(&right.id), "{refused:?}");
    }
    Sync::doctor(&wrong, &space, &[]).assert_fails_only("management.cluster", &right.id);
    let sync = Sync::spawn(&mut Sync::command(&wrong, &space), &space);
    sync.await_problem("nothing new is mirrored");
    sync.process.await_log(&right.id);
    sync.await_metric("lag_seconds", 0);
    assert_eq!(space.versions(), before);

    follow_advice(&space, &sync.readiness());
    space.await_token(&new.name);
    sync.await_rest();
    assert!(!space.has_token(&old.name));
}

#[test]
fn what_is_already_ours_is_still_revoked_beside_another_clusters_copies() {
    let (rancher, space) = pair();
    let revoked = rancher.login();
    let sync = Sync::start(&rancher, &space);
    space.await_token(&revoked.name);
    let labels =
        json!({"app.kubernetes.io/managed-by": "ace-proxy-sync", "ace-proxy/cluster-id": "c-m-other"});
    space.add_token_object("other", "u-other", json!({"metadata": {"name": "other", "labels": labels}}));
    sync.await_problem("c-m-other");
    let held_back = rancher.login();
    rancher.delete("tokens", &revoked.name);
    space.await_removal(&revoked.name);
    assert!(!space.has_token(&held_back.name));
}

#[test]
fn a_cluster_that_ranchers_mirror_wrote_for_another_id_is_refused() {
    let (right, space) = Rancher::release(VERSIONS[1]);
    let wrong = right.neighbour();
    let [old] = mirrored(&right, &space);
    let new = wrong.login();
    let before = space.versions();
    let refused = Sync::once(&wrong, &space, &["--once"]);
    assert!(refused.code == Some(1) && refused.stderr.contains(&right.id), "{refused:?}");
    let sync = Sync::spawn(&mut Sync::command(&wrong, &space), &space);
    sync.await_problem(&old.name);
    sync.await_metric("lag_seconds", 0);
    assert_eq!(space.versions(), before);

    follow_advice(&space, &refused.stderr);
    space.await_token(&new.name);
}
