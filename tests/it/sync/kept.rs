//! Tokens that `sync` skips, but that Rancher's own mirror has written.

use serde_json::json;

use super::{
    downstream::Downstream,
    rancher::{old_hash, pair},
    running::Sync,
};
use crate::support::{eventually_eq, sha3_hash};

#[test]
fn a_skipped_token_that_rancher_wrote_stays_and_follows_disabling_expiry_and_deletion() {
    let (rancher, space) = pair();
    let old = rancher.user(&[]);
    let taken = rancher.user(&[]);
    space.add_user(&old, json!({}));
    space.create_token(&["--user", &taken, "--group", "more"]);
    let logins = [rancher.hashed_token(&old, old_hash), rancher.token(&taken, json!({}))];
    for login in &logins {
        space.add_hash_secret(&login.name, &sha3_hash(&login.secret));
        space.add_token_object(&login.name, &login.user, json!({}));
    }
    let sync = Sync::start(&rancher, &space);
    sync.await_skipped("old_hash", 1);
    sync.await_skipped("user_taken", 1);
    for login in &logins {
        space.await_token(&login.name);
    }
    sync.await_rest();
    drop(sync);
    let before = space.versions();
    let _sync = Sync::start(&rancher, &space);
    assert_eq!(space.versions(), before);

    for login in logins {
        let field = |name: &str| space.cluster.get(&space.token_path(&login.name))[name].take();
        assert!(field("enabled") == true && space.takes(&login.name, &login.secret));
        for (plural, name) in [("tokens", &login.name), ("users", &login.user)] {
            for enabled in [false, true] {
                rancher.patch(plural, name, json!({"enabled": enabled}));
                eventually_eq(&format!("it follows {plural}"), || field("enabled"), enabled);
            }
        }
        rancher.patch("tokens", &login.name, json!({"expiresAt": "2001-01-01T00:00:00Z"}));
        eventually_eq("it expires", || field("expiresAt"), json!("2001-01-01T00:00:00Z"));
        rancher.delete("users", &login.user);
        eventually_eq("it is disabled once its user is gone", || field("enabled"), false);
        rancher.delete("tokens", &login.name);
        space.await_removal(&login.name);
    }
}

#[test]
fn a_skipped_token_with_no_user_is_disabled_and_another_users_namesake_is_left() {
    let (rancher, space) = pair();
    let orphan = rancher.token("u-gone", json!({}));
    let namesake = rancher.token("u-gone", json!({}));
    space.add_token_object(&orphan.name, "u-gone", json!({"hash": sha3_hash(&orphan.secret)}));
    space.add_token_object(&namesake.name, "u-other", json!({"hash": sha3_hash("x")}));
    let before = space.cluster.get(&space.token_path(&namesake.name));
    Sync::once(&rancher, &space, &["--once"]).ok();
    assert!(Sync::once(&rancher, &space, &["--once"]).ok().contains("writes: 0 made"));
    assert_eq!(space.cluster.get(&space.token_path(&orphan.name))["enabled"], false);
    assert_eq!(space.cluster.get(&space.token_path(&namesake.name)), before);
}

#[test]
fn an_unrelated_secret_beside_an_inline_hash_outlives_the_token_untouched() {
    let (rancher, space) = pair();
    let login = rancher.login();
    space.add_token_object(&login.name, &login.user, json!({"hash": sha3_hash(&login.secret)}));
    space.add_hash_secret(&login.name, "sha256:something-else");
    let before = space.cluster.get(&space.secret_path(&login.name));
    let sync = Sync::start(&rancher, &space);
    space.await_token(&login.name);
    rancher.delete("tokens", &login.name);
    eventually_eq("the token is removed", || space.has_token(&login.name), false);
    sync.await_rest();
    assert_eq!(space.cluster.get(&space.secret_path(&login.name)), before);
}
