//! The cluster, and the proxy's own settings and rights in it.

use std::{
    fs, thread,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use crate::support::{
    Answer, Authority, CRDS, Cluster, Report, Space, StandIn, ace_proxy, doctor, free_port, run, sha3_hash,
    unique,
};

const NO_ARGS: &[&str] = &[];

fn as_user(space: &Space, port: u16, user: Value) -> Report {
    doctor(space.ace_proxy(), &["--kubeconfig".into(), space.cluster.kubeconfig(port, user)])
}

/// Runs `doctor --config`, with no cluster in the environment, so that only the file can name one.
fn with_config(space: &Space, token: &str, mut config: Value, args: &[&str]) -> Report {
    let cluster = &space.cluster;
    let file = space.cluster.folder().join(unique("config"));
    if config["tls"].is_null() {
        config["tls"] = json!({"certFile": cluster.server.cert, "keyFile": cluster.server.key});
    }
    config["listen"] = "127.0.0.1:0".into();
    config["admin"]["listen"] = "127.0.0.1:0".into();
    config["namespace"] = json!(space.name);
    config["upstream"] = json!({"kubeconfig": cluster.kubeconfig(cluster.port, json!({"token": token}))});
    fs::write(&file, config.to_string()).unwrap();
    doctor(ace_proxy(), &[&["--config", file.to_str().unwrap()], args].concat())
}

#[test]
fn a_healthy_cluster_passes_with_one_line_a_finding() {
    let space = Space::new();
    let login = space.login_with(json!({"groups": ["a\u{202e}b"]}), json!({}));
    let report = doctor(space.ace_proxy(), &["--token-name", &login.name]);
    report.assert_has("ok", "records.tokens", "usable: 1").assert_has("ok", "cluster.credential", "admin");
    let text = run(space.ace_proxy().args(["doctor", "--token-name", &login.name]), "").ok();
    report.assert_has("warn", "proxy.running", "no running proxy");
    assert_eq!(text.lines().filter(|line| line.starts_with("ok ")).count(), report.0.len() - 1, "{text}");
    assert!(text.is_ascii() && text.lines().count() == report.0.len(), "{text}");
}

#[test]
fn missing_crds_are_named_and_nothing_is_ever_written() {
    let folder = tempfile::tempdir().unwrap();
    let [policy, log] = ["policy", "log"].map(|name| folder.path().join(name).display().to_string());
    let rules = json!([{"level": "Metadata", "users": ["the-proxy"]}]);
    fs::write(
        &policy,
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string(),
    )
    .unwrap();
    let space = Cluster::start(&["--audit-policy-file", &policy, "--audit-log-path", &log]).space();

    let report = with_config(&space, Cluster::PROXY, json!({}), &[]);
    report.assert_fails_only("cluster.crds", "clusterauthtokens").assert_has(
        "fail",
        "cluster.crds",
        "clusteruserattributes",
    );
    assert_eq!(space.cluster.get(CRDS)["items"], json!([]));

    space.cluster.define_ace();
    with_config(&space, Cluster::PROXY, json!({}), &["--token-name", &space.login().token]).assert_passes();
    let log = fs::read_to_string(log).unwrap();
    assert!(log.contains("clusterauthtokens/token-"), "{log}");
    for event in log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        let is_question =
            event["objectRef"]["resource"].as_str().is_some_and(|it| it.starts_with("selfsubject"));
        assert!(event["verb"] == "get" || event["verb"] == "list" || is_question, "{event}");
    }
}

#[test]
fn an_empty_namespace_warns_and_a_missing_one_fails() {
    let space = Space::new();
    doctor(space.ace_proxy(), NO_ARGS).assert_passes().assert_has("warn", "records.tokens", "not mirroring");
    doctor(space.ace_proxy(), &["-n", "absent"]).assert_fails_only("records.tokens", "does not exist");
}

#[test]
fn malformed_and_orphaned_records_are_named_and_fail_no_other_token() {
    let space = Space::new();
    let good = space.login();
    let malformed = space.add_token(&good.user, json!({"expiresAt": "soon"}));
    let userless = space.add_token("nobody", json!({}));
    space.add_token_object("hashless", &good.user, json!({}));
    space.add_hash_secret("lone-secret", &sha3_hash("s"));
    space.add_hash_secret("unrelated", "a checksum");
    space.add_user("bad-user", json!({"groups": 1}));
    space.add_user("root", json!({"groups": ["system:masters"]}));

    let report = doctor(space.ace_proxy(), &["--token-name", &good.name]);
    report.assert_passes().assert_has("ok", "records.tokens", "4, of which usable: 1");
    for (check, text) in [
        ("records.malformed", format!("tokens: {}", malformed.name)),
        ("records.malformed", "attributes: bad-user".into()),
        ("records.reserved", "name: root".into()),
        ("records.orphaned", format!("no attribute: {}", userless.name)),
        ("records.orphaned", "in a Secret: hashless".into()),
        ("records.orphaned", "no token: lone-secret".into()),
    ] {
        report.assert_has("warn", check, &text);
    }
    assert!(!report.mentions("unrelated"), "{report:#?}");
}

#[test]
fn missing_permissions_are_named_with_what_they_cost() {
    let space = Space::new();
    let (account, token) = space.service_account();
    let examine = |config| with_config(&space, &token, config, &[]);
    let grant = |verbs: &[&str], resources: &[&str]| {
        space.cluster.grant(&account, json!([{"apiGroups": ["*"], "resources": resources, "verbs": verbs}]));
    };
    examine(json!({})).assert_has("fail", "cluster.rights", "watch secrets").assert_has(
        "ok",
        "cluster.crds",
        "served",
    );

    grant(
        &["get", "list", "watch"],
        &["clusterauthtokens", "clusteruserattributes", "secrets", "configmaps", "acelocks"],
    );
    grant(&["impersonate"], &["users", "groups", "userextras/principalid", "userextras/username"]);
    examine(json!({}))
        .assert_fails_only("cluster.rights", "may not impersonate userextras/requesttokenid, so");

    grant(&["impersonate"], &["userextras/requesttokenid"]);
    examine(json!({})).assert_passes().assert_has("warn", "cluster.rights", "--as").assert_has(
        "warn",
        "cluster.rights",
        "patch",
    );
    let certificates = json!({"authentication": {"clientCertificates": true}});
    examine(certificates).assert_fails_only("cluster.rights", "credential-id");
}

#[test]
fn a_credential_that_is_absent_refused_expired_or_expiring_is_named() {
    let space = Space::new();
    let port = space.cluster.port;
    let until = |end| {
        let pair = space.cluster.ca.issue_until("somebody", end);
        as_user(&space, port, json!({"client-certificate": pair.cert, "client-key": pair.key}))
    };
    until(SystemTime::now() - Duration::from_hours(1)).assert_has("fail", "cluster.expiry", "expired");
    until(SystemTime::now() + Duration::from_hours(1)).assert_has("warn", "cluster.expiry", "expires soon");
    as_user(&space, port, json!({})).assert_fails_only("cluster.credential", "system:anonymous");
    let refused = as_user(&space, port, json!({"token": "hush-hush"}));
    assert!(!refused.assert_fails_only("cluster.credential", "refuses").mentions("hush"));
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "false"}});
    as_user(&space, port, plugin).assert_fails_only("cluster.credential", "exec plugin");
}

#[test]
fn a_cluster_that_is_absent_foreign_or_silent_ends_in_a_finding() {
    let space = Space::new();
    doctor(ace_proxy(), NO_ARGS).assert_fails_only("cluster.kubeconfig", "KUBECONFIG");
    let pair = &space.cluster.server;
    let stranger = Authority::new(space.cluster.folder()).issue("other");
    let foreign = StandIn::https(&stranger, |_| Answer::Never);
    let web_server = StandIn::https(pair, |_| Answer::Text(200, "<html>".into()));
    let silent = StandIn::silent();
    let hanging = StandIn::https(pair, |_| Answer::Never);
    let unfinished = StandIn::https(pair, |_| Answer::Open("{".into()));
    let cases = [
        (free_port(), "refused"),
        (foreign.port, "certificate"),
        (web_server.port, "not the JSON"),
        (silent.port, "timed out"),
        (hanging.port, "did not answer"),
        (unfinished.port, "did not answer"),
    ];
    thread::scope(|scope| {
        for (port, cause) in cases {
            let space = &space;
            scope.spawn(move || {
                as_user(space, port, json!({"token": "t"})).assert_fails_only("cluster.reachable", cause);
            });
        }
    });
}

#[test]
fn a_config_file_brings_its_own_credential_namespace_and_reserved_names() {
    let space = Space::new();
    let login = space.login_with(json!({"groups": ["system:masters"]}), json!({}));
    let examine = |config| with_config(&space, Cluster::PROXY, config, &["--token-name", &login.name]);
    examine(json!({})).assert_fails_only("token.reserved", "system:masters");
    examine(json!({"authentication": {"allowReserved": ["system:masters"]}})).assert_passes().assert_has(
        "ok",
        "cluster.credential",
        "the-proxy",
    );
}

#[test]
fn a_config_file_is_judged_too() {
    let space = Space::new();
    let examine = |config| with_config(&space, Cluster::PROXY, config, &[]);
    let good = &space.cluster.server;
    let old = space.cluster.ca.issue_until("old", SystemTime::UNIX_EPOCH + Duration::from_hours(400_000));
    examine(json!({"enabeld": true})).assert_fails_only("config.file", "enabeld");
    examine(json!({"enabled": false})).assert_fails_only("config.enabled", "switched off");
    examine(json!({"tls": {"certFile": old.cert, "keyFile": old.key}}))
        .assert_fails_only("config.tls", "expired");
    examine(json!({"tls": {"certFile": good.cert, "keyFile": old.key}}))
        .assert_fails_only("config.tls", "tls.keyFile");
    examine(json!({"tls": {"certFile": good.cert, "keyFile": good.key}})).assert_has(
        "ok",
        "config.tls",
        "valid",
    );
}

#[test]
fn a_management_cluster_that_cannot_be_reached_hides_no_other_finding() {
    let space = Space::new();
    let nowhere = space.cluster.kubeconfig(free_port(), json!({"token": "t"}));
    doctor(
        space.ace_proxy(),
        &["--management-kubeconfig", nowhere.to_str().unwrap(), "--token-name", &space.login().name],
    )
    .assert_fails_only("management.reachable", "refused")
    .assert_has("ok", "token.record", "exists");
}

#[test]
fn a_way_around_a_lock_is_named() {
    let space = Cluster::start(&[]).space_named("cattle-system");
    space.cluster.define_ace();
    let login = space.login();
    let labels = json!({"app": "auth"});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "auth", "image": "kube-api-auth"}]}});
    let daemon_set = json!({"metadata": {"name": "kube-api-auth"}, "spec": {"selector": {"matchLabels": labels}, "template": pod}});
    space.cluster.post("/apis/apps/v1/namespaces/cattle-system/daemonsets", daemon_set);
    assert!(!doctor(space.ace_proxy(), NO_ARGS).mentions("cluster.bypass"));
    run(space.ace_proxy().args(["lock", "create", "--user", &login.user, "--reason", "test"]), "").ok();
    doctor(space.ace_proxy(), NO_ARGS).assert_has("warn", "cluster.bypass", "kube-api-auth takes");
}

#[test]
fn a_login_name_stands_for_its_principal_and_its_user() {
    let space = Space::new();
    let extras = json!({"okta": {"principalid": ["okta_user://7"], "username": ["ann@example.com"]}});
    space.login_with(json!({"extraByProvider": extras}), json!({}));
    doctor(space.ace_proxy(), &["--principal", "Ann@example.com"]).assert_has(
        "fail",
        "sign-in.person",
        "okta_user://7",
    );
    doctor(space.ace_proxy(), &["--user", "ann@example.com"]).assert_has("ok", "user.access", "by a token");
}
