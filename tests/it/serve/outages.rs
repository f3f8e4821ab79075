//! The apiserver restarts, goes silent, forgets, and sheds connections.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::json;

use crate::support::*;

#[test]
fn after_a_restart_the_cache_catches_up_and_meanwhile_goes_stale_and_fails_closed() {
    let space = Cluster::start(&[]).space();
    let mut proxy = Proxy::start(&space, json!({}));
    let kept = space.login();
    let revoked = space.login();
    proxy.await_metric(r#"cache_objects{resource="clusterauthtokens"}"#, 2.0);
    proxy.await_metric(r#"cache_objects{resource="clusteruserattributes"}"#, 2.0);
    proxy.await_metric(r#"cache_objects{resource="secrets"}"#, 2.0);
    space.cluster.stop_apiserver();
    proxy.whoami(&kept.token).assert_refusal(502, "apiserver");
    assert_eq!(proxy.readiness(), "ok\n");

    proxy.configure(json!({"limits": {"maxCacheAge": "3s"}}));
    proxy.await_status(&kept.token, 503);
    proxy.whoami(&kept.token).assert_refusal(503, "stale");
    assert!(
        proxy.readiness().contains("stale") && proxy.admin.metric("ace_proxy_cache_age_seconds") > Some(3.0)
    );

    space.cluster.restart_apiserver(&[]);
    space.cluster.delete(&space.token_path(&revoked.name));
    proxy.await_status(&kept.token, 201);
    proxy.await_status(&revoked.token, 401);
}

#[test]
fn quiet_watches_keep_the_cache_fresh_and_silent_ones_do_not() {
    let space = Space::new();
    let frozen = Arc::new(AtomicBool::new(false));
    let is_frozen = frozen.clone();
    let front = StandIn::start(&space.cluster, move |head| {
        if is_frozen.load(SeqCst) && is_watch(head) { Answer::Never } else { Answer::Real }
    });
    let mut settings = front.as_upstream(&space.cluster);
    settings["limits"] = json!({"maxCacheAge": "4s"});
    let login = space.administrator();
    let proxy = Proxy::start(&space, settings);
    let mut watch = proxy.open(&space.watch(), &login.token);
    eventually("more time than maxCacheAge passes", || front.seen("clusterauthtokens?&watch").len() > 6);
    space.announce("fresh");
    watch.await_text("fresh");
    frozen.store(true, SeqCst);
    assert!(!watch.await_end().contains("ERROR"), "an error would make an informer list again");
    proxy.get(&space.watch(), &login.token).assert_refusal(429, "stale");
}

#[test]
fn connections_that_go_silent_are_noticed_and_replaced() {
    let space = Space::new();
    let relay = Relay::to(space.cluster.port);
    let kept = space.administrator();
    let revoked = space.login();
    let kubeconfig = space.cluster.kubeconfig(relay.port, json!({"token": Cluster::PROXY}));
    let proxy = Proxy::start(&space, json!({"upstream": {"kubeconfig": kubeconfig}}));
    assert_eq!(proxy.whoami(&revoked.token).status, 201);
    let watch = proxy.open(&space.watch(), &kept.token);
    relay.silence();
    space.cluster.delete(&space.token_path(&revoked.name));
    assert_eq!(proxy.get("/version", &kept.token).status, 200, "a read is sent again on a new connection");
    proxy.await_status(&revoked.token, 401);
    assert_eq!(watch.await_end(), "");
}

#[test]
fn an_expired_resource_version_relists_and_the_old_list_serves_until_the_new_is_whole() {
    let space = Space::new();
    let kept = space.login();
    let revoked = space.login();
    let gone = json!({"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old resource version"}});
    let cutting = Arc::new(AtomicBool::new(false));
    let cuts_lists = cutting.clone();
    let front = StandIn::start(&space.cluster, move |head| match head.uri.query().unwrap_or_default() {
        _ if !head.uri.path().ends_with("/clusterauthtokens") => Answer::Real,
        _ if is_watch(head) => Answer::Text(200, format!("{gone}\n")),
        "&limit=1000" if cuts_lists.load(SeqCst) => Answer::Text(200, r#"{"metadata":{},"items":["#.into()),
        _ => Answer::Real,
    });
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    cutting.store(true, SeqCst);
    proxy.process.await_log("the response is truncated");
    space.cluster.delete(&space.token_path(&revoked.name));
    assert_eq!(proxy.admin.metric(r#"ace_proxy_cache_objects{resource="clusterauthtokens"}"#), Some(2.0));
    cutting.store(false, SeqCst);
    proxy.await_status(&revoked.token, 401);
    assert_eq!(proxy.whoami(&kept.token).status, 201);
}

#[test]
fn goaway_loses_no_read_and_repeats_no_write() {
    let space = Cluster::start(&["--goaway-chance=0.02", "--http2-max-streams-per-connection=4"]).space();
    let proxy = Proxy::start(&space, json!({}));
    let token = space.administrator().token;
    let configmaps = space.core("configmaps");
    std::thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| {
                for _ in 0..40 {
                    let written = proxy.send(
                        "POST",
                        &configmaps,
                        &token,
                        &json!({"metadata": {"generateName": "once-"}}),
                    );
                    assert_eq!(
                        (written.status, proxy.get("/version", &token).status),
                        (201, 200),
                        "{written:?}"
                    );
                }
            });
        }
    });
    assert_eq!(space.cluster.get(&configmaps)["items"].as_array().unwrap().len(), 12 * 40);
}

#[test]
fn a_write_that_may_have_been_carried_out_is_not_sent_again() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| {
        if head.uri.path() == "/flaky" { Answer::Broken } else { Answer::Real }
    });
    let login = space.login();
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.send("POST", "/flaky", &login.token, &json!({})).assert_refusal(502, "broke");
    assert_eq!(front.seen("/flaky").len(), 1);
}

#[test]
fn five_thousand_open_watches_hold_up_nobody() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.query() {
        Some("watch=1") => Answer::Open("open\n".into()),
        _ => Answer::Real,
    });
    raise_open_file_limit();
    let login = space.login();
    let other = space.login();
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    let open_many = || {
        let client = Endpoint::http2(proxy.port, space.cluster.ca.client_config(None));
        (0..500).map(|_| client.open("/api/v1/pods?watch=1", &login.token)).collect::<Vec<_>>()
    };
    let watches = std::thread::scope(|scope| {
        [(); 10].map(|()| scope.spawn(open_many)).map(|opened| opened.join().unwrap())
    });
    proxy.await_metric(r#"open_streams{kind="watch"}"#, 5000.0);
    assert_eq!(proxy.whoami(&other.token).status, 201);
    space.cluster.delete(&space.token_path(&login.name));
    proxy.await_metric(r#"open_streams{kind="watch"}"#, 0.0);
    drop(watches);
}

#[test]
fn an_apiserver_that_has_lost_etcd_cannot_vouch_for_the_cache() {
    let space = Cluster::start(&[]).space();
    let proxy = Proxy::start(&space, json!({"limits": {"maxCacheAge": "3s"}}));
    space.cluster.etcd.signal(rustix::process::Signal::STOP);
    eventually("the cause is named", || proxy.readiness().contains("does not answer a consistent read"));
    proxy.whoami("token-a:b").assert_refusal(503, "stale");
    space.cluster.etcd.signal(rustix::process::Signal::CONT);
    eventually_eq("it recovers", || proxy.readiness(), "ok\n");
}

also_as_front_proxy!(goaway_loses_no_read_and_repeats_no_write,);
