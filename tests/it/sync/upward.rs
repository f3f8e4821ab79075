//! What flows back to Rancher.

use serde_json::{Value, json};

use super::{
    rancher::{LAST_REFRESH, decoded, pair},
    running::Sync,
};
use crate::support::{eventually_eq, stamp};

#[test]
fn a_newer_last_use_goes_up_for_both_kinds_of_token() {
    let (rancher, space) = pair();
    let old = rancher.login();
    let ext = rancher.ext_token(&old.user, json!({}));
    let sync = Sync::start(&rancher, &space);
    for used in [stamp(-60), stamp(0)] {
        for name in [&old.name, &ext.name] {
            space.cluster.patch(&space.token_path(name), json!({"lastUsedAt": used}));
        }
        eventually_eq(
            "the token's use",
            || rancher.get("tokens", &old.name)["lastUsedAt"].take(),
            used.as_str(),
        );
        eventually_eq(
            "the ext/ token's",
            || decoded(&rancher.get("ext", &ext.name)["data"]["last-used-at"]),
            used.as_str(),
        );
    }
    sync.await_rest();
    assert_eq!((sync.writes("management", "update"), sync.writes("downstream", "update")), (4.0, 0.0));
    assert!(rancher.get("tokens", &old.name)["metadata"]["labels"].is_null());
}

#[test]
fn a_last_use_that_is_older_far_ahead_or_not_a_time_stays_downstream() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let known = stamp(-60);
    let claims = [json!(stamp(-120)), json!(stamp(86_400)), json!(7)];
    let logins = claims.each_ref().map(|_| rancher.token(&user, json!({"lastUsedAt": known})));
    Sync::once(&rancher, &space, &["--once"]).ok();
    for (login, claim) in logins.iter().zip(claims) {
        space.cluster.patch(&space.token_path(&login.name), json!({"lastUsedAt": claim}));
    }
    Sync::once(&rancher, &space, &["--once"]).ok();
    for login in logins {
        assert_eq!(rancher.get("tokens", &login.name)["lastUsedAt"], known);
    }
}

#[test]
fn a_refresh_request_goes_up_and_its_answer_comes_down() {
    let (rancher, space) = pair();
    let user = rancher.login().user;
    let sync = Sync::start(&rancher, &space);
    let asked = || rancher.get("userattributes", &user)["NeedsRefresh"].take();
    let copy = |field: &str| space.cluster.get(&space.user_path(&user))[field].take();
    space.cluster.patch(&space.user_path(&user), json!({"needsRefresh": true}));
    eventually_eq("Rancher is asked", asked, true);
    assert_eq!(sync.writes("downstream", "update"), 0.0, "the request was not undone meanwhile");

    let refreshed = stamp(0);
    rancher.patch("userattributes", &user, json!({"NeedsRefresh": false, "LastRefresh": refreshed}));
    eventually_eq("the request is closed", || copy("needsRefresh"), false);
    assert_eq!((copy("lastRefresh"), asked()), (refreshed.into(), Value::Bool(false)));
}

#[test]
fn a_request_that_rancher_has_answered_or_dropped_is_not_made_again() {
    let (rancher, space) = pair();
    let answered = rancher.login().user;
    let dropped = rancher.login().user;
    Sync::once(&rancher, &space, &["--once"]).ok();
    space.cluster.patch(&space.user_path(&answered), json!({"needsRefresh": true}));
    rancher.patch("userattributes", &answered, json!({"LastRefresh": stamp(0)}));
    rancher.patch("userattributes", &dropped, json!({"NeedsRefresh": true}));
    let sync = Sync::start(&rancher, &space);
    let asks = |user| space.cluster.get(&space.user_path(user))["needsRefresh"].take();
    assert_eq!((asks(&answered), asks(&dropped)), (false.into(), true.into()));

    rancher.patch("userattributes", &dropped, json!({"NeedsRefresh": false, "LastRefresh": LAST_REFRESH}));
    eventually_eq("the request is closed", || asks(&dropped), false);
    sync.await_rest();
    assert_eq!(sync.writes("management", "update"), 0.0);
}
