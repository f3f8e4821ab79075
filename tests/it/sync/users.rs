//! Users that lack a record in Rancher, or that a token from `token create` shares.

use serde_json::json;

use super::{
    doctor::{assert_says, doctor},
    downstream::Downstream,
    rancher::pair,
    running::Sync,
};
use crate::support::{eventually_eq, run};

#[test]
fn a_user_with_no_attribute_is_mirrored_with_no_groups() {
    let (rancher, space) = pair();
    let login = rancher.token(&rancher.user(&["a"]), json!({}));
    let sync = Sync::start(&rancher, &space);
    let user = || space.cluster.get(&space.user_path(&login.user));
    rancher.delete("userattributes", &login.user);
    eventually_eq("the groups go", || user()["groups"].is_null(), true);
    sync.catch_up(&rancher, &space);
    assert!(user()["enabled"] == true && user()["lastRefresh"].is_null() && space.has_token(&login.name));
}

#[test]
fn a_user_from_token_create_is_reported_while_it_differs_and_adopted_after_its_last_local_token() {
    let (rancher, space) = pair();
    let login = rancher.token(&rancher.user(&["a", "b"]), json!({}));
    let local = space.create_token(&["--user", &login.user]);
    let sync = Sync::start(&rancher, &space);
    space.await_token(&rancher.token(&login.user, json!({})).name);
    sync.await_rest();
    sync.process.await_log("differs from Rancher");
    assert_eq!(sync.process.log().matches("differs from Rancher").count(), 1);
    let finding = format!("management.users: user {}", login.user);
    assert_says(&doctor(&rancher, &space, &[]), 0, &finding);
    assert_says(&doctor(&rancher, &space, &["--token-name", &login.name]), 0, &finding);

    run(space.ace_proxy().args(["token", "revoke", &local]), "").ok();
    let groups = || space.cluster.get(&space.user_path(&login.user))["groups"].take();
    eventually_eq("the groups are Rancher's", groups, json!(["a", "b"]));
}

#[test]
fn a_local_token_does_not_keep_a_deleted_users_unlabelled_tokens_working() {
    let (rancher, space) = pair();
    let both = rancher.login();
    let only_local = rancher.login();
    let sync = Sync::start(&rancher, &space);
    space.add_token(&both.user, json!({}));
    for login in [&only_local, &both] {
        space.create_token(&["--user", &login.user]);
    }
    sync.catch_up(&rancher, &space);
    for login in [&only_local, &both] {
        rancher.delete("users", &login.user);
        space.await_removal(&login.name);
    }
    let enabled = |user| space.cluster.get(&space.user_path(user))["enabled"].take();
    eventually_eq("the user is disabled", || enabled(&both.user), false);
    sync.await_rest();
    assert_eq!(enabled(&only_local.user), true);
}

#[test]
fn token_create_refuses_to_replace_groups_that_sync_would_restore() {
    let (rancher, space) = pair();
    let login = rancher.token(&rancher.user(&["a"]), json!({}));
    Sync::once(&rancher, &space, &["--once"]).ok();
    let before = space.versions();
    let create = ["token", "create", "--user", &login.user, "--group", "b", "--replace-groups"];
    let refused = run(space.ace_proxy().args(create), "");
    assert!(refused.code == Some(1) && refused.stderr.contains("sync` would undo"), "{refused:?}");
    assert_eq!(space.versions(), before);
}
