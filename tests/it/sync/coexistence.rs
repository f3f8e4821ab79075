//! Beside Rancher's own mirror, a second copy, `token create`, and people with kubectl.

use serde_json::{Value, json};

use super::{
    downstream::{DEBOUNCE, Downstream, MANAGED_BY},
    rancher::{LAST_REFRESH, Rancher, pair, principals},
    running::Sync,
};
use crate::support::{Cluster, Space, eventually, eventually_eq, sha3_hash, stamp};

/// Writes that reached the apiserver for the kinds that `sync` writes, even those that it refused.
fn attempted_writes(cluster: &Cluster) -> u64 {
    let has = |line: &str, label: &str, values: &[&str]| {
        values.iter().any(|value| line.contains(&format!("{label}=\"{value}\"")))
    };
    let metrics = cluster.api.get("/metrics", Cluster::ADMIN).text;
    let writes = metrics.lines().filter(|line| {
        line.starts_with("apiserver_request_total")
            && has(line, "resource", &["clusterauthtokens", "clusteruserattributes", "secrets"])
            && has(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
    });
    writes.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

#[test]
fn each_object_is_written_once_and_then_nothing_at_rest_or_after_a_restart() {
    let rancher = Rancher::shared();
    let space = Cluster::start(&[]).space();
    let user = rancher.user(&["b", "a"]);
    for _ in 0..20 {
        rancher.token(&user, json!({"ttl": 90_000_500}));
        rancher.hashed_token(&user, sha3_hash);
        rancher.ext_token(&user, json!({"ttl": "90000500"}));
    }
    let sync = Sync::start(&rancher, &space);
    // The first two writes are the registration and the user.
    eventually_eq("everything is written", || attempted_writes(&space.cluster), 2 + 60 * 2);

    rancher.patch("users", &user, json!({"displayName": "nothing that is mirrored"}));
    sync.catch_up(&rancher, &space);
    drop(sync);
    Sync::start(&rancher, &space).await_metric("tokens_mirrored", 61);
    assert_eq!(attempted_writes(&space.cluster), 3 + 61 * 2);
}

#[test]
fn what_rancher_wrote_is_only_labelled_and_from_then_on_is_revoked_too() {
    let (rancher, space) = pair();
    let user = rancher.user(&["a"]);
    let extras = json!({"github": {"username": ["ann"], "email": ["a@example.com"]}});
    rancher.patch("userattributes", &user, json!({"ExtraByProvider": extras}));
    space.add_user(&user, json!({"groups": ["a"], "lastRefresh": LAST_REFRESH, "extraByProvider": extras}));
    space.cluster.post(
        &space.core("configmaps"),
        json!({"metadata": {"name": DEBOUNCE.split('/').nth(1)}, "data": {"value": "300"}}),
    );
    let newer = rancher.token(&user, json!({"expiresAt": "2099-01-01T00:00:00Z"}));
    let hash = sha3_hash(&newer.secret);
    space.add_hash_secret(&newer.name, &hash);
    space.add_token_object(&newer.name, &user, json!({"expiresAt": "2099-01-01T02:00:00+02:00"}));
    let older = rancher.token(&user, json!({}));
    space.add_token_object(&older.name, &user, json!({"hash": sha3_hash(&older.secret)}));

    let sync = Sync::start(&rancher, &space);
    eventually_eq("the registration is created", || sync.writes("downstream", "create"), 1.0);
    let writes = ["create", "update", "adopt"].map(|verb| sync.writes("downstream", verb));
    assert_eq!((writes, space.stored_hash(&newer.name)), ([1.0, 0.0, 5.0], hash));
    drop(sync);
    let before = space.versions();
    let _sync = Sync::start(&rancher, &space);
    assert_eq!(space.versions(), before, "a hash with Rancher's salt is left alone after a restart too");

    for login in [newer, older] {
        rancher.delete("tokens", &login.name);
        space.await_removal(&login.name);
    }
}

#[test]
fn a_stored_scrypt_hash_that_verifies_is_left_alone() {
    let vectors: Vec<Value> = serde_json::from_str(include_str!("../../fixtures/hash-vectors.json")).unwrap();
    let vector = vectors
        .iter()
        .find(|v| v["valid"] == true && v["hash"].as_str().unwrap().starts_with("$1:"))
        .unwrap();
    let (rancher, space) = pair();
    let login = rancher.token(&rancher.user(&[]), json!({"token": vector["secret"]}));
    space.add_hash_secret(&login.name, vector["hash"].as_str().unwrap());
    Sync::once(&rancher, &space, &["--once"]).ok();
    assert!(space.has_token(&login.name) && vector["hash"] == space.stored_hash(&login.name));
}

#[test]
fn two_copies_agree_and_come_to_rest() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let issue = || (0..15).map(|_| rancher.token(&user, json!({}))).collect::<Vec<_>>();
    let mut logins = issue();
    let copies = [(); 2].map(|()| Sync::spawn(&mut Sync::command(&rancher, &space), &space));
    for copy in &copies {
        copy.await_rest();
    }
    logins.extend(issue());
    for sync in &copies {
        sync.await_metric("tokens_mirrored", 30);
        sync.await_rest();
        assert_eq!(["update", "adopt", "delete"].map(|verb| sync.writes("downstream", verb)), [0.0; 3]);
    }
    assert!(logins.iter().all(|login| space.takes(&login.name, &login.secret)));
    rancher.switch(false);
    eventually("everything is removed", || space.versions().is_empty());
    for sync in &copies {
        sync.await_rest();
        assert_eq!(sync.metric(r#"errors_total{side="downstream",operation="write"}"#), Some(0.0));
    }
}

#[test]
fn what_is_deleted_or_edited_downstream_is_repaired() {
    let (rancher, space) = pair();
    let login = rancher.token(&rancher.user(&["a"]), json!({"expiresAt": stamp(3600)}));
    let _sync = Sync::start(&rancher, &space);
    let token = space.token_path(&login.name);
    let secret = space.secret_path(&login.name);
    let user = space.user_path(&login.user);
    let debounce = space.core(DEBOUNCE);
    let state = || {
        [&token, &secret, &user, &debounce].map(|path| {
            let mut object = space.cluster.get(path);
            object["metadata"] = object["metadata"]["labels"].take();
            object
        })
    };
    let right = state();
    for (path, edit) in [
        (&token, json!({"enabled": false, "expiresAt": null})),
        (&token, json!({"userName": "admin"})),
        (&token, json!({"hash": sha3_hash("planted")})),
        (&token, json!({"enabled": "yes", "expiresAt": 1, "hash": [], "userName": null})),
        (&token, json!({"metadata": {"labels": null}})),
        (&secret, json!({"stringData": {"hash": sha3_hash("planted")}})),
        (&secret, json!({"data": null})),
        (&user, json!({"groups": ["a", "admins"], "extraByProvider": {"x": {"username": ["y"]}}})),
        (&user, json!({"groups": 1, "enabled": "no", "lastRefresh": [], "extraByProvider": "x"})),
        (&debounce, json!({"data": {"value": "-1"}})),
    ] {
        space.cluster.patch(path, edit.clone());
        eventually_eq(&format!("{edit} is undone"), state, right.clone());
    }
    for path in [&token, &secret, &user, &debounce] {
        space.cluster.delete(path);
        eventually_eq(&format!("{path} is back"), state, right.clone());
    }
}

#[test]
fn a_finalizer_downstream_does_not_keep_a_revoked_token_working() {
    let (rancher, space) = pair();
    let login = rancher.login();
    let sync = Sync::start(&rancher, &space);
    let path = space.token_path(&login.name);
    space.cluster.patch(&path, json!({"metadata": {"finalizers": ["example.com/stuck"]}}));
    rancher.delete("tokens", &login.name);
    eventually_eq("it is disabled", || space.cluster.get(&path)["enabled"].take(), false);
    sync.await_rest();
}

#[test]
fn an_unrelated_secret_or_token_of_the_same_name_is_never_touched() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let secrets = [
        json!({"stringData": {"password": "x"}}),
        json!({"stringData": {"hash": "sha256:abc"}}),
        json!({"stringData": {"hash": sha3_hash("x"), "more": "y"}}),
        json!({"stringData": {"hash": sha3_hash("x")}, "type": "example.com/other"}),
        json!({"stringData": {"hash": sha3_hash("x")}, "metadata": {"labels": {MANAGED_BY: "Helm"}}}),
    ];
    let blocked = secrets.map(|mut secret| {
        let login = rancher.token(&user, json!({}));
        secret["metadata"]["name"] = login.name.clone().into();
        space.cluster.post(&space.core("secrets"), secret);
        login
    });
    let clashing = [space.create_token(&["--user", "local"]), space.login().name];
    for name in &clashing {
        rancher.add("Token", name, json!({"userId": user, "clusterName": rancher.id, "token": "x"}));
    }
    let before = space.versions();
    let sync = Sync::start(&rancher, &space);
    sync.await_skipped("name_taken", 7);
    sync.process.await_log("an unrelated Secret downstream has its name");
    rancher.delete("tokens", &blocked[1].name);
    for name in &clashing {
        rancher.delete("tokens", name);
    }
    sync.await_skipped("name_taken", 4);
    assert_eq!(tokens_and_users(&space), before);

    space.cluster.delete(&space.secret_path(&blocked[0].name));
    space.await_token(&blocked[0].name);
}

fn tokens_and_users(space: &Space) -> Vec<String> {
    space
        .versions()
        .into_iter()
        .filter(|line| !line.contains("ConfigMap") && !line.contains("ace-proxy-sync."))
        .collect()
}

#[test]
fn a_user_that_a_local_token_needs_follows_rancher_and_outlives_the_mirror() {
    let (rancher, space) = pair();
    let login = rancher.login();
    let sync = Sync::start(&rancher, &space);
    let local = space.create_token(&["--user", &login.user]);
    let user = || space.cluster.get(&space.user_path(&login.user));
    rancher.delete("tokens", &login.name);
    space.await_removal(&login.name);
    rancher.patch("userattributes", &login.user, json!({"GroupPrincipals": principals(&["new"])}));
    eventually_eq("the groups follow", || user()["groups"].take(), json!(["new"]));

    rancher.switch(false);
    eventually("the mirror is removed", || !space.cluster.exists(&space.core(DEBOUNCE)));
    sync.await_rest();
    assert!(user()["enabled"] == true && space.has_token(&local));
    space.cluster.delete(&space.token_path(&local));
    eventually("the user goes with that token", || user().is_null());
}

#[test]
fn a_user_from_token_create_is_never_written_and_lends_ranchers_tokens_no_more_than_rancher_grants() {
    let (rancher, space) = pair();
    let made = rancher.user(&["ops", "dev"]);
    let borrowed = rancher.user(&["ops", "dev"]);
    space.create_token(&["--user", &made, "--group", "ops"]);
    space.add_user(&borrowed, json!({"groups": ["ops"]}));
    space.create_token(&["--user", &borrowed]);
    let before = space.versions();
    let logins = [&made, &borrowed].map(|user| rancher.token(user, json!({})));
    let sync = Sync::start(&rancher, &space);
    assert!(logins.iter().all(|login| space.has_token(&login.name)));

    rancher.patch("userattributes", &made, json!({"GroupPrincipals": principals(&["dev"])}));
    rancher.patch("users", &borrowed, json!({"enabled": false}));
    sync.await_skipped("user_taken", 2);
    assert_eq!(tokens_and_users(&space), before);
}
