//! `serve`, `token`, `sync` and `doctor` beside a stand-in for Rancher's own mirror.

use serde_json::{Value, json};

use super::{
    downstream::{DEBOUNCE, Downstream},
    mirror::{Mirror, VERSIONS},
    rancher::{MAX_AGE, Rancher, SETTING},
    running::Sync,
};
use crate::support::{Finished, Proxy, Space, doctor, eventually, eventually_eq, run, sha3_hash, unique};

fn create(space: &Space, flags: &[&str]) -> Finished {
    run(space.ace_proxy().args(["token", "create"]).args(flags), "")
}

fn token(space: &Space, flags: &[&str]) -> String {
    create(space, flags).ok().trim().to_owned()
}

#[track_caller]
fn await_groups(proxy: &Proxy, token: &str, groups: &[&str]) {
    let seen = || {
        Some(proxy.whoami(token))
            .filter(|reply| reply.status == 201)
            .map(|reply| reply.user()["groups"].take())
    };
    eventually_eq(
        "the token has its groups",
        seen,
        Some(json!([groups, &["system:authenticated"]].concat())),
    );
}

#[track_caller]
fn await_no_attribute(space: &Space, user: &str) {
    eventually("the attribute is deleted", || !space.cluster.exists(&space.user_path(user)));
}

#[test]
fn a_user_of_our_own_keeps_their_groups_when_rancher_deletes_the_attribute() {
    let (rancher, space) = Rancher::release(VERSIONS[1]);
    let first = token(&space, &["--user", "oncall", "--group", "responders", "--group", "admins"]);
    let mirror = Mirror::start(&rancher, &space);
    await_no_attribute(&space, "oncall");
    let proxy = Proxy::start(&space, json!({}));
    await_groups(&proxy, &first, &["admins", "responders"]);
    doctor(space.ace_proxy(), &["--token-name", &first]).assert_passes().assert_has(
        "ok",
        "token.user",
        "responders",
    );
    assert!(run(space.ace_proxy().args(["token", "list"]), "").ok().contains(" active "));
    assert_eq!(proxy.admin.metric(r#"ace_proxy_cache_lookups_total{result="found"}"#), None);
    let path = space.token_path(first.split(':').next().unwrap());
    eventually("its use is recorded", || space.cluster.get(&path)["lastUsedAt"].is_string());

    // The flags go on treating the groups as the user's.
    let second = token(&space, &["--user", "oncall"]);
    await_no_attribute(&space, "oncall");
    await_groups(&proxy, &second, &["admins", "responders"]);
    assert!(
        create(&space, &["--user", "oncall", "--group", "responders"]).stderr.contains("--replace-groups")
    );
    let third = token(&space, &["--user", "oncall", "--group", "responders", "--replace-groups"]);
    await_no_attribute(&space, "oncall");
    for token in [&first, &second, &third] {
        await_groups(&proxy, token, &["responders"]);
    }

    drop(mirror);
    space.add_user("oncall", json!({"enabled": false}));
    for token in [&first, &second, &third] {
        proxy.await_status(token, 401);
    }
}

#[test]
fn a_token_for_one_of_ranchers_users_follows_their_attribute_and_nothing_else() {
    let (rancher, space) = Rancher::release(VERSIONS[1]);
    let proxy = Proxy::start(&space, json!({}));
    let _mirror = Mirror::start(&rancher, &space);
    let login = rancher.token(&rancher.user(&["ops"]), json!({}));
    proxy.await_status(&login.token, 201);
    let local = token(&space, &["--user", &login.user]);
    await_groups(&proxy, &local, &["ops"]);

    rancher.delete("tokens", &login.name);
    proxy.await_status(&local, 401);
    proxy.whoami(&local).assert_refusal(401, "Rancher is the likely cause");
    proxy.whoami(&login.token).assert_refusal(401, "`rancher token delete all`");
    doctor(space.ace_proxy(), &["--token-name", &local]).assert_fails_only("token.user", "likely cause");
}

#[test]
fn a_local_token_with_no_groups_of_its_own_works_as_before_and_doctor_warns_of_it() {
    let space = Space::new();
    let local = token(&space, &["--user", "oncall", "--group", "responders"]);
    let name = local.split(':').next().unwrap();
    space.cluster.patch(&space.token_path(name), json!({"metadata": {"annotations": null}}));
    let proxy = Proxy::start(&space, json!({}));
    await_groups(&proxy, &local, &["responders"]);
    doctor(space.ace_proxy(), &[""; 0]).assert_has("warn", "records.fragile", name);
    space.cluster.delete(&space.user_path("oncall"));
    proxy.await_status(&local, 401);
}

#[test]
fn each_rancher_finds_the_hash_where_it_looks_and_all_come_to_rest() {
    for version in VERSIONS {
        let (rancher, space) = Rancher::release(version);
        let proxy = Proxy::start(&space, json!({}));
        let user = rancher.user(&["ops"]);
        // As a release wrote it that knew only one layout.
        let early = rancher.token(&user, json!({}));
        rancher.patch("settings", "server-version", json!({"value": VERSIONS[1]}));
        Sync::once(&rancher, &space, &["--once"]).ok();
        rancher.patch("settings", "server-version", json!({"value": version}));
        let logins = [early, rancher.token(&user, json!({})), rancher.hashed_token(&user, sha3_hash)];

        let sync = Sync::start(&rancher, &space);
        sync.await_metric("tokens_mirrored", 3);
        let mirror = Mirror::start(&rancher, &space);
        mirror.await_rest();
        for login in &logins {
            let inline = space.cluster.get(&space.token_path(&login.name))["hash"].take();
            assert_eq!(inline.as_str().unwrap().starts_with("$3:"), version == VERSIONS[0], "{version}");
            assert!(version == VERSIONS[0] || space.takes(&login.name, &login.secret));
            await_groups(&proxy, &login.token, &["ops"]);
        }
    }
}

#[test]
fn a_user_with_no_attribute_is_mirrored_until_ranchers_mirror_objects() {
    let (rancher, space) = Rancher::release(VERSIONS[1]);
    let proxy = Proxy::start(&space, json!({}));
    let user = unique("u");
    rancher.add("User", &user, json!({}));
    let login = rancher.token(&user, json!({}));
    let sync = Sync::start(&rancher, &space);
    await_groups(&proxy, &login.token, &[]);

    let mirror = Mirror::start(&rancher, &space);
    sync.process.await_log("has no UserAttribute");
    mirror.await_rest();
    proxy.whoami(&login.token).assert_refusal(401, "Log in to Rancher");
    assert!(!Sync::doctor(&rancher, &space, &[]).mentions("stalled"));

    rancher.add("UserAttribute", &user, json!({}));
    await_groups(&proxy, &login.token, &[]);
}

#[test]
fn doctor_passes_a_healthy_mirror_whatever_a_login_name_holds() {
    for version in VERSIONS {
        let (rancher, space) = Rancher::release(version);
        let proxy = Proxy::start(&space, json!({}));
        let mirror = Mirror::start(&rancher, &space);
        let user = rancher.user(&["ops"]);
        rancher.patch("userattributes", &user, json!({"ExtraByProvider": {"ad": {"username": ["Jo\tDoe"]}}}));
        mirror.await_passes(2);
        let login = rancher.token(&user, json!({}));
        eventually("it is mirrored", || space.has_token(&login.name));
        assert_eq!(space.cluster.get(&space.user_path(&user))["extraByProvider"], Value::Null);
        for flags in [&[][..], &["--token-name", &login.token]] {
            Sync::doctor(&rancher, &space, flags).assert_passes().assert_has(
                "ok",
                "management.mirror",
                "up to date",
            );
        }

        rancher.patch("userattributes", &user, json!({"LastRefresh": "2026-02-03T00:00:00Z"}));
        proxy.await_status(&login.token, 201);
        let login_name = || proxy.whoami(&login.token).user()["extra"]["username"].take();
        eventually_eq("the extra arrives", login_name, json!([r"Jo\tDoe"]));
    }
}

#[test]
fn use_asks_for_a_refresh_by_the_age_that_ranchers_own_proxy_goes_by() {
    let (rancher, space) = Rancher::release(VERSIONS[1]);
    let login = rancher.login();
    let _sync = Sync::start(&rancher, &space);
    let debounce = || space.cluster.get(&space.core(DEBOUNCE))["data"]["value"].clone();
    eventually_eq("the default is mirrored", debounce, "3600");
    let proxy = Proxy::start(&space, json!({}));
    proxy.await_metric(r#"cache_objects{resource="configmaps"}"#, 1.0);
    proxy.await_status(&login.token, 201);
    eventually_eq(
        "Rancher is asked",
        || rancher.get("userattributes", &login.user)["NeedsRefresh"].take(),
        true,
    );

    rancher.patch("settings", MAX_AGE, json!({"value": "0"}));
    eventually_eq("0 is never", debounce, Value::Null);
    rancher.add("Setting", SETTING, json!({"value": "60"}));
    eventually_eq("the mirror's own setting wins", debounce, "60");
}

#[test]
fn forbidden_settings_are_reported_as_failures_and_revocations_still_arrive() {
    let (mut rancher, space) = Rancher::release(VERSIONS[0]);
    let (account, bearer) = space.service_account();
    let rule = |group, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["get", "list", "watch", "patch"]});
    let mut one_setting = rule("management.cattle.io", &["settings"]);
    one_setting["resourceNames"] = json!([SETTING]);
    let others = rule("management.cattle.io", &["clusters", "tokens", "users", "userattributes"]);
    rancher.cluster.grant(&account, json!([one_setting, others, rule("", &["secrets"])]));
    rancher.kubeconfig = rancher.cluster.kubeconfig(rancher.cluster.port, json!({"token": bearer}));

    let login = rancher.login();
    let pass = Sync::once(&rancher, &space, &["--dry-run"]);
    assert!(
        pass.code == Some(1) && pass.stdout.contains("cannot read the Setting server-version"),
        "{pass:?}"
    );
    let sync = Sync::spawn(&mut Sync::command(&rancher, &space), &space);
    space.await_token(&login.name);
    assert!(space.cluster.get(&space.token_path(&login.name))["hash"].as_str().unwrap().starts_with("$3:"));
    assert!(space.takes(&login.name, &login.secret));
    for setting in ["server-version", MAX_AGE] {
        sync.process.await_log(&format!("cannot read the Setting {setting}"));
    }
    assert!(sync.metric(r#"errors_total{side="management",operation="read"}"#) > Some(0.0));

    rancher.delete("tokens", &login.name);
    space.await_removal(&login.name);
}
