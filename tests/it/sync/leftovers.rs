//! Tokens that Rancher's mirror wrote, and that Rancher can no longer revoke.

use serde_json::json;

use super::{
    downstream::Downstream,
    mirror::{VERSIONS, mirrored},
    rancher::Rancher,
    running::Sync,
};
use crate::support::{Login, eventually};

/// Removes a token from Rancher altogether, as whoever clears a stuck finalizer does.
fn purge(rancher: &Rancher, login: &Login) {
    rancher.patch("tokens", &login.name, json!({"metadata": {"finalizers": null}}));
    rancher.delete("tokens", &login.name);
}

#[test]
fn a_revocation_that_a_stuck_mirror_missed_is_finished() {
    for version in VERSIONS {
        let (rancher, space) = Rancher::release(version);
        let [held, purged] = mirrored(&rancher, &space);
        let unlabelled = space.login();
        // The revoked token that the finalizer holds is the only evidence.
        rancher.delete("tokens", &held.name);
        purge(&rancher, &purged);
        Sync::doctor(&rancher, &space, &[]).assert_fails_only("management.leftovers", &purged.name);
        Sync::doctor(&rancher, &space, &["--token-name", &held.token])
            .assert_fails_only("management.leftovers", "which removes them");

        let sync = Sync::start(&rancher, &space);
        for login in [&held, &purged] {
            space.await_removal(&login.name);
            eventually("the user goes too", || !space.cluster.exists(&space.user_path(&login.user)));
        }
        sync.catch_up(&rancher, &space);
        assert!(space.has_token(&unlabelled.name));
        Sync::doctor(&rancher, &space, &[]).assert_passes();
    }
}

#[test]
fn what_rancher_left_when_ace_went_off_is_removed_by_one_pass_or_by_a_running_sync() {
    let (rancher, space) = Rancher::release(VERSIONS[1]);
    let local = space.create_token(&["--user", "oncall"]);
    for runs_on in [false, true] {
        rancher.switch(true);
        // The only token in common is adopted, and so among the first to go.
        let [adopted] = mirrored(&rancher, &space);
        Sync::once(&rancher, &space, &["--once"]).ok();
        let [left] = mirrored(&rancher, &space);
        rancher.switch(false);
        Sync::doctor(&rancher, &space, &[]).assert_has("fail", "management.leftovers", &left.name);
        purge(&rancher, &left);

        let _sync = match runs_on {
            true => Some(Sync::start(&rancher, &space)),
            false => {
                Sync::once(&rancher, &space, &["--once"]).ok();
                None
            }
        };
        space.await_removal(&adopted.name);
        space.await_removal(&left.name);
        purge(&rancher, &adopted);
    }
    assert!(space.has_token(&local));
}

#[test]
fn the_wrong_rancher_costs_nobody_their_access() {
    let (rancher, space) = Rancher::release(VERSIONS[1]);
    let [first, second] = mirrored(&rancher, &space);
    let assert_unharmed = |wrong: &Rancher| {
        // What sync mirrors of its own accord must not then pass for a token in common.
        let sync = Sync::start(wrong, &space);
        sync.catch_up(wrong, &space);
        sync.process.await_log("no token in common");
        drop(sync);
        for on in [true, false] {
            wrong.switch(on);
            assert!(Sync::once(wrong, &space, &["--once"]).ok().contains("no token in common"));
        }
        for login in [&first, &second] {
            assert!(space.has_token(&login.name) && space.takes(&login.name, &login.secret));
            assert!(space.cluster.exists(&space.user_path(&login.user)));
        }
    };

    // Another Rancher with the same id, the same user and a token of the same name.
    let mut other = Rancher::start();
    other.id = rancher.id.clone();
    other.add("Cluster", &other.id, json!({"spec": {"localClusterAuthEndpoint": {"enabled": true}}}));
    other.add("User", &first.user, json!({}));
    other.add("UserAttribute", &first.user, json!({}));
    other.add(
        "Token",
        &first.name,
        json!({"userId": first.user, "clusterName": other.id, "token": "another"}),
    );
    assert_unharmed(&other);
}
