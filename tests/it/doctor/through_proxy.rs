//! A user's kubeconfig, with the proxy itself at the other end.

use serde_json::json;

use super::client::{examine, rancher_kubeconfig, try_port};
use crate::support::{Authority, Proxy, Space, doctor, stamp};

#[test]
fn the_proxys_verdict_is_passed_on_with_the_next_step() {
    let space = Space::new();
    let good = space.login_with(json!({"groups": ["devs"]}), json!({}));
    let expired = space.login_with(json!({}), json!({"expiresAt": stamp(-1)}));
    let cluster = &space.cluster;
    let mut proxy = Proxy::start(&space, json!({}));

    let report = try_port(cluster, proxy.port, &good.token);
    report.assert_passes().assert_has("ok", "client.login", &format!("{}, in the groups devs", good.user));
    assert!(!report.mentions(&good.secret));
    try_port(cluster, proxy.port, &expired.token).assert_fails_only("client.login", "expired");
    try_port(cluster, proxy.port, "unsynced:hush").assert_fails_only("client.login", "--token-name unsynced");
    try_port(cluster, proxy.port, "").assert_fails_only("client.login", "has no token");
    try_port(cluster, proxy.admin_port, &good.token).assert_fails_only("client.connection", "admin port");

    proxy.configure(json!({"authentication": {"passthrough": true}}));
    try_port(cluster, proxy.port, "hush").assert_fails_only("client.login", "passed through");

    proxy.configure(json!({"enabled": false}));
    try_port(cluster, proxy.port, &good.token).assert_fails_only("client.login", "ace-proxy answers 503");
}

#[test]
fn with_admin_access_the_kubeconfigs_token_is_looked_up_in_the_same_run() {
    let space = Space::new();
    let login = space.login();
    let cluster = &space.cluster;
    let proxy = Proxy::start(&space, json!({}));
    let user = json!({"token": format!("ext/{}:hush", login.name)});
    let file = rancher_kubeconfig(cluster, proxy.port, Some(&cluster.ca.pem()), user, "");
    let args = ["--client-kubeconfig".into(), file, "--kubeconfig".into(), cluster.admin_kubeconfig.clone()];
    let report = doctor(space.ace_proxy(), &args);
    assert_eq!(
        report.assert_has("fail", "token.secret", "does not match").failures(),
        ["token.secret", "client.login"]
    );
}

#[test]
fn a_missing_or_foreign_client_certificate_is_named() {
    let space = Space::new();
    let login = space.login();
    let cluster = &space.cluster;
    let proxy =
        Proxy::start(&space, json!({"tls": {"clientAuth": "required", "clientCAFile": cluster.ca.file}}));
    let with = |authority: &Authority| {
        let pair = authority.issue("laptop");
        let user = json!({"token": login.token, "client-certificate": pair.cert, "client-key": pair.key});
        examine(rancher_kubeconfig(cluster, proxy.port, Some(&cluster.ca.pem()), user, ""))
    };
    try_port(cluster, proxy.port, &login.token)
        .assert_fails_only("client.certificate", "requires a client certificate");
    with(&Authority::new(cluster.folder())).assert_fails_only("client.certificate", "refuses");
    with(&cluster.ca).assert_passes();
}
