//! `doctor`, `token list` and `sync` say that a token works exactly when the proxy takes it.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{
    downstream::Downstream,
    rancher::{pair, principals},
    running::Sync,
};
use crate::support::{Login, Proxy, Space, doctor, run, stamp};

type Loss<'a> = (&'static str, &'a dyn Fn(&Login));

fn hold(space: &Space, path: &str) {
    space.cluster.patch(path, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    space.cluster.delete(path);
}

fn state(space: &Space, login: &Login, flags: &[&str]) -> Value {
    let mut list = space.ace_proxy();
    list.args(["token", "list", "-o", "json"]).args(flags);
    let rows: Vec<Value> = serde_json::from_str(&run(&mut list, "").ok()).unwrap();
    rows.into_iter().find(|row| row["name"] == login.name).map_or(Value::Null, |mut row| row["state"].take())
}

/// Takes access away, and checks that the proxy, `doctor` and `token list` all see it go.
#[track_caller]
fn assert_all_see(space: &Space, proxy: &Proxy, login: &Login, (expected, lose): Loss) {
    proxy.await_status(&login.token, 201);
    doctor(space.ace_proxy(), &["--token-name", &login.token]).assert_passes();
    assert_eq!(state(space, login, &[]), "active");

    lose(login);
    proxy.await_status(&login.token, 401);
    let report = doctor(space.ace_proxy(), &["--token-name", &login.token]);
    assert!(report.failures().iter().any(|check| check.starts_with("token.")), "{expected}: {report:#?}");
    assert_eq!(state(space, login, &[]), expected);
}

#[test]
fn every_damage_downstream_is_seen_alike() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let patch = |path: String, fields: Value| drop(space.cluster.patch(&path, fields));
    let token = |login: &Login, fields| patch(space.token_path(&login.name), fields);
    let user = |login: &Login, fields| patch(space.user_path(&login.user), fields);
    let hash = |login: &Login, hash| patch(space.secret_path(&login.name), json!({"data": {"hash": hash}}));
    let losses: [Loss; _] = [
        ("disabled", &|login| token(login, json!({"enabled": null}))),
        ("malformed", &|login| token(login, json!({"expiresAt": "soon"}))),
        ("malformed", &|login| token(login, json!({"userName": null}))),
        ("malformed", &|login| token(login, json!({"hash": "$3:1:cut"}))),
        ("no-hash", &|login| drop(space.cluster.delete(&space.secret_path(&login.name)))),
        ("no-hash", &|login| hash(login, json!(STANDARD.encode("plain")))),
        ("no-hash", &|login| hash(login, Value::Null)),
        ("no-user", &|login| drop(space.cluster.delete(&space.user_path(&login.user)))),
        ("no-user", &|login| token(login, json!({"userName": "Not/A Name"}))),
        ("user-malformed", &|login| user(login, json!({"enabled": "yes"}))),
    ];
    for loss in losses {
        assert_all_see(&space, &proxy, &space.login(), loss);
    }
    doctor(space.ace_proxy(), &[""; 0]).assert_has("warn", "records.tokens", "10, of which usable: 0");
}

#[test]
fn sync_counts_only_the_tokens_that_the_proxy_takes() {
    let (rancher, space) = pair();
    let proxy = Proxy::start(&space, json!({}));
    let sync = Sync::start(&rancher, &space);
    let groups = |login: &Login, group| {
        rancher.patch("userattributes", &login.user, json!({"GroupPrincipals": principals(&[group])}));
    };
    let losses: [Loss; _] = [
        ("disabled", &|login| rancher.patch("tokens", &login.name, json!({"enabled": false}))),
        ("expired", &|login| rancher.patch("tokens", &login.name, json!({"expiresAt": stamp(-1)}))),
        ("user-disabled", &|login| rancher.patch("users", &login.user, json!({"enabled": false}))),
        ("user-malformed", &|login| groups(login, " padded")),
        ("reserved", &|login| groups(login, "system:masters")),
        ("terminating", &|login| hold(&space, &space.token_path(&login.name))),
        ("terminating", &|login| hold(&space, &space.secret_path(&login.name))),
        ("no-user", &|login| hold(&space, &space.user_path(&login.user))),
    ];
    for loss in losses {
        let login = rancher.login();
        sync.await_metric("tokens_mirrored", 1);
        assert_all_see(&space, &proxy, &login, loss);
        sync.await_metric("tokens_mirrored", 0);
    }
    sync.await_metric(r#"tokens_inactive{state="terminating"}"#, 2);
    sync.await_rest();

    for (flags, counted) in [(&["--once"][..], 0), (&["--dry-run", "--allow-reserved=system:masters"], 1)] {
        let printed = Sync::once(&rancher, &space, flags).ok();
        assert!(printed.contains(&format!("says why): {}\n", 8 - counted)), "{printed}");
        assert!(printed.contains(&format!("tokens: {counted} mirrored")), "{printed}");
    }
}

#[test]
fn token_list_calls_nothing_active_that_it_could_not_judge() {
    let space = Space::new();
    let reserved = space.login_with(json!({"groups": ["system:masters"]}), json!({}));
    assert_eq!(state(&space, &reserved, &["--allow-reserved=system:masters"]), "active");

    let (account, token) = space.service_account();
    let rule =
        json!({"apiGroups": ["cluster.cattle.io"], "resources": ["clusterauthtokens"], "verbs": ["list"]});
    space.cluster.grant(&account, json!([rule]));
    let kubeconfig = space.cluster.kubeconfig(space.cluster.port, json!({"token": token}));
    assert_eq!(state(&space, &reserved, &["--kubeconfig", kubeconfig.to_str().unwrap()]), "unknown");
}
