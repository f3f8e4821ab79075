//! `--client-kubeconfig`: a user's kubeconfig, tried as that user.

use std::{
    fs,
    path::PathBuf,
    thread,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use crate::support::{
    Answer, Authority, Cluster, Pair, Report, StandIn, ace_proxy, doctor, free_port, unique, wrapped_base64,
};

const TOKEN: &str = "kubeconfig-u-a:hush";

/// Writes a kubeconfig as Rancher does. Its current context goes through Rancher, where nothing listens.
pub fn rancher_kubeconfig(
    cluster: &Cluster,
    port: u16,
    ca: Option<&str>,
    user: Value,
    more: &str,
) -> PathBuf {
    let wrapped = ca.map(|pem| format!("certificate-authority-data: \"{}\"", wrapped_base64(pem)));
    let ca = wrapped.unwrap_or_default();
    let closed = free_port();
    let yaml = format!(
        r#"apiVersion: v1
kind: Config
clusters:
- name: "prod"
  cluster:
    server: "https://127.0.0.1:{closed}/k8s/clusters/c-m-1"
- name: "prod-fqdn"
  cluster:
    server: "https://127.0.0.1:{port}"
    {ca}
    {more}

users:
- name: "prod"
  user: {user}

contexts:
- name: "prod"
  context: {{user: "prod", cluster: "prod"}}
- name: "prod-fqdn"
  context: {{user: "prod", cluster: "prod-fqdn"}}

current-context: "prod"
"#
    );
    let path = cluster.folder().join(unique("rancher"));
    fs::write(&path, format!("\u{feff}{}", yaml.replace('\n', "\r\n"))).unwrap();
    path
}

/// Runs `doctor` on a user's kubeconfig, with no other access.
pub fn examine(file: PathBuf) -> Report {
    let report = doctor(ace_proxy(), &["--client-kubeconfig".into(), file]);
    assert!(!report.mentions("hush"), "{report:#?}");
    report
}

pub fn try_port(cluster: &Cluster, port: u16, token: &str) -> Report {
    examine(rancher_kubeconfig(cluster, port, Some(&cluster.ca.pem()), json!({"token": token}), ""))
}

#[test]
fn the_ace_context_is_found_and_tried_with_no_other_access() {
    let cluster = Cluster::shared();
    try_port(&cluster, cluster.port, Cluster::ADMIN)
        .assert_passes()
        .assert_has("warn", "client.context", "--context prod-fqdn")
        .assert_has("ok", "client.login", "[prod-fqdn] the apiserver knows the user as admin");
}

#[test]
fn a_kubeconfig_that_is_unusable_or_has_no_ace_context_says_so() {
    let cluster = Cluster::shared();
    for (from, to, check, cause) in [
        ("{user: \"prod\", cluster: \"prod-fqdn\"}", "{cluster: prod}", "client.context", "no ACE context"),
        ("cluster: \"prod-fqdn\"}", "cluster: gone}", "client.kubeconfig", "no cluster named"),
        ("{\"token\":\"kubeconfig-u-a:hush\"}", TOKEN, "client.kubeconfig", ", line "),
        ("https://127.0.0.1:1\"", "http://127.0.0.1:1\"", "client.kubeconfig", "https://"),
        ("https://127.0.0.1:1\"", "https://u:hush@127.0.0.1:1\"", "client.kubeconfig", "https://"),
        ("-data: \"", "-data: \"!", "client.ca", "not base64"),
    ] {
        let file = rancher_kubeconfig(&cluster, 1, Some(&cluster.ca.pem()), json!({"token": TOKEN}), "");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(from, to)).unwrap();
        examine(file).assert_fails_only(check, cause);
    }
    examine("/nonexistent".into()).assert_fails_only("client.kubeconfig", "cannot read");
}

#[test]
fn a_server_that_is_not_verified_is_named_and_never_sent_the_token() {
    let cluster = Cluster::shared();
    let ca = cluster.ca.pem();
    let other = Authority::new(cluster.folder()).pem();
    let misnamed = cluster.ca.issue_with("ace", |params| {
        params.subject_alt_names = vec![rcgen::SanType::DnsName("ace.example.com".try_into().unwrap())];
    });
    let expired = cluster.ca.issue_until("ace", SystemTime::now() - Duration::from_hours(1));
    let attempt = |pair: &Pair, ca: Option<&str>| {
        let server = StandIn::https(pair, |_| Answer::Text(200, String::new()));
        let report = examine(rancher_kubeconfig(&cluster, server.port, ca, json!({"token": TOKEN}), ""));
        assert!(server.requests().is_empty());
        report
    };
    attempt(&cluster.server, None).assert_fails_only("client.ca", "has no CA");
    attempt(&cluster.server, Some(&other)).assert_fails_only("client.ca", "did not sign");
    attempt(&misnamed, Some(&ca)).assert_fails_only(
        "client.name",
        "127.0.0.1 is missing from the certificate, which has ace.example.com",
    );
    attempt(&expired, Some(&ca)).assert_fails_only("client.expiry", "expired");
    assert_eq!(attempt(&misnamed, Some(&other)).failures(), ["client.ca", "client.name"]);
    assert_eq!(attempt(&expired, Some(&other)).failures(), ["client.ca", "client.expiry"]);
}

#[test]
fn whatever_else_kubectl_takes_works() {
    let cluster = Cluster::shared();
    let ca = cluster.ca.pem();
    let leaf = fs::read_to_string(&cluster.server.cert).unwrap();
    let token = json!({"token": Cluster::ADMIN});
    let pair = cluster.ca.issue("ann");
    let credential = json!({"status": {"token": Cluster::ADMIN}}).to_string();
    let plugin = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "echo", "args": [credential]}});
    for (ca, user, more, name) in [
        (Some(&leaf), token.clone(), "", "admin"),
        (Some(&ca), token.clone(), "tls-server-name: localhost", "admin"),
        (None, token, "insecure-skip-tls-verify: true", "admin"),
        (Some(&ca), json!({"client-certificate": pair.cert, "client-key": pair.key}), "", "ann"),
        (Some(&ca), plugin, "", "admin"),
    ] {
        let file = rancher_kubeconfig(&cluster, cluster.port, ca.map(String::as_str), user, more);
        examine(file).assert_passes().assert_has("ok", "client.login", name);
    }
}

#[test]
fn the_kubeconfigs_proxy_is_used() {
    let cluster = Cluster::shared();
    let proxy = StandIn::connect_proxy(cluster.port);
    let more = format!("proxy-url: http://u:hush@127.0.0.1:{}", proxy.port);
    let user = json!({"token": Cluster::ADMIN});
    examine(rancher_kubeconfig(&cluster, cluster.port, Some(&cluster.ca.pem()), user, &more)).assert_passes();
    assert_eq!(proxy.connect_targets()[0], format!("127.0.0.1:{}", cluster.port));
}

#[test]
fn each_kind_of_wrong_port_is_told_apart() {
    let cluster = Cluster::shared();
    let plain = StandIn::plain(|_| Answer::Text(400, String::new()));
    let silent = StandIn::silent();
    let hanging = StandIn::https(&cluster.server, |_| Answer::Never);
    let web_server = StandIn::https(&cluster.server, |_| Answer::Text(404, "<html>".into()));
    let cases = [
        (free_port(), "client.connection", "refused"),
        (plain.port, "client.connection", "does not speak TLS"),
        (silent.port, "client.connection", "did not finish the TLS handshake"),
        (hanging.port, "client.login", "did not answer"),
        (web_server.port, "client.login", "not as Kubernetes does"),
        (cluster.port, "client.login", "the apiserver's own port"),
    ];
    thread::scope(|scope| {
        for (port, check, cause) in cases {
            let cluster = &cluster;
            scope.spawn(move || {
                try_port(cluster, port, TOKEN).assert_fails_only(check, cause);
            });
        }
    });
}

#[test]
fn a_server_that_repeats_the_token_does_not_get_it_printed() {
    let cluster = Cluster::shared();
    let server = StandIn::https(&cluster.server, |head| {
        let message = head.headers["authorization"].to_str().unwrap();
        Answer::Text(500, json!({"kind": "Status", "message": message}).to_string())
    });
    try_port(&cluster, server.port, TOKEN).assert_fails_only("client.login", "Bearer [redacted]");
}
