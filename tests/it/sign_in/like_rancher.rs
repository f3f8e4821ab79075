//! Signing in is never easier than logging in to Rancher.

use std::time::Instant;

use serde_json::{Value, json};

use super::company::{Company, OPS, await_refusal, await_user, own, settings, short_form, write_directory};
use crate::{
    jwt::issuer::Issuer,
    support::{invoke::*, *},
    sync::running::Sync,
};

const SYNCED_AT: &str = "ace-proxy/synced-at";
const DAY: i64 = 24 * 3600;

fn with_issuers(listed: Value) -> Value {
    json!({"authentication": {"configFile": null, "rancherIssuers": listed}})
}

/// A proxy with the short form, and a directory with the administrator `u-NAME` for each subject.
fn start_with_members(space: &Space, issuer: &Issuer, subjects: &[&str]) -> Proxy {
    let proxy = Proxy::start(space, with_issuers(json!([short_form(space, issuer, "genericoidc")])));
    let users: Vec<_> = subjects.iter().map(|subject| format!("u-{subject}")).collect();
    let entry = |subject| json!({"principals": [format!("genericoidc_user://{subject}")], "groups": [OPS]});
    let people: Vec<_> = users.iter().map(String::as_str).zip(subjects.iter().map(entry)).collect();
    write_directory(space, &["genericoidc"], &people);
    for (user, subject) in users.iter().zip(subjects) {
        space.cluster.grant(user, json!("cluster-admin"));
        await_user(&proxy, &issuer.sign(json!({"sub": subject})), user);
    }
    proxy
}

fn set_mark(space: &Space, days_ago: i64) {
    let mark = json!({"metadata": {"annotations": {SYNCED_AT: stamp(-days_ago * DAY)}}});
    space.cluster.patch(&own(space, "aceaccesses/rancher"), mark);
}

#[test]
fn the_short_form_follows_ranchers_version_and_auth_config_while_it_runs() {
    let company = Company::start();
    let Company { rancher, space, issuer } = &company;
    let user = rancher.person("a", &[OPS]);
    rancher.cluster_member(&user);
    rancher.add("Setting", "server-version", json!({"value": "v2.12.12"}));
    let _sync = Sync::start(rancher, space);
    let proxy = Proxy::start(space, with_issuers(json!([short_form(space, issuer, "genericoidc")])));
    let jwt = issuer.sign(json!({"sub": "a", "groups": ["dev"], "teams": ["team"], "roles": ["role"]}));
    let await_groups = |names: &[&str]| {
        let principals = names.iter().map(|name| format!("genericoidc_group://{name}"));
        let expected: Value = principals.chain(["system:authenticated".into()]).collect();
        eventually_eq(
            "the groups",
            || proxy.whoami(&jwt).json()["status"]["userInfo"]["groups"].take(),
            expected,
        );
    };
    await_groups(&["dev"]);
    rancher.patch("settings", "server-version", json!({"value": "v2.14.4"}));
    await_groups(&["dev", "role"]);
    rancher.patch("authconfigs", "genericoidc", json!({"groupsClaim": "teams"}));
    await_groups(&["role", "team"]);
    proxy.whoami(&issuer.sign(json!({"sub": "a", "aud": "another-cluster"}))).assert_refusal(401, "audience");

    // Explicit mappings are held to the acr too.
    let explicit = company.proxy(json!({}));
    rancher.patch("authconfigs", "genericoidc", json!({"acrValue": "mfa"}));
    for proxy in [&proxy, &explicit] {
        await_refusal(proxy, &jwt, 401, "the JWT has none");
        proxy
            .whoami(&issuer.sign(json!({"sub": "a", "acr": "password"})))
            .assert_refusal(401, "second factor");
        await_user(proxy, &issuer.sign(json!({"sub": "a", "acr": "mfa"})), &user);
    }
}

#[test]
fn doctor_warns_where_sign_in_differs_from_rancher() {
    let company = Company::start();
    let Company { rancher, space, issuer } = &company;
    rancher.cluster_member(&rancher.person("a", &[OPS]));
    rancher.add("Setting", "server-version", json!({"value": "v2.14.4"}));
    rancher.add("Setting", "disable-inactive-user-after", json!({"value": "720h"}));
    rancher.add("Setting", "delete-inactive-user-after", json!({"value": "0s"}));
    rancher.patch("authconfigs", "genericoidc", json!({"userLoginFilter": "(memberOf=cn=staff)"}));
    Sync::once(rancher, space, &["--once"]).ok();
    let mut proxy = company.proxy(json!({}));
    let examine = |proxy: &Proxy| {
        let [config, management] = [&proxy.file, &rancher.kubeconfig].map(|path| path.to_str().unwrap());
        let jwt = company.jwt("a", &[]);
        doctor(ace_proxy(), &["--config", config, "--management-kubeconfig", management, "--jwt", &jwt])
    };
    let report = examine(&proxy);
    report
        .assert_has("warn", "sign-in.mapping", "genericoidc_group://role")
        .assert_has("warn", "sign-in.login-filter", "userLoginFilter")
        .assert_has("warn", "sign-in.groups", OPS)
        .assert_has("warn", "sign-in.retention", "720h");
    assert!(!report.mentions("delete-inactive"));

    proxy.configure(with_issuers(json!([short_form(space, issuer, "genericoidc")])));
    let report = examine(&proxy);
    report.assert_passes();
    assert!(!report.mentions("claimMappings"));
}

#[test]
fn a_short_form_that_cannot_work_is_refused_with_its_cause() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let proxy = Proxy::start(&space, settings(&space, &issuer));
    let other = "https://other.example.com";
    for (entry, cause) in [
        (short_form(&space, &issuer, "genericoidc"), "is in authentication.configFile too"),
        (json!({"url": other, "provider": "okta", "audiences": ["a"]}), "Rancher reads no JWT"),
        (json!({"url": other, "provider": "oidc", "audiences": []}), "at least one audience"),
        (json!({"url": "http://other.example.com", "provider": "oidc", "audiences": ["a"]}), "https"),
        (
            json!({"url": other, "provider": "oidc", "audiences": ["a"], "certificateAuthority": "x"}),
            "certificateAuthority",
        ),
        (json!({"url": other, "provider": "oidc", "audiences": null}), "has no audiences"),
    ] {
        let mut config = proxy.config.clone();
        config["authentication"]["rancherIssuers"] = json!([entry]);
        let file = space.cluster.folder().join(unique("config"));
        replace_file(&file, config.to_string());
        assert_fails(&run(ace_proxy().arg("check-config").arg(file), ""), 1, cause);
    }
}

#[test]
fn a_group_lock_holds_for_a_jwt_without_groups_and_ranchers_mirror_can_disable_a_user() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let proxy = start_with_members(&space, &issuer, &["scopes"]);
    let jwt = issuer.sign(json!({"sub": "scopes"}));
    let lock = ace(&space, &["lock", "create", "--group", OPS]).ok();
    await_refusal(&proxy, &jwt, 403, "is locked out");
    ace(&space, &["lock", "delete", lock.trim()]).ok();
    await_user(&proxy, &jwt, "u-scopes");

    let watch = proxy.open(&space.watch(), &jwt);
    space.add_user("u-scopes", json!({"enabled": false}));
    assert!(watch.await_end().contains("is disabled in Rancher"));
    proxy.whoami(&jwt).assert_refusal(401, "is disabled in Rancher");
    doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap(), "--jwt", &jwt]).assert_has(
        "fail",
        "sign-in.person",
        "is disabled",
    );
}

#[test]
fn each_change_to_the_directory_ends_a_watch_without_waiting_for_the_sweep() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let proxy = start_with_members(&space, &issuer, &["woken"]);
    let jwt = issuer.sign(json!({"sub": "woken"}));
    let mode = |mode| json!({"providers": {"genericoidc": {"accessMode": mode}}});
    for (object, shut, open) in [
        ("aceusers/u-woken", json!({"enabled": false}), json!({"enabled": true})),
        ("aceaccesses/rancher", mode("required"), mode("unrestricted")),
    ] {
        let began = Instant::now();
        for _ in 0..ROUNDS {
            await_user(&proxy, &jwt, "u-woken");
            let watch = proxy.open(&space.watch(), &jwt);
            space.cluster.patch(&own(&space, object), json!({"spec": shut}));
            assert!(watch.await_end().contains("ace-proxy: "));
            assert!(began.elapsed() < *TIMEOUT, "timed out at {object}: is it left to the sweep?");
            space.cluster.patch(&own(&space, object), json!({"spec": open}));
        }
    }
}

#[test]
fn a_directory_expires_30_days_after_its_mark_and_sync_renews_that() {
    let company = Company::start();
    let Company { rancher, space, .. } = &company;
    let user = rancher.person("a", &[]);
    rancher.cluster_member(&user);
    space.cluster.grant(&user, json!("cluster-admin"));
    Sync::once(rancher, space, &["--once"]).ok();
    let proxy = company.proxy(json!({}));
    let jwt = company.jwt("a", &[]);
    let examine = || doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]);
    assert!(proxy.admin.metric("ace_proxy_directory_age_seconds").unwrap() < DAY as f64);

    set_mark(space, 29);
    examine().assert_has("warn", "sign-in.directory", "nobody can sign in");
    eventually("the age is exported", || {
        proxy.admin.metric("ace_proxy_directory_age_seconds") > Some(28.0 * DAY as f64)
    });
    let watch = proxy.open(&space.watch(), &jwt);
    set_mark(space, 30);
    assert!(watch.await_end().contains("for 30 days"));
    proxy.whoami(&jwt).assert_refusal(503, "for 30 days");
    proxy.await_metric("directory_available", 0.0);
    examine().assert_fails_only("sign-in.directory", "expired");

    Sync::once(rancher, space, &["--dry-run"]).ok();
    proxy.whoami(&jwt).assert_refusal(503, "for 30 days");
    Sync::once(rancher, space, &["--once"]).ok();
    await_user(&proxy, &jwt, &user);

    set_mark(space, 31);
    await_refusal(&proxy, &jwt, 503, "for 30 days");
    let _sync = Sync::start(rancher, space);
    await_user(&proxy, &jwt, &user);
}
