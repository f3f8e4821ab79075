//! When the proxy ends an exec or an attach, kubectl says why and fails.

use rustix::process::Signal;
use serde_json::json;

use super::pod::*;
use crate::support::*;

#[test]
fn every_cause_reaches_kubectl_over_both_protocols() {
    let pod = Pod::new();
    let space = &pod.space;
    type Cut<'a> = &'a dyn Fn(&mut Proxy, &Login);
    let causes: [(&str, Cut); 4] = [
        ("the token was revoked", &|_, login| drop(space.cluster.delete(&space.token_path(&login.name)))),
        ("is locked out: \"研\" <left>", &|_, login| {
            drop(lock(space, &["--user", &login.user, "--reason", "\"研\" <left>"]))
        }),
        ("switched off", &|proxy, _| proxy.configure(json!({"enabled": false}))),
        ("shutting down", &|proxy, _| proxy.process.signal(Signal::INT)),
    ];
    for (cause, cut) in causes {
        let login = space.administrator();
        let log = Log::new(space);
        let mut proxy =
            Proxy::start(space, json!({"limits": {"drainTimeout": "0"}, "audit": {"path": log.0}}));
        let open = |(protocol, verb)| pod.open(kubectl(&proxy, &login.token, protocol), verb);
        let open =
            [("websocket", "exec"), ("spdy", "exec"), ("websocket", "attach"), ("spdy", "attach")].map(open);
        cut(&mut proxy, &login);
        for mut kubectl in open {
            assert_cut(&mut kubectl, cause);
        }
        let methods = || {
            let ended = log.records().into_iter().filter(|record| record["stage"] == "end");
            let mut methods: Vec<_> =
                ended.map(|record| record["method"].as_str().unwrap().to_owned()).collect();
            methods.sort();
            methods
        };
        eventually_eq("kubectl did not fall back to SPDY", methods, ["GET", "GET", "POST", "POST"]);
    }
}

#[test]
fn a_cut_in_a_flood_of_output_says_why() {
    let pod = Pod::new();
    let proxy = Proxy::start(&pod.space, json!({}));
    for protocol in PROTOCOLS {
        let login = pod.space.administrator();
        let mut command = kubectl(&proxy, &login.token, protocol);
        command.args(["exec", "box", "--", "sh", "-c", "while seq 50000; do sleep 0.02; done"]);
        let mut flood = Process::spawn(&mut command, pod.space.cluster.folder());
        flood.await_log("49999");
        lock(&pod.space, &["--token", &login.token]);
        assert_eq!(flood.await_exit(), Some(1));
        assert!(flood.log().trim_end().lines().last().unwrap().contains("ace-proxy: the token"));
    }
}

#[test]
fn a_session_that_gives_way_to_somebody_else_is_told_the_limit() {
    let pod = Pod::new();
    let proxy = Proxy::start(&pod.space, json!({"limits": {"maxConnections": 3}}));
    let greedy = pod.space.administrator();
    let open = [(); 3].map(|()| pod.websocket(&proxy, CAT, &[&bearer(&greedy.token)]));
    assert_eq!(proxy.whoami(&pod.space.login().token).status, 201);
    proxy.await_metric(r#"streams_ended_total{reason="overloaded"}"#, 1.0);
    lock(&pod.space, &["--user", &greedy.user]);
    let last_words = open.map(|raw| raw.into_stream().await_end());
    assert_eq!(
        last_words.iter().filter(|words| words.contains("limits.maxConnections")).count(),
        1,
        "{last_words:?}"
    );
}

#[test]
fn an_apiserver_that_dies_is_not_taken_for_success() {
    let cluster = Cluster::start(&[]);
    let pod = Pod::in_space(cluster.space());
    let proxy = Proxy::start(&pod.space, json!({}));
    let token = pod.space.administrator().token;
    let open = PROTOCOLS.map(|protocol| pod.open(kubectl(&proxy, &token, protocol), "exec"));
    cluster.stop_apiserver();
    for mut kubectl in open {
        assert_cut(&mut kubectl, "the connection to the apiserver broke");
    }
}

also_as_front_proxy!(every_cause_reaches_kubectl_over_both_protocols);
