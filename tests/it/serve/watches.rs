//! Watches share connections to the apiserver.

use std::fs;

use serde_json::json;

use crate::support::{frames::HEADERS, *};

#[test]
fn watches_share_connections_give_their_buffers_back_and_wait_for_no_stalled_one() {
    let space = Space::new();
    let token = space.administrator().token;
    for number in 0..6 {
        let object =
            json!({"metadata": {"name": format!("large-{number}")}, "data": {"k": "x".repeat(100_000)}});
        space.cluster.post(&space.core("configmaps"), object);
    }
    let mut command = ace_proxy();
    command.env("ACE_PROXY_WORKERS", "1");
    let proxy = Proxy::spawn(&space, json!({}), command).ready();
    assert_eq!(proxy.whoami(&token).status, 201);
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", proxy.process.id())).unwrap().count();
    let before = descriptors();

    let mut stalled = proxy.frames(0).unwrap();
    for _ in 0..50 {
        let stream = stalled.get(&space.watch(), &token);
        assert!(
            stalled.send() && stalled.find(|frame| frame.kind == HEADERS && frame.stream == stream).is_some()
        );
    }
    let mut watches = Vec::new();
    for _ in 0..100 {
        let mut watch = proxy.open(&space.watch(), &token);
        for _ in 0..6 {
            watch.await_text("large-");
        }
        watches.push(watch);
    }
    assert!(descriptors() < before + 10, "{before}, and now {}", descriptors());
    space.announce("prompt");
    for watch in &mut watches {
        watch.await_text("prompt");
    }

    drop(stalled);
    let held = || proxy.admin.metric(r#"ace_proxy_memory_held_bytes{holder="users"}"#).unwrap();
    eventually("a quiet watch holds little", || held() < 100.0 * 16_384.0);
}

also_as_front_proxy!(watches_share_connections_give_their_buffers_back_and_wait_for_no_stalled_one);
