//! `session list` and `session end`.

use rustix::process::Signal;
use serde_json::json;

use super::pod::*;
use crate::support::{invoke::*, *};

fn stored(space: &Space) -> String {
    format!("/apis/ace-proxy.internal/v1/namespaces/{}/acesessions", space.name)
}

#[test]
fn every_replicas_sessions_are_listed_and_one_can_be_ended() {
    let pod = Pod::new();
    let space = &pod.space;
    let login = space.login_with(json!({"extraByProvider": {"local": {"username": ["ann"]}}}), json!({}));
    space.cluster.grant(&login.user, json!("cluster-admin"));
    let replicas = [(); 2].map(|()| Proxy::start(space, json!({})));
    let mut exec = pod.open(kubectl(&replicas[0], &login.token, "spdy"), "exec");
    let attach = pod.open(kubectl(&replicas[1], &login.token, "websocket"), "attach");
    let mut forward = replicas[1].raw();
    let upgrade = ["Connection: Upgrade", "Upgrade: SPDY/3.1", &bearer(&login.token)];
    let head = forward.exchange(&format!("POST {}", space.core("pods/box/portforward")), &upgrade);
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    let _watch = replicas[0].raw().websocket(&space.watch(), &bearer(&login.token));

    let listed = pod.await_sessions(3);
    for (session, kind) in listed.iter().zip(["exec", "attach", "portforward"]) {
        let seen =
            ["kind", "user", "loginName", "pod", "namespace"].map(|field| session[field].as_str().unwrap());
        assert_eq!(seen, [kind, &login.user, "ann", "box", &space.name]);
        assert!(
            session["source"].as_str().unwrap().starts_with("127.0.0.1:") && session["startedAt"].is_string()
        );
    }
    assert_ne!(listed[0]["replica"], listed[1]["replica"]);
    assert_eq!(ace(space, &["session", "list", "--user", "ann"]).ok().lines().count(), 4);
    assert!(ace(space, &["session", "list", "--user", "bob"]).stderr.contains("unknown"));

    // Deleting its object neither hides a session nor ends it.
    let id = |index: usize| listed[index]["id"].as_str().unwrap();
    space.cluster.delete(&format!("{}/{}", stored(space), id(0)));
    pod.await_sessions(3);

    ace(space, &["session", "end", id(0), "--reason", "wrong cluster"]).ok();
    assert_cut(&mut exec, "an administrator ended this session: wrong cluster");
    ace(space, &["session", "end", id(2)]).ok();
    forward.into_stream().await_end();
    assert_fails(&ace(space, &["session", "end", id(0)]), 1, "there is no session");
    attach.type_in("still here\n");
    attach.await_log("still here");
    drop(attach);
    pod.await_sessions(0);

    let kubeconfig = space.cluster.kubeconfig(replicas[0].port, json!({"token": space.login().token}));
    assert_fails(
        &ace(space, &["session", "list", "--kubeconfig", kubeconfig.to_str().unwrap()]),
        1,
        "forbidden",
    );
}

#[test]
fn a_replica_that_crashes_or_stops_leaves_nothing_behind_and_a_quiet_one_stays_listed() {
    let pod = Pod::new();
    let space = &pod.space;
    let token = space.administrator().token;
    let mut replicas = [(); 3].map(|()| Proxy::start(space, json!({"limits": {"drainTimeout": "0"}})));
    let _open = replicas.each_ref().map(|proxy| pod.open(kubectl(proxy, &token, "websocket"), "exec"));
    let survivor = pod.await_sessions(3)[0].clone();
    let count = || space.cluster.get(&stored(space))["items"].as_array().unwrap().len();
    replicas[1].process.signal(Signal::INT);
    replicas[1].process.await_exit();
    assert_eq!(count(), 2);
    replicas[2].process.signal(Signal::KILL);
    eventually_eq("the survivor has swept up", count, 1);
    assert_eq!(pod.sessions(), [survivor]);
}

#[test]
fn with_no_replica_left_to_sweep_an_old_session_is_not_listed() {
    let space = Space::new();
    let _installs_the_crd = Proxy::start(&Space::new(), json!({}));
    let session = json!({
        "apiVersion": "ace-proxy.internal/v1", "kind": "AceSession", "metadata": {"name": "old"},
        "spec": {"replica": "gone"}, "renewedAt": stamp(-3600),
    });
    eventually_eq(
        "it is stored",
        || space.cluster.api.send("POST", &stored(&space), Cluster::ADMIN, &session).status,
        201,
    );
    let listed = ace(&space, &["session", "list", "-o", "json"]);
    assert!(listed.stdout.trim() == "[]" && listed.stderr.contains("stopped answering: 1"), "{listed:?}");
}
