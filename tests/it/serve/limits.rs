//! Past a limit the answer is quick and clear.

use std::{io::Read, net::TcpStream, process::Command};

use serde_json::json;

use crate::support::*;

#[test]
fn a_connection_past_the_limit_is_told_so_and_a_tunnel_counts_as_one() {
    let space = Space::new();
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({"limits": {"maxConnections": 1}}));
    let tunnel = proxy.raw().websocket(&space.watch(), &bearer(&login.token));
    proxy.http1().whoami(&login.token).assert_refusal(503, "limits.maxConnections");
    drop(tunnel);
    eventually("there is room again", || proxy.http1().whoami(&login.token).status == 201);
}

#[test]
fn a_stream_past_the_limit_is_refused_and_plain_requests_are_not() {
    let space = Space::new();
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({"limits": {"maxStreams": 1}}));
    let _watch = proxy.open(&space.watch(), &login.token);
    proxy.get(&space.watch(), &login.token).assert_refusal(503, "limits.maxStreams");
    assert_eq!(proxy.get("/openapi/v3", &login.token).status, 200);
}

#[test]
fn slow_handshakes_and_slow_headers_are_cut_off() {
    let limits = json!({"handshakeTimeout": "2s", "headerTimeout": "2s", "idleTimeout": "1h"});
    let proxy = Proxy::start(&Space::new(), json!({"limits": limits}));
    let mut silent = TcpStream::connect(("127.0.0.1", proxy.port)).unwrap();
    let mut first = proxy.raw();
    let mut later = proxy.raw();
    later.exchange("HEAD /", &[]);
    for connection in [&mut first, &mut later] {
        connection.write("GET / HTTP/1.1\r\nHost");
    }
    proxy.await_metric(r#"connection_errors_total{reason="handshake_timeout"}"#, 1.0);
    proxy.await_metric(r#"connection_errors_total{reason="header_timeout"}"#, 2.0);
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    assert_eq!([first, later].map(|connection| connection.into_stream().await_end()), ["", ""]);
}

#[test]
fn large_headers_fit_up_to_the_limit_over_both_protocols() {
    let space = Space::new();
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({}));
    let groups: Vec<_> = (0..400).map(|number| format!("group-{number}")).collect();
    let mut many = vec![("Impersonate-User", "u-many")];
    many.extend(groups.iter().map(|group| ("Impersonate-Group", group.as_str())));
    for client in [&*proxy, &proxy.http1()] {
        assert_eq!(client.whoami_with(&login.token, &many).user()["groups"].as_array().unwrap().len(), 401);
        assert_eq!(client.whoami_with(&login.token, &[("X-Large", &"x".repeat(200 << 10))]).status, 201);
        client.whoami(&"x".repeat(300 << 10)).assert_refusal(431, "limits.maxHeaderBytes");
    }
}

#[test]
fn an_apiserver_that_never_answers_is_given_up_on() {
    let space = Space::new();
    let front =
        StandIn::start(
            &space.cluster,
            |head| if head.uri.path() == "/slow" { Answer::Never } else { Answer::Real },
        );
    let login = space.login();
    let mut proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.configure(json!({"limits": {"responseTimeout": "200ms"}}));
    proxy.get("/slow", &login.token).assert_refusal(502, "did not answer within 200ms");
}

#[test]
fn a_users_rate_covers_all_their_tokens_and_nobody_elses() {
    let space = Space::new();
    let login = space.login();
    let other = space.login();
    let second_token = space.add_token(&login.user, json!({})).token;
    let mut proxy =
        Proxy::start(&space, json!({"limits": {"requestsPerSecondPerUser": 1, "burstPerUser": 1}}));
    eventually("the second token is limited by the first", || {
        let replies = [&login.token, &second_token].map(|token| proxy.whoami(token));
        let limited = replies[0].status == 201 && replies[1].status == 429;
        limited.then(|| replies[1].assert_refusal(429, "rate limit")).is_some()
            && replies[1].headers["retry-after"] == "1"
    });
    assert_eq!(proxy.whoami(&other.token).status, 201);
    proxy.configure(json!({"limits": null}));
    for _ in 0..5 {
        assert_eq!(proxy.whoami(&login.token).status, 201);
    }
}

#[test]
fn unauthenticated_clients_cannot_use_up_the_file_descriptors_and_running_out_does_not_end_the_process() {
    let space = Space::new();
    let mut limited = Command::new("sh");
    limited
        .args(["-c", r#"ulimit -n 80 && exec "$0" "$@""#])
        .arg(ace_proxy().get_program())
        .env("ACE_PROXY_WORKERS", "2");
    let login = space.login();
    let proxy = Proxy::spawn(&space, json!({}), limited).ready();
    let _strangers: Vec<_> =
        (0..120).map(|_| TcpStream::connect(("127.0.0.1", proxy.port)).unwrap()).collect();
    assert_eq!(proxy.whoami(&login.token).status, 201);
    let mut hogs = proxy.frames(0).unwrap();
    for _ in 0..120 {
        hogs.get(&space.core("configmaps/a/proxy"), &login.token);
    }
    hogs.send();
    proxy.process.await_log("Too many open files");
    drop(hogs);
    proxy.await_status(&login.token, 201);
    proxy.await_metric(r#"last_reload_successful{source="config"}"#, 1.0);
}
