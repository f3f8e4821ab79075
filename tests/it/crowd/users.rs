//! Callers who are logged in, and greedy.

use std::net::TcpStream;

use serde_json::json;

use super::setup::Crowd;
use crate::support::{
    frames::{DATA, END_HEADERS},
    *,
};

#[test]
fn whoever_has_every_stream_is_refused_more_and_gives_a_watch_to_somebody_else() {
    let mut crowd = Crowd::start(json!({"limits": {"maxStreams": 6}}));
    let Crowd { space, proxy, .. } = &crowd;
    let [greedy, other] = [(); 2].map(|()| space.administrator());
    let mut watches: Vec<_> = (0..4).map(|_| proxy.open(&space.watch(), &greedy.token)).collect();
    let mut tunnel = proxy.raw();
    let upgrade = ["Connection: Upgrade", "Upgrade: SPDY/3.1", &bearer(&greedy.token)];
    assert!(tunnel.exchange("POST /echo", &upgrade).starts_with("HTTP/1.1 101"));
    proxy.get(&space.watch(), &greedy.token).assert_refusal(503, "the limit is 6 (limits.maxStreams)");
    crowd.await_shortage("maxStreams", "refused");
    proxy.process.await_log(&format!(r#"holds_most="user {}" held=5"#, greedy.user));

    let _others = [(); 2].map(|()| proxy.open(&space.watch(), &other.token));
    for newest in watches.drain(2..) {
        assert!(newest.await_end().contains("limits.maxStreams"));
    }
    // Three against two: one more would only change who has more.
    proxy.get(&space.watch(), &other.token).assert_refusal(503, "limits.maxStreams");
    space.announce("kept");
    tunnel.write("kept\n");
    tunnel.into_stream().await_text("kept");
    watches[0].await_text("kept");
    crowd.assert_unharmed();
}

#[test]
fn whoever_has_every_connection_gives_an_idle_one_to_somebody_else() {
    let mut crowd = Crowd::start(json!({"limits": {"maxConnections": 5}}));
    let Crowd { space, proxy, .. } = &crowd;
    let greedy = space.administrator().token;
    let mut watch = proxy.http1().open(&space.watch(), &greedy);
    let _idle = [(); 3].map(|()| {
        let mut raw = proxy.raw();
        assert!(raw.exchange("HEAD /version", &[&bearer(&greedy)]).starts_with("HTTP/1.1 "));
        raw
    });
    let refused = proxy.http1().whoami(&greedy);
    refused.assert_refusal(503, "limits.maxConnections");
    assert_eq!(refused.headers["connection"], "close");
    assert_eq!(proxy.http1().whoami(&space.login().token).status, 201);
    crowd.await_shortage("maxConnections", "evicted");
    space.announce("kept");
    watch.await_text("kept");
    crowd.assert_unharmed();
}

#[test]
fn stalled_replies_stay_within_the_budget_and_the_log_names_their_user() {
    let mut crowd = Crowd::start(json!({}));
    let greedy = crowd.space.login();
    let mut held = Vec::new();
    for window in [0, 65_535, 1 << 30] {
        for _ in 0..4 {
            let mut client = crowd.proxy.frames(window).unwrap();
            for _ in 0..200 {
                client.get("/endless", &greedy.token);
            }
            client.round_trip();
            held.push(client);
        }
    }
    let stalled = |_| {
        let mut raw = crowd.proxy.raw();
        raw.exchange("GET /endless", &[&bearer(&greedy.token)]);
        raw
    };
    let _over_http1: Vec<_> = (0..100).map(stalled).collect();
    crowd.await_shortage("memoryBudgetMiB", "evicted");
    crowd.proxy.process.await_log(&format!(r#"holds_most="user {}""#, greedy.user));
    crowd.assert_unharmed();
}

#[test]
fn uploads_are_counted_and_their_refusal_names_the_limit() {
    let mut crowd = Crowd::start(json!({}));
    let greedy = crowd.space.login().token;
    let mut held = Vec::new();
    let refusal = loop {
        let mut client = crowd.proxy.frames(65_535).unwrap();
        let stream = client.head("POST", "/never", &greedy, END_HEADERS);
        for _ in 0..4 {
            client.push(DATA, 0, stream, &[b'x'; 16_000]);
        }
        assert!(client.round_trip() && held.len() < 400);
        held.push(client);
        let reply = crowd.proxy.whoami(&greedy);
        if reply.status != 201 {
            break reply;
        }
    };
    refusal.assert_refusal(503, "(limits.memoryBudgetMiB)");
    crowd.assert_unharmed();
    drop(held);
    crowd.proxy.await_status(&greedy, 201);
}

#[test]
fn all_that_was_charged_is_given_back() {
    let space = Space::new();
    let token = space.administrator().token;
    let audit = json!({"level": 3, "path": space.cluster.folder().join(unique("audit"))});
    let proxy = Proxy::start(&space, json!({"audit": audit}));
    let held = || {
        ["users", "strangers"].map(|holder| {
            proxy.admin.metric(&format!(r#"ace_proxy_memory_held_bytes{{holder="{holder}"}}"#)).unwrap()
        })
    };
    let client = Endpoint::http2(proxy.port, space.cluster.ca.client_config(None));
    let busy = || {
        let large = json!({"metadata": {"generateName": "a"}, "data": {"k": "x".repeat(200_000)}});
        assert_eq!(client.send("POST", &space.core("configmaps"), &token, &large).status, 201);
        assert_eq!(client.whoami_with(&token, &[("Impersonate-User", "a")]).status, 201);
        client.open(&space.watch(), &token)
    };
    let open = (
        busy(),
        proxy.raw().websocket(&space.watch(), &bearer(&token)),
        TcpStream::connect(("127.0.0.1", proxy.port)),
    );
    eventually("both hold something", || held().iter().all(|&bytes| bytes > 0.0));
    drop(open);
    eventually("an idle connection holds little", || held()[0] < 100_000.0);
    drop(client);
    eventually_eq("nothing is held", held, [0.0; 2]);
}

#[test]
fn an_upload_in_small_pieces_costs_about_its_size() {
    let crowd = Crowd::start(json!({}));
    let token = crowd.space.login().token;
    let before = crowd.proxy.process.peak_kib();
    let mut raw = crowd.proxy.raw();
    raw.0.sock.set_nodelay(true).unwrap();
    raw.write(format!(
        "POST /version HTTP/1.1\r\nHost: a\r\n{}\r\nContent-Length: 20000\r\n\r\n",
        bearer(&token)
    ));
    trickle(&mut raw.0, 20_000);
    eventually("it is sent on", || !crowd.front.seen("/version").is_empty());
    assert!(crowd.proxy.process.peak_kib() - before < 8 << 10);
}
