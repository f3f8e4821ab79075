//! What one cluster's own objects can cost the others.

use serde_json::json;

use super::tunnel::{Agent, Fleet};
use crate::{support::*, sync::downstream::Downstream};

#[test]
fn huge_objects_are_not_kept_and_a_cluster_with_too_many_fails_alone_until_they_are_deleted() {
    let fleet = Fleet::start();
    let healthy = fleet.import_shared();
    let space = Cluster::start(&[]).space_named(&fleet.space.name);
    let crowded = fleet.import(Agent::at(&space.cluster));
    let [first, second, elsewhere] = [&crowded, &crowded, &healthy].map(|cluster| cluster.login());
    let sync = fleet.sync(&[]);
    space.await_token(&second.name);
    fleet.space.await_token(&elsewhere.name);

    let before = sync.process.peak_kib();
    for number in 0..16 {
        space.add_user(&format!("huge-{number}"), json!({"groups": vec!["g"; 200_000]}));
    }
    crowded.delete("tokens", &first.name);
    eventually("the first user is removed", || !space.cluster.exists(&space.user_path(&first.user)));
    sync.await_of(&crowded, "cluster_ready", 1);
    assert!(sync.process.peak_kib() - before < 25 << 10);

    // Rancher's label has these decoded in full, and anybody can write that label.
    let groups: Vec<_> = (0..400).map(|number| format!("{number:01000}")).collect();
    let names: Vec<_> = (0..25).map(|number| format!("many-{number}")).collect();
    for name in &names {
        let metadata = json!({"name": name, "labels": {"cattle.io/creator": "norman"}});
        space.add_user(name, json!({"metadata": metadata, "groups": groups}));
    }
    sync.await_of(&crowded, "cluster_ready", 0);
    let names_the_cause = |line: &str| line.contains(&crowded.id) && line.contains("more than the 16 MiB");
    assert!(sync.process.log().lines().any(names_the_cause));
    healthy.delete("tokens", &elsewhere.name);
    fleet.space.await_removal(&elsewhere.name);
    crowded.delete("tokens", &second.name);
    space.await_removal(&second.name);
    assert_eq!(sync.readiness(), "ok\n");

    for name in &names {
        space.cluster.delete(&space.user_path(name));
    }
    sync.await_of(&crowded, "cluster_ready", 1);
}
