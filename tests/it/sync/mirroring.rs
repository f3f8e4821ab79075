//! What goes downstream, and what does not.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    downstream::{DEBOUNCE, Downstream},
    rancher::{LAST_REFRESH, Rancher, SETTING, old_hash, pair, principals},
    running::Sync,
};
use crate::support::{Space, eventually, eventually_eq, sha3_hash, stamp, unique};

/// An object without what every object has.
fn fields(mut object: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .retain(|key, _| !["apiVersion", "kind", "metadata"].contains(&key.as_str()));
    object
}

#[test]
fn old_and_new_tokens_of_each_kind_arrive_as_rancher_writes_them() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let issue = || {
        [
            rancher.token(&user, json!({})),
            rancher.hashed_token(&user, sha3_hash),
            rancher.ext_token(&user, json!({})),
        ]
    };
    let old = issue();
    let sync = Sync::start(&rancher, &space);
    for login in old.iter().chain(&issue()) {
        space.await_token(&login.name);
        let token = space.cluster.get(&space.token_path(&login.name));
        assert_eq!(fields(token), json!({"userName": user, "enabled": true, "hash": ""}));
        assert!(space.takes(&login.name, &login.secret));
    }
    assert_eq!(rancher.get("tokens", &old[1].name)["token"], space.stored_hash(&old[1].name));
    sync.await_metric("tokens_mirrored", 6);
    assert_eq!(sync.metric("enabled"), Some(1.0));
}

#[test]
fn a_users_attributes_arrive_follow_and_go_with_the_last_token() {
    let (rancher, space) = pair();
    let odd = "activedirectory_group://CN=Ops\\, EU,OU=研发 🛠\u{85}\u{2028}\u{7f}: #no";
    let user = rancher.user(&["github_team://2", "github_team://1"]);
    let extras = json!({"github": {"principalid": ["github_user://7"], "username": ["ann"], "email": ["a@example.com"]}});
    let more = json!({"ad": principals(&[odd])["github"], "local": {"Items": null}});
    rancher.patch("userattributes", &user, json!({"GroupPrincipals": more, "ExtraByProvider": extras}));
    let first = rancher.token(&user, json!({}));
    let last = rancher.ext_token(&user, json!({}));
    let idle = rancher.user(&[]);
    let sync = Sync::start(&rancher, &space);
    let copy = || fields(space.cluster.get(&space.user_path(&user)));
    let mut expected = json!({
        "enabled": true, "groups": [odd, "github_team://1", "github_team://2"], "lastRefresh": LAST_REFRESH,
        "needsRefresh": false, "extraByProvider": {"github": {"principalid": ["github_user://7"], "username": ["ann"]}},
    });
    assert_eq!(copy(), expected);
    assert_eq!(sync.writes("downstream", "update"), 0.0, "it was right the first time");
    assert!(!space.cluster.exists(&space.user_path(&idle)));

    let extras = json!({"github": null, "ad": {"username": ["ann2"]}});
    rancher.patch(
        "userattributes",
        &user,
        json!({"GroupPrincipals": {"github": null}, "ExtraByProvider": extras}),
    );
    rancher.patch("users", &user, json!({"enabled": false}));
    expected["groups"] = json!([odd]);
    expected["extraByProvider"] = json!({"ad": {"username": ["ann2"]}});
    expected["enabled"] = false.into();
    eventually_eq("the changes follow", copy, expected);

    rancher.delete("tokens", &first.name);
    space.await_removal(&first.name);
    sync.await_rest();
    assert!(space.cluster.exists(&space.user_path(&user)));
    rancher.delete("ext", &last.name);
    eventually("the user goes", || !space.cluster.exists(&space.user_path(&user)));
}

#[test]
fn disabling_expiry_a_new_secret_and_deletion_follow() {
    let (rancher, space) = pair();
    let login = rancher.login();
    let ext = rancher.ext_token(&login.user, json!({}));
    let _sync = Sync::start(&rancher, &space);
    let field = |name: &str, field: &str| space.cluster.get(&space.token_path(name))[field].take();
    let changes = [("enabled", json!(false)), ("enabled", json!(true)), ("expiresAt", json!(stamp(-5)))];
    for (name, value) in changes {
        rancher.patch("tokens", &login.name, json!({name: value}));
        eventually_eq(name, || field(&login.name, name), value);
    }
    rancher.patch("tokens", &login.name, json!({"expiresAt": "", "token": "rekeyed"}));
    eventually_eq("it no longer expires", || field(&login.name, "expiresAt"), Value::Null);
    assert!(space.takes(&login.name, "rekeyed"));

    rancher.patch(
        "ext",
        &ext.name,
        json!({"stringData": {"enabled": "false", "hash": sha3_hash("rekeyed")}}),
    );
    eventually("the ext/ token follows", || {
        field(&ext.name, "enabled") == false && space.takes(&ext.name, "rekeyed")
    });

    // Rancher holds a token back with a finalizer, and may be slow to lift it.
    rancher.patch("tokens", &login.name, json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    rancher.delete("tokens", &login.name);
    rancher.delete("ext", &ext.name);
    space.await_removal(&login.name);
    space.await_removal(&ext.name);
}

#[test]
fn a_ttl_becomes_an_expiry() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let old = rancher.token(&user, json!({"ttl": 3_600_000}));
    let ext = rancher.ext_token(&user, json!({"ttl": "3600000"}));
    Sync::once(&rancher, &space, &["--once"]).ok();
    for (plural, name) in [("tokens", old.name), ("ext", ext.name)] {
        let created: Timestamp =
            rancher.get(plural, &name)["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
        let expected = (created + SignedDuration::from_hours(1)).to_string();
        assert_eq!(space.cluster.get(&space.token_path(&name))["expiresAt"], expected);
    }
}

#[test]
fn only_this_clusters_tokens_are_mirrored() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    rancher.token(&user, json!({"clusterName": ""}));
    rancher.token(&user, json!({"clusterName": format!("{}x", rancher.id)}));
    rancher.ext_token(&user, json!({"cluster": ""}));
    rancher.ext_token(&user, json!({"cluster": "local"}));
    let moved = rancher.token(&user, json!({}));
    let sync = Sync::start(&rancher, &space);
    assert_eq!(space.cluster.get(&space.cattle("clusterauthtokens"))["items"].as_array().unwrap().len(), 1);
    rancher.patch("tokens", &moved.name, json!({"clusterName": "local"}));
    space.await_removal(&moved.name);
    sync.await_metric("tokens_mirrored", 0);
}

#[test]
fn a_token_that_cannot_be_mirrored_is_reported_and_holds_up_no_other() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let late = unique("u");
    let skipped = [
        (rancher.hashed_token(&user, old_hash), "old kind of hash"),
        (rancher.token(&user, json!({"enabled": "yes"})), "`enabled` is not true or false"),
        (rancher.token(&user, json!({"expiresAt": "soon"})), "not an RFC 3339 time"),
        (rancher.token(&user, json!({"token": ""})), "neither a secret nor a valid hash"),
        (rancher.token("../x", json!({})), "names no valid user"),
        (rancher.ext_token(&user, json!({"ttl": "never"})), "ttl is not a whole number"),
        (rancher.token("u-nobody", json!({})), "user does not exist"),
        (rancher.token(&late, json!({})), "user does not exist"),
    ];
    let good = rancher.token(&user, json!({}));
    let sync = Sync::start(&rancher, &space);
    assert!(space.has_token(&good.name));
    for (login, reason) in &skipped {
        sync.process.await_log(&login.name);
        let log = sync.process.log();
        let lines: Vec<_> = log.lines().filter(|line| line.contains(&login.name)).collect();
        assert!(lines.len() == 1 && lines[0].contains(reason), "{reason}: {lines:?}");
        assert!(!space.has_token(&login.name));
    }
    for (reason, count) in [("old_hash", 1), ("damaged", 5), ("no_user", 2)] {
        sync.await_skipped(reason, count);
    }
    rancher.add("User", &late, json!({}));
    space.await_token(&skipped[7].0.name);
    sync.await_skipped("no_user", 1);
}

#[test]
fn a_token_is_withdrawn_when_it_or_its_user_can_no_longer_be_vouched_for() {
    let (rancher, space) = pair();
    let logins = [(); 4].map(|()| rancher.login());
    let _sync = Sync::start(&rancher, &space);
    rancher.delete("users", &logins[0].user);
    rancher.patch("users", &logins[1].user, json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    rancher.delete("users", &logins[1].user);
    rancher.patch("userattributes", &logins[2].user, json!({"GroupPrincipals": "none"}));
    rancher.patch("tokens", &logins[3].name, json!({"ttl": "1h"}));
    for login in logins {
        space.await_removal(&login.name);
        eventually("the user is removed", || !space.cluster.exists(&space.user_path(&login.user)));
    }
}

#[test]
fn of_two_tokens_with_one_name_the_older_is_mirrored_and_the_other_takes_over_whole() {
    let (rancher, space) = pair();
    let ext = rancher.ext_token(&rancher.user(&[]), json!({}));
    let sync = Sync::start(&rancher, &space);
    let other = rancher.user(&[]);
    rancher.add("Token", &ext.name, json!({"userId": other, "clusterName": rancher.id, "token": "newer"}));
    sync.await_skipped("duplicate", 1);
    let token = || space.cluster.get(&space.token_path(&ext.name));
    let first = token();
    assert!(first["userName"] == ext.user && space.takes(&ext.name, &ext.secret));

    rancher.delete("ext", &ext.name);
    eventually_eq("the other takes over", || token()["userName"].take(), other);
    assert!(space.takes(&ext.name, "newer"));
    assert_ne!(
        token()["metadata"]["uid"],
        first["metadata"]["uid"],
        "the new secret never opened the old token"
    );
}

#[test]
fn no_plain_secret_goes_downstream_and_no_secret_or_hash_into_the_log_or_metrics() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let mislabelled = rancher.hashed_token(&user, str::to_owned);
    let adopted = rancher.token(&user, json!({}));
    let rekeyed = rancher.token(&user, json!({}));
    space.add_hash_secret(&adopted.name, &sha3_hash(&adopted.secret));
    space.add_hash_secret(&rekeyed.name, &sha3_hash("before"));
    let logins = [rancher.token(&user, json!({"ttl": []})), rancher.login(), mislabelled, adopted, rekeyed];
    let sync = Sync::start(&rancher, &space);
    sync.await_metric("tokens_mirrored", 3);

    let told = sync.process.log() + &sync.admin.get("/metrics", "").text;
    let mut stored = space.cluster.get(&space.cattle("clusterauthtokens")).to_string();
    stored.extend(logins.iter().map(|login| space.stored_hash(&login.name)));
    for login in &logins {
        assert!(!told.contains(&login.secret) && !stored.contains(&login.secret));
    }
    assert!(!told.contains("$3:") && !told.contains("JDM6"), "a hash, plain or in base64: {told}");
}

#[test]
fn the_debounce_setting_follows() {
    let rancher = Rancher::start();
    let space = Space::new();
    let _sync = Sync::start(&rancher, &space);
    let value = || space.cluster.get(&space.core(DEBOUNCE))["data"]["value"].take();
    assert_eq!(value(), "300");
    rancher.patch("settings", SETTING, json!({"value": "60"}));
    eventually_eq("it is changed", value, "60");
    rancher.delete("settings", SETTING);
    eventually_eq("it is removed", value, Value::Null);
}
