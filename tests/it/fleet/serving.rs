//! Finding the clusters, and mirroring into each.

use serde_json::json;

use super::tunnel::{Agent, Fleet};
use crate::{
    support::{invoke::assert_fails, *},
    sync::{
        downstream::Downstream,
        pod::{account, container, install},
        running::Sync,
    },
};

#[test]
fn under_the_charts_permissions_two_replicas_serve_a_cluster_that_is_imported_while_they_run() {
    let fleet = Fleet::start();
    let first = fleet.import_shared();
    let early = first.login();
    let home = install(first.cluster.space(), json!({"all": true, "tokenNamespace": fleet.space.name}));
    let start = || Sync::spawn(&mut container(&home, &[]), &fleet.space);
    let replicas = [start(), start()];
    fleet.space.await_token(&early.name);

    let space = Cluster::start(&[]).space_named(&fleet.space.name);
    let second = fleet.import(Agent::at(&space.cluster));
    let late = second.token(&early.user, json!({}));
    let ext = second.ext_token(&early.user, json!({}));
    second.project_member(&early.user);
    for replica in &replicas {
        replica.await_of(&second, "tokens_mirrored", 2);
        replica.await_of(&second, "directory_people", 1);
        replica.await_of(&first, "directory_people", 0);
        replica.await_of(&second, "cluster_ready", 1);
        replica.await_of(&second, "lag_seconds", 0);
    }
    let proxy = Proxy::start(&space, json!({}));
    proxy.await_status(&late.token, 201);
    eventually("its use reaches Rancher", || second.get("tokens", &late.name)["lastUsedAt"].is_string());
    assert!(
        !space.has_token(&early.name)
            && !fleet.space.has_token(&late.name)
            && !fleet.space.has_token(&ext.name)
    );

    let restarted = start();
    for (cluster, tokens) in [(&first, 1), (&second, 2)] {
        restarted.await_of(cluster, "tokens_mirrored", tokens);
        restarted.await_of(cluster, "lag_seconds", 0);
        assert_eq!(restarted.writes_to(cluster), 0.0);
    }
    drop(restarted);

    second.delete("tokens", &late.name);
    proxy.await_status(&late.token, 401);
    second.switch(false);
    eventually_eq("all is removed", || space.versions(), [""; 0]);
    second.switch(true);
    proxy.await_status(&ext.token, 201);
    assert!(fleet.space.has_token(&early.name));
    assert!(replicas.iter().all(|replica| !replica.process.log().contains("forbidden")));
    for path in ["/api/v1/namespaces/fleet-default/secrets", "/api/v1/namespaces/default/secrets/any"] {
        assert_eq!(home.cluster.api.get(path, &account(&home).0).status, 403, "{path}");
    }
}

#[test]
fn clusters_that_hang_are_away_or_refuse_hold_up_no_other_and_are_named() {
    let fleet = Fleet::start();
    let troubled = [Agent::Hanging, Agent::Away, Agent::Away].map(|agent| fleet.import(agent));
    fleet.write_kubeconfig(&troubled[2], "https://unused", json!({"token": "u-gone:refused"}));
    let waiting = troubled.each_ref().map(|cluster| cluster.login());
    let healthy = fleet.import_shared();
    let login = healthy.login();
    let sync = fleet.sync(&[]);
    fleet.space.await_token(&login.name);
    healthy.delete("tokens", &login.name);
    fleet.space.await_removal(&login.name);
    assert_eq!(sync.readiness(), "ok\n");
    sync.await_of(&healthy, "cluster_ready", 1);
    for cluster in &troubled {
        sync.await_of(cluster, "cluster_ready", 0);
    }
    sync.await_metric(r#"clusters{state="served"}"#, 4);
    for (cluster, cause) in
        [(1, "cluster agent disconnected (HTTP 500)"), (2, "Rancher refuses the API key or token")]
    {
        let is_named = |line: &str| {
            line.contains("WARN") && line.contains(&troubled[cluster].id) && line.contains(cause)
        };
        eventually("the log names the cluster", || sync.process.log().lines().any(is_named));
    }
    assert!(!sync.process.log().contains("upgrade the chart"));
    // Of the failures, only a few were requests: the rest were held back until the next trial.
    for cluster in &troubled[1..] {
        let failures =
            format!(r#"errors_total{{cluster="{}",side="downstream",operation="read"}}"#, cluster.id);
        eventually("the watch has failed often", || sync.metric(&failures) >= Some(10.0));
        assert!(2.0 * fleet.server.seen(&cluster.id).len() as f64 <= sync.metric(&failures).unwrap());
    }

    let space = Cluster::start(&[]).space_named(&fleet.space.name);
    fleet.connect(&troubled[1], Agent::at(&space.cluster));
    space.await_token(&waiting[1].name);
    sync.await_of(&troubled[1], "cluster_ready", 1);
}

#[test]
fn rancher_is_watched_once_however_many_clusters_there_are() {
    let mut fleet = Fleet::start();
    let management = fleet.rancher.cluster.clone();
    let front = StandIn::start(&management, |_| Answer::Real);
    fleet.rancher.kubeconfig = management.kubeconfig(front.port, json!({"token": Cluster::ADMIN}));
    let _others = [(); 5].map(|()| fleet.import(Agent::Away));
    let cluster = fleet.import_shared();
    let logins: Vec<_> = (0..40).map(|_| cluster.login()).collect();
    let sync = fleet.sync(&[]);
    sync.await_of(&cluster, "tokens_mirrored", logins.len() as u32);
    let is_list = |seen: &&Seen| seen.parameters().get("limit").is_some_and(|limit| limit != "1");
    let is_of_objects =
        |seen: &&Seen| !format!("{:?}", seen.headers.get("accept")).contains("PartialObjectMetadata");
    for plural in ["tokens", "users", "projectroletemplatebindings"] {
        assert_eq!(
            front.seen(&format!("/v3/{plural}?")).iter().filter(is_list).filter(is_of_objects).count(),
            1,
            "{plural}"
        );
    }
}

#[test]
fn one_pass_covers_every_cluster_and_fails_for_one_that_cannot_be_reached() {
    let fleet = Fleet::start();
    let cluster = fleet.import_shared();
    let login = cluster.login();
    let pass = |flags: &[&str]| run(&mut fleet.command("sync", flags), "");
    let planned = pass(&["--dry-run"]).ok();
    assert!(
        planned.contains(&format!("{}: would create ClusterAuthToken {}", cluster.id, login.name)),
        "{planned}"
    );
    assert!(fleet.space.versions().is_empty());

    let away = fleet.import(Agent::Away);
    let done = pass(&["--once"]);
    assert!(done.code == Some(1) && done.stdout.contains(&format!("{}: failed: ", away.id)), "{done:?}");
    assert!(fleet.space.has_token(&login.name));
    away.switch(false);
    assert!(pass(&["--once"]).ok().ends_with("writes: 0 made\n"));

    cluster.switch(false);
    assert!(pass(&["--dry-run"]).ok().contains(&format!("would delete ClusterAuthToken {}", login.name)));
    pass(&["--once"]).ok();
    assert!(fleet.space.versions().is_empty());
    assert_fails(&pass(&["--selector", "a b"]), 1, "--selector");
}
