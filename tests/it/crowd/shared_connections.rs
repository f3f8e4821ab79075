//! What one caller does must not close a connection that carries other requests.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{
    frames::{Frames, HEADERS},
    *,
};

/// A proxy with one connection to the apiserver, and on it a reply that has begun and is not being read.
fn beside_a_reply(space: &Space, settings: serde_json::Value) -> (Proxy, Frames, u32) {
    for name in ["one", "two"] {
        space.cluster.post(
            &space.core("configmaps"),
            json!({"metadata": {"name": name}, "data": {"k": "x".repeat(900_000)}}),
        );
    }
    let token = space.administrator().token;
    let mut command = ace_proxy();
    command.env("ACE_PROXY_WORKERS", "1");
    let proxy = Proxy::spawn(space, settings, command).ready();
    let mut reader = proxy.frames(0).unwrap();
    let stream = reader.get(&space.core("configmaps"), &token);
    assert!(reader.send() && reader.find(|frame| frame.kind == HEADERS).is_some());
    (proxy, reader, stream)
}

#[test]
fn cancelling_thousands_of_requests_breaks_nobody_elses() {
    let space = Cluster::start(&[]).space();
    space.cluster.define_ace();
    let apiserver = Balanced::start(&space.cluster, 1);
    let token = space.login().token;
    let (proxy, mut reader, stream) = beside_a_reply(&space, apiserver.as_upstream());
    // A busy apiserver finds them all waiting.
    apiserver.members[0].process.signal(Signal::STOP);
    let mut canceller = proxy.frames(65_535).unwrap();
    for _ in 0..150 {
        let batch: Vec<_> = (0..40).map(|_| canceller.get("/version", &token)).collect();
        assert!(canceller.round_trip() && canceller.round_trip());
        for stream in batch {
            canceller.cancel(stream);
        }
    }
    assert!(canceller.round_trip());
    apiserver.members[0].recover();
    assert_eq!(proxy.whoami(&token).status, 201);
    assert!(reader.finish(stream));
}

#[test]
fn a_user_with_very_many_groups_gets_in_or_is_told_why_not_and_breaks_nobody_elses_request() {
    let space = Space::new();
    let (proxy, mut reader, stream) = beside_a_reply(&space, json!({}));
    let member_of = |count| {
        let groups: Vec<_> = (0..count).map(|number| format!("github_team://{number:020}")).collect();
        proxy.whoami(&space.login_with(json!({"groups": groups}), json!({})).token)
    };
    assert_eq!(member_of(15_000).user()["groups"].as_array().unwrap().len(), 15_001);
    member_of(25_000).assert_refusal(431, "with your groups");
    assert!(reader.finish(stream));
}

#[test]
fn a_client_may_cancel_as_many_requests_at_once_as_it_may_open() {
    let space = Space::new();
    let token = space.administrator().token;
    let proxy = Proxy::start(&space, json!({}));
    let mut client = proxy.frames(65_535).unwrap();
    let watch = client.get(&space.watch(), &token);
    assert!(client.send() && client.find(|frame| frame.kind == HEADERS).is_some());
    for count in [25, 900] {
        let batch: Vec<_> = (0..count).map(|_| client.get("/api", &token)).collect();
        for stream in batch {
            client.cancel(stream);
        }
        assert!(client.round_trip());
    }
    space.announce("kept");
    assert!(
        client
            .find(|frame| frame.stream == watch && String::from_utf8_lossy(&frame.payload).contains("kept"))
            .is_some()
    );
}

also_as_front_proxy!(a_user_with_very_many_groups_gets_in_or_is_told_why_not_and_breaks_nobody_elses_request,);
