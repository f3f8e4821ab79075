//! Each way in which a watch can look healthy and miss a change.

use serde_json::json;

use crate::support::*;

#[test]
fn a_watch_leaves_an_apiserver_that_has_lost_etcd_for_one_that_has_not() {
    let space = Cluster::start(&[]).space();
    let apiservers = Balanced::start(&space.cluster, 1);
    space.cluster.define_ace();
    let [kept, revoked] = [(); 2].map(|()| space.login());
    let proxy = Proxy::start(&space, apiservers.as_upstream());
    apiservers.members[0].lose_etcd();
    // The sick one stays among the choices.
    apiservers.balancer.lead_to(&[apiservers.members[0].port, space.cluster.port]);
    space.cluster.delete(&space.token_path(&revoked.name));
    proxy.await_metric(r#"cache_objects{resource="clusterauthtokens"}"#, 1.0);
    proxy.await_status(&revoked.token, 401);
    assert_eq!(proxy.whoami(&kept.token).status, 201);
}

#[test]
fn a_restore_is_noticed_whether_or_not_the_revision_has_caught_up() {
    let cluster = Cluster::start_with_etcd(&[report_progress()], &[]);
    cluster.define_ace();
    let space = cluster.space();
    let mut apiservers = Balanced::start(&cluster, 1);
    let mut settings = apiservers.as_upstream();
    // Watches of 15 s outlast the restore, and so end cleanly.
    settings["limits"] = json!({"maxCacheAge": "1h"});
    for catches_up in [false, true] {
        let disabled = space.login();
        let backup = cluster.etcd.back_up();
        let lost = space.login();
        let highest = cluster.write_past(cluster.write_past(0) + 200);
        let proxy = Proxy::start(&space, settings.clone());
        assert_eq!([&disabled, &lost].map(|login| proxy.whoami(&login.token).status), [201; 2]);
        apiservers.restore(&backup, || {
            cluster.patch(&space.token_path(&disabled.name), json!({"enabled": false}));
            if catches_up {
                cluster.write_past(highest + 50);
            }
        });
        proxy.await_status(&disabled.token, 401);
        proxy.await_status(&lost.token, 401);
    }
}

#[test]
fn a_watch_that_ends_cleanly_and_says_nothing_is_contradicted() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| {
        if is_watch(head) { Answer::Text(200, String::new()) } else { Answer::Real }
    });
    let [kept, disabled, deleted, dismissed, rekeyed] = [(); 5].map(|()| space.login());
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    space.cluster.patch(&space.token_path(&disabled.name), json!({"enabled": false}));
    space.cluster.delete(&space.token_path(&deleted.name));
    space.cluster.patch(&space.user_path(&dismissed.user), json!({"enabled": false}));
    let other_hash = json!({"stringData": {"hash": sha3_hash("other")}});
    space.cluster.patch(&space.core(&format!("secrets/{}", rekeyed.name)), other_hash);
    for login in [disabled, deleted, dismissed, rekeyed] {
        proxy.await_status(&login.token, 401);
    }
    proxy.process.await_log("the watch has missed a change");
    assert_eq!(proxy.whoami(&kept.token).status, 201);
}
