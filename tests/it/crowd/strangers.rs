//! Callers with no token.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use serde_json::json;

use super::setup::Crowd;
use crate::support::{frames::END_STREAM, *};

fn bare(port: u16, count: usize) -> Vec<TcpStream> {
    (0..count).map(|_| TcpStream::connect(("127.0.0.1", port)).unwrap()).collect()
}

#[test]
fn bare_connections_lock_nobody_out_and_the_oldest_go() {
    let mut crowd = Crowd::start(json!({"limits": {"maxConnections": 100, "handshakeTimeout": "1h"}}));
    let mut held = bare(crowd.proxy.port, 1000);
    assert_eq!(held[0].read(&mut [0]).unwrap(), 0);
    crowd.await_shortage("maxConnections", "closed_stranger");
    crowd.proxy.process.await_log(r#"holds_most="strangers""#);
    crowd.assert_unharmed();
}

#[test]
fn unread_refusals_stay_within_the_budget() {
    let mut crowd = Crowd::start(json!({}));
    let unread = |_| {
        let mut client = crowd.proxy.frames(0).ok()?;
        for _ in 0..1000 {
            client.get("/", "");
        }
        client.round_trip();
        Some(client)
    };
    let _held: Vec<_> = (0..50).map(unread).collect();
    crowd.await_shortage("memoryBudgetMiB", "closed_stranger");
    crowd.assert_unharmed();
}

#[test]
fn half_sent_headers_stay_within_the_budget_and_go_before_a_modest_stranger() {
    let mut crowd = Crowd::start(json!({"limits": {"headerTimeout": "1h"}}));
    let mut modest = crowd.proxy.raw();
    let over_http1 = |_| {
        let mut raw = crowd.proxy.raw();
        let _ = raw.0.write_all(format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(500_000)).as_bytes());
        raw
    };
    // Each byte is a whole line, from HPACK's static table.
    let over_http2 = |_| {
        let mut client = crowd.proxy.frames(0).unwrap();
        let stream = client.head("GET", "/", "", END_STREAM);
        client.push(9, 0, stream, &[0x80 | 21; 14_000]);
        client.send();
        client
    };
    let _held: (Vec<_>, Vec<_>) = (0..200).map(|number| (over_http1(number), over_http2(number))).unzip();
    crowd.await_shortage("memoryBudgetMiB", "closed_stranger");
    assert!(
        modest.exchange("GET /version", &[&bearer(&crowd.space.login().token)]).starts_with("HTTP/1.1 200")
    );
    crowd.assert_unharmed();
}

#[test]
fn a_full_admin_port_still_answers_the_probes() {
    let mut crowd = Crowd::start(json!({}));
    let _silent = bare(crowd.proxy.admin_port, 1500);
    let mut slow = bare(crowd.proxy.admin_port, 1500);
    for stream in &mut slow {
        let _ = stream.write_all(format!("GET / HTTP/1.1\r\nX: {}", "x".repeat(30_000)).as_bytes());
    }
    for path in ["/healthz", "/readyz"] {
        assert_eq!(Endpoint::plain(crowd.proxy.admin_port).get(path, "").text, "ok\n");
    }
    crowd.assert_unharmed();
}

#[test]
fn a_connection_on_which_nobody_logs_in_gets_little_time() {
    let limits = json!({"headerTimeout": "1s", "idleTimeout": "1h"});
    let crowd = Crowd::start(json!({"limits": limits, "authentication": {"passthrough": true}}));
    let (_, account) = crowd.space.service_account();
    let [mut idle, mut busy, mut welcome] = [(); 3].map(|()| crowd.proxy.raw());
    assert!(welcome.exchange("HEAD /version", &[&bearer(&account)]).starts_with("HTTP/1.1 "));
    // The apiserver would give up on the second path before it looks at the token.
    for request in ["HEAD /version", "HEAD /api/v1/watch"] {
        assert!(idle.exchange(request, &[&bearer("nonsense")]).starts_with("HTTP/1.1 401"));
    }
    eventually("it is told to go", || busy.exchange("HEAD /", &[]).contains("connection: close"));
    idle.into_stream().await_end();
    assert!(welcome.exchange("HEAD /version", &[&bearer(&account)]).starts_with("HTTP/1.1 "));
}

#[test]
fn an_error_repeats_only_a_line_of_its_input() {
    let crowd = Crowd::start(json!({}));
    let long = "x".repeat(100_000);
    let token = crowd.space.login().token;
    let replies = [
        crowd.proxy.whoami(&format!("{long}:secret")),
        crowd.proxy.whoami_with(&token, &[("Impersonate-User", &long)]),
        crowd.proxy.whoami_with(&token, &[("Impersonate-User", &format!("a\t{long}"))]),
    ];
    replies[2].assert_refusal(400, "holds a control character");
    crowd.proxy.process.await_log("holds a control character");
    let config = crowd.space.cluster.folder().join(unique("config"));
    replace_file(&config, json!({"tls": {"clientAuth": long}}).to_string());
    let commands = [
        run(ace_proxy().arg("check-config").arg(config), ""),
        run(ace_proxy().args(["token", "create", "--ttl", &long]), ""),
        run(ace_proxy().args(["token", "list", "--kubeconfig", &long]), ""),
    ];
    let errors = replies.map(|reply| reply.text).into_iter().chain(commands.map(|done| done.stderr));
    for error in errors.chain([crowd.proxy.process.log()]) {
        assert!(!error.is_empty() && !error.contains(&long[..200]), "{error:.400}");
    }
}
