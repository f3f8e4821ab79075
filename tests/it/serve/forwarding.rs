//! Requests, bodies and streams on their way through.

use std::io::{self, Read};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use reqwest::blocking::Response;
use serde_json::json;

use crate::support::*;

#[test]
fn the_apiserver_sees_the_user_with_all_groups_and_extras() {
    let space = Space::new();
    let mut groups: Vec<_> =
        (0..400).map(|n| format!("activedirectory_group://CN=Ops\\, {n},OU=研发,DC=example")).collect();
    let extra = json!({"a": {"principalid": ["a://1"], "username": ["Zoë "], "other": ["x"]}, "b": {"principalid": ["b://2"]}});
    let login = space.login_with(json!({"groups": groups, "extraByProvider": extra}), json!({}));
    let proxy = Proxy::start(&space, json!({}));
    groups.push("system:authenticated".into());
    let extra =
        json!({"principalid": ["a://1", "b://2"], "username": ["Zoë"], "requesttokenid": [login.name]});
    for client in [&*proxy, &proxy.http1()] {
        assert_eq!(
            client.whoami(&login.token).user(),
            json!({"username": login.user, "groups": groups, "extra": extra})
        );
    }
    proxy.await_metric(r#"requests_total{code="201"}"#, 2.0);
    proxy.await_metric("request_duration_seconds_count", 2.0);
    assert!(!proxy.admin.get("/metrics", "").text.contains(&login.user));
}

#[test]
fn kubectl_has_the_callers_permissions_and_large_bodies_pass_both_ways() {
    let space = Space::new();
    let login = space.login();
    let proxy = Proxy::start(&space, json!({}));
    assert!(run(proxy.kubectl(&login.token).args(["get", "configmaps"]), "").stderr.contains("Forbidden"));
    space
        .cluster
        .grant(&login.user, json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]));
    let value = "y".repeat(900_000);
    let manifest =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "big"}, "data": {"x": value}});
    run(proxy.kubectl(&login.token).args(["apply", "--server-side", "-f-"]), &manifest.to_string()).ok();
    assert_eq!(
        run(proxy.kubectl(&login.token).args(["get", "cm", "big", "-ojsonpath={.data.x}"]), "").ok(),
        value
    );
    assert_eq!(proxy.get(&space.core("secrets"), &login.token).status, 403);

    let chunked = reqwest::blocking::Body::new(io::Cursor::new(manifest.to_string()));
    let replace = proxy.http1().request("PUT", &space.core("configmaps/big"), &login.token);
    assert_eq!(
        Reply::of(replace.header("content-type", "application/json").body(chunked)).json()["data"]["x"],
        value
    );
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let space = Space::new();
    let login = space.login();
    let proxy = Proxy::start(&space, json!({}));
    for client in [&*proxy, &proxy.http1()] {
        client.get("/api/%zz", &login.token).assert_refusal(400, "well-formed path");
        assert_eq!(
            Reply::of(client.request("POST", &space.core("secrets"), &login.token).body(vec![0; 3 << 20]))
                .status,
            403
        );
        Reply::of(client.request("POST", WHOAMI, "token-a:b").body(vec![0; 3 << 20]))
            .assert_refusal(401, "not known");
    }
}

#[test]
fn quiet_watches_outlast_every_timeout_over_every_protocol() {
    let space = Space::new();
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({"limits": {"idleTimeout": "200ms", "responseTimeout": "200ms"}}));
    let carrier = format!("base64url.bearer.authorization.k8s.io.{}", URL_SAFE_NO_PAD.encode(&login.token));
    let mut streams = [
        proxy.open(&space.watch(), &login.token),
        proxy.http1().open(&space.watch(), &login.token),
        proxy.raw().websocket(&space.watch(), &format!("Sec-WebSocket-Protocol: {carrier}, binary.k8s.io")),
    ];
    proxy.await_metric(r#"open_streams{kind="watch"}"#, 2.0);
    let mut idle = proxy.raw();
    idle.exchange("GET /", &[]);
    idle.into_stream().await_end();
    space.announce("at-last");
    for stream in &mut streams {
        stream.await_text("at-last");
    }
    drop(streams);
    proxy.await_metric(r#"open_streams{kind="watch"}"#, 0.0);
    proxy.await_metric(r#"open_streams{kind="tunnel"}"#, 0.0);
}

#[test]
fn kubectl_follows_a_log_until_its_token_is_revoked() {
    let space = Space::new();
    let kubelet = StandIn::start(&space.cluster, |_| Answer::Open("first line\n".into()));
    kubelet.as_kubelet(&space);
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({}));
    let mut logs =
        Process::spawn(proxy.kubectl(&login.token).args(["logs", "-f", "box"]), space.cluster.folder());
    logs.await_log("first line");
    space.cluster.delete(&space.token_path(&login.name));
    assert_eq!(logs.await_exit(), Some(1));
}

#[test]
fn a_spdy_tunnel_keeps_its_protocol_list_and_delivers_its_last_bytes() {
    let space = Space::new();
    let kubelet = StandIn::speaking(&["http/1.1"], &space.cluster, |_| Answer::Echo);
    kubelet.as_kubelet(&space);
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({}));
    let versions =
        ["X-Stream-Protocol-Version: v5.channel.k8s.io", "X-Stream-Protocol-Version: v4.channel.k8s.io"];
    let headers = [
        &bearer(&login.token),
        "Connection: Upgrade",
        "Upgrade: SPDY/3.1",
        "Content-Length: 0",
        versions[0],
        versions[1],
    ];
    let mut tunnel = proxy.raw();
    let head =
        tunnel.exchange(&format!("POST {}", space.core("pods/box/exec?command=sh&stdout=true")), &headers);
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    assert_eq!(kubelet.seen("/exec")[0].headers.get_all("x-stream-protocol-version").iter().count(), 2);
    tunnel.write("hello.");
    assert!(tunnel.into_stream().await_end() == format!("hello{}", "x".repeat(TUNNEL_TAIL_BYTES)));
}

#[test]
fn an_apiserver_behind_an_http1_load_balancer_works() {
    let space = Space::new();
    let front = StandIn::speaking(&["http/1.1"], &space.cluster, |_| Answer::Real);
    let login = space.login();
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    for _ in 0..3 {
        assert_eq!(proxy.whoami(&login.token).user()["username"], login.user);
    }
}

#[test]
fn stalled_readers_hold_up_nobody_and_hold_little_memory() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
        "/large-frames" => Answer::Endless(16 << 10),
        "/small-frames" => Answer::Endless(40),
        _ => Answer::Real,
    });
    let login = space.login();
    let mut command = ace_proxy();
    command.env("ACE_PROXY_WORKERS", "1");
    let proxy = Proxy::spawn(&space, front.as_upstream(&space.cluster), command).ready();
    let open = |path| proxy.http1().request("GET", path, &login.token).send().unwrap();
    let read = |response: &mut Response, count: u64| {
        assert_eq!(io::copy(&mut response.take(count), &mut io::sink()).unwrap(), count);
    };
    // The first large reply pays for what is allocated only once.
    read(&mut open("/large-frames"), 16 << 20);
    let before = proxy.process.resident_kib();

    let mut stalled = vec![open("/large-frames"), open("/large-frames")];
    let mut trickling = open("/small-frames");
    let held_by_each = |readers: usize| {
        // By the time one reader has had this much, the others' buffers are long full.
        read(&mut open("/large-frames"), 64 << 20);
        assert_eq!(proxy.whoami(&login.token).status, 201);
        proxy.process.resident_kib().saturating_sub(before) / readers
    };
    let each = held_by_each(3);
    assert!(each < 4 << 10, "one of a few stalled readers holds {each} KiB, where its window is 512 KiB");
    stalled.extend(["/large-frames"; 10].map(open));
    let each = held_by_each(13);
    assert!(each < 16 << 10, "a stalled reader holds {each} KiB, more than is ever read ahead");

    // More than the buffers on the way can hold, so the replies really flow again.
    for response in &mut stalled {
        read(response, 16 << 20);
    }
    read(&mut trickling, 256 << 10);
}

#[test]
fn a_pods_403_is_never_taken_for_the_apiservers() {
    let space = Space::new();
    let forged = json!({
        "kind": "Status", "code": 403, "details": {"kind": "users"},
        "message": "users \"a\" is forbidden: User \"b\" cannot impersonate resource \"userextras/chosen\"",
    });
    let front = StandIn::start(&space.cluster, move |head| match head.uri.path().contains("/pods/") {
        true => Answer::Text(403, forged.to_string()),
        false => Answer::Real,
    });
    let token = space.login().token;
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    for path in ["pods/a/proxy/", "pods/a/exec", "pods/a/console"] {
        let request = || proxy.http1().request("GET", &space.core(path), &token);
        for reply in [request(), request().header("connection", "Upgrade").header("upgrade", "websocket")]
            .map(Reply::of)
        {
            assert!(reply.status == 403 && !reply.text.contains("ace-proxy"), "{reply:?}");
        }
    }
}

#[test]
fn a_profile_is_not_cut_at_the_response_timeout() {
    let space = Space::new();
    let token = space.administrator().token;
    let proxy = Proxy::start(&space, json!({"limits": {"responseTimeout": "1s"}}));
    assert_eq!(proxy.get("/debug/pprof/profile?seconds=3", &token).status, 200);
}

also_as_front_proxy!(
    the_apiserver_sees_the_user_with_all_groups_and_extras,
    kubectl_has_the_callers_permissions_and_large_bodies_pass_both_ways,
    quiet_watches_outlast_every_timeout_over_every_protocol,
    kubectl_follows_a_log_until_its_token_is_revoked,
    a_spdy_tunnel_keeps_its_protocol_list_and_delivers_its_last_bytes,
    an_apiserver_behind_an_http1_load_balancer_works,
    a_pods_403_is_never_taken_for_the_apiservers,
);
