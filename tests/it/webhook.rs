//! `ace-proxy webhook`, in kube-api-auth's place.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const V1: &str = "authentication.k8s.io/v1";

fn start(space: &Space, command: &mut Command, listen_flag: &str) -> (Process, Endpoint) {
    let port = free_port();
    let process =
        Process::spawn(command.args([listen_flag, &format!("127.0.0.1:{port}")]), space.cluster.folder());
    let webhook = Endpoint::plain(port);
    eventually_eq("it is up", || webhook.get("/healthcheck", "").status, 200);
    (process, webhook)
}

fn review(webhook: &Endpoint, version: &str, token: &str) -> Reply {
    webhook.send(
        "POST",
        "/v1/authenticate",
        "",
        &json!({"apiVersion": version, "kind": "TokenReview", "spec": {"token": token}}),
    )
}

#[test]
fn a_locked_user_is_not_authenticated_and_the_log_says_why() {
    let space = Space::new();
    let login = space.login();
    let (process, webhook) =
        start(&space, space.ace_proxy().args(["webhook", "--require-locks"]), "--listen");
    let is_authenticated = || {
        review(&webhook, V1, &login.token).json()["status"].get("authenticated").cloned().unwrap_or_default()
    };
    eventually_eq("the user gets in", is_authenticated, true);
    invoke::ace(&space, &["lock", "create", "--user", &login.user, "--reason", "ticket 4711"]).ok();
    eventually_eq("the user is locked out", is_authenticated, false);
    process.await_log("ticket 4711");
}

#[test]
fn every_token_gets_an_answer_in_the_version_that_was_asked() {
    let space = Space::new();
    let login = space.login_with(json!({"groups": ["devs"]}), json!({}));
    let [expired, master] =
        [(json!({}), json!({"expiresAt": stamp(-1)})), (json!({"groups": ["system:masters"]}), json!({}))]
            .map(|(user, token)| space.login_with(user, token).token);
    let admin = free_port();
    let mut command = space.ace_proxy();
    let (mut process, webhook) =
        start(&space, command.args(["webhook", &format!("--admin-listen=127.0.0.1:{admin}")]), "--listen");
    eventually_eq("it is ready", || Endpoint::plain(admin).get("/readyz", "").status, 200);
    for version in [V1, "authentication.k8s.io/v1beta1"] {
        let user =
            json!({"username": login.user, "groups": ["devs"], "extra": {"requesttokenid": [login.name]}});
        let expected = json!({"apiVersion": version, "kind": "TokenReview", "status": {"authenticated": true, "user": user}});
        assert_eq!(review(&webhook, version, &login.token).json(), expected);
        for token in ["", "foreign", "token-a:b", &expired, &master] {
            let reply = review(&webhook, version, token);
            assert_eq!(
                (reply.status, &reply.json()["status"]["authenticated"]),
                (200, &json!(false)),
                "{token}"
            );
        }
    }
    assert!(review(&webhook, V1, &expired).text.contains("expired"));
    space.cluster.delete(&space.token_path(&login.name));
    eventually("it is revoked", || {
        review(&webhook, V1, &login.token).json()["status"]["authenticated"] == false
    });
    process.signal(Signal::TERM);
    assert_eq!(process.await_exit(), Some(0));
}

#[test]
fn a_cache_that_is_not_loaded_is_503_and_bad_input_is_named() {
    let space = Space::new();
    let nowhere = space.cluster.kubeconfig(free_port(), json!({}));
    let (_process, webhook) =
        start(&space, space.ace_proxy().args(["webhook", "--kubeconfig"]).arg(nowhere), "--listen");
    review(&webhook, V1, "token-a:b").assert_refusal(503, "token cache");
    review(&webhook, "v2", "token-a:b").assert_refusal(400, "not a TokenReview");
    webhook.send("POST", "/v1/authenticate", "", &Value::Null).assert_refusal(400, "not a TokenReview");
    review(&webhook, V1, &"x".repeat(1 << 20)).assert_refusal(413, "1 MiB");
    webhook.get("/v1/authenticate", "").assert_refusal(405, "POST");
}

#[test]
fn under_kube_api_auths_name_it_installs_the_crds_and_serves_a_real_apiserver() {
    let cluster = Cluster::start(&[]);
    let space = cluster.space();
    let link = cluster.folder().join("kube-api-auth");
    std::os::unix::fs::symlink(ace_proxy().get_program(), &link).unwrap();
    let mut command = Command::new(link);
    command
        .args(["--debug", "-namespace", &space.name, "--kubeconfig"])
        .arg(&cluster.admin_kubeconfig)
        .arg("serve");
    let (_process, webhook) = start(&space, &mut command, "-l");
    eventually_eq("the cache is loaded", || review(&webhook, V1, "token-a:b").status, 200);
    let login = space.login();

    let config = cluster.kubeconfig(0, json!({}));
    let text = std::fs::read_to_string(&config).unwrap();
    replace_file(&config, text.replace("https://127.0.0.1:0", &format!("{}/v1/authenticate", webhook.url)));
    cluster.restart_apiserver(&[&format!("--authentication-token-webhook-config-file={}", config.display())]);
    assert_eq!(cluster.api.whoami(&login.token).user()["username"], login.user);
    assert_eq!(cluster.api.whoami(&format!("{}:wrong", login.name)).status, 401);
}

#[test]
fn a_review_in_small_pieces_costs_about_its_size_and_a_flood_displaces_no_apiserver() {
    raise_open_file_limit();
    let space = Space::new();
    let token = space.login().token;
    let (process, webhook) = start(&space, space.ace_proxy().arg("webhook"), "--listen");
    let connect = || TcpStream::connect(webhook.url.trim_start_matches("http://")).unwrap();
    eventually_eq("it is ready", || review(&webhook, V1, &token).status, 200);
    let body = json!({"kind": "TokenReview", "spec": {"token": token}}).to_string();
    let mut apiserver = connect();
    apiserver.set_nodelay(true).unwrap();
    let mut ask = |padding: usize| {
        let length = body.len() + padding;
        write!(
            apiserver,
            "POST /v1/authenticate HTTP/1.1\r\nHost: a\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        trickle(&mut apiserver, padding);
        let mut answer = [0; 4096];
        let length = apiserver.read(&mut answer).unwrap();
        assert!(String::from_utf8_lossy(&answer[..length]).contains(r#""authenticated":true"#));
    };
    let before = process.peak_kib();
    ask(10_000);
    assert!(process.peak_kib() - before < 8 << 10);

    let _flood: Vec<_> = (0..4500).map(|_| connect()).collect();
    process.await_log("closed_stranger");
    ask(0);
}
