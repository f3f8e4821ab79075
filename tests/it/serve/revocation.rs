//! Losing access ends the streams that are open, and nobody else's.

use std::time::Instant;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::*;

type Revoke = fn(&Space, &Login) -> Value;

/// Every way in which a [`member`] can lose access, and the cause that their streams are then given.
const WAYS: [(Revoke, &str); 13] = [
    (|space, login| delete_but_hold(space, &space.token_path(&login.name)), "revoked"),
    (|space, login| delete_but_hold(space, &secret_path(space, login)), "revoked"),
    (|space, login| delete_but_hold(space, &space.user_path(&login.user)), "has no ClusterUserAttribute"),
    (|space, login| space.cluster.delete(&space.token_path(&login.name)), "revoked"),
    (|space, login| space.cluster.delete(&secret_path(space, login)), "revoked"),
    (replace_hash, "revoked"),
    (|space, login| patch_token(space, login, json!({"enabled": false})), "disabled"),
    (|space, login| patch_token(space, login, json!({"expiresAt": stamp(2)})), "expired"),
    (give_to_another_user, "another user"),
    (|space, login| patch_user(space, login, json!({"enabled": false})), "disabled"),
    (|space, login| patch_user(space, login, json!({"groups": ["a"]})), "lost a group"),
    (|space, login| patch_user(space, login, json!({"groups": 1})), "cannot be used"),
    (|space, login| space.cluster.delete(&space.user_path(&login.user)), "has no ClusterUserAttribute"),
];

/// A new user in the groups `a` and `b`.
fn member(space: &Space) -> Login {
    space.login_with(json!({"groups": ["a", "b"]}), json!({}))
}

/// A proxy before a new namespace, which each [`member`] may watch.
fn start_for_members() -> (Space, Proxy) {
    let space = Space::new();
    space.add_user("u-somebody-else", json!({"groups": ["a", "b"]}));
    let binding = json!({
        "metadata": {"name": "members"},
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": "a"}],
    });
    space
        .cluster
        .post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings", space.name), binding);
    let login = member(&space);
    let proxy = Proxy::start(&space, json!({}));
    eventually_eq(
        "the binding is in force",
        || proxy.get(&space.core("configmaps"), &login.token).status,
        200,
    );
    (space, proxy)
}

fn secret_path(space: &Space, login: &Login) -> String {
    space.core(&format!("secrets/{}", login.name))
}

fn delete_but_hold(space: &Space, path: &str) -> Value {
    space.cluster.patch(path, json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    space.cluster.delete(path)
}

fn replace_hash(space: &Space, login: &Login) -> Value {
    space
        .cluster
        .patch(&secret_path(space, login), json!({"data": {"hash": STANDARD.encode(sha3_hash("new"))}}))
}

fn give_to_another_user(space: &Space, login: &Login) -> Value {
    patch_token(space, login, json!({"userName": "u-somebody-else"}))
}

fn patch_token(space: &Space, login: &Login, fields: Value) -> Value {
    space.cluster.patch(&space.token_path(&login.name), fields)
}

fn patch_user(space: &Space, login: &Login, fields: Value) -> Value {
    space.cluster.patch(&space.user_path(&login.user), fields)
}

fn open_all(proxy: &Proxy, space: &Space, token: &str) -> [Stream; 3] {
    let tunnel = proxy.raw().websocket(&space.watch(), &bearer(token));
    [proxy.open(&space.watch(), token), proxy.http1().open(&space.watch(), token), tunnel]
}

#[track_caller]
fn assert_ended(streams: [Stream; 3], cause: &str) {
    let [http2, http1, _tunnel] = streams.map(Stream::await_end);
    for rest in [http2, http1] {
        assert!(rest.contains(r#""type":"ERROR""#) && rest.contains(cause), "no {cause:?} in {rest:?}");
    }
}

#[test]
fn every_way_of_losing_access_ends_watches_and_tunnels() {
    let (space, proxy) = start_for_members();
    let mut bystander = open_all(&proxy, &space, &member(&space).token);
    for (revoke, cause) in WAYS {
        let login = member(&space);
        let streams = open_all(&proxy, &space, &login.token);
        revoke(&space, &login);
        assert_ended(streams, cause);
    }
    space.announce("still-here");
    for stream in &mut bystander {
        stream.await_text("still-here");
    }
}

#[test]
fn each_revocation_ends_a_watch_without_waiting_for_the_sweep() {
    let (space, proxy) = start_for_members();
    // All are made and seen beforehand, so that no other change has the streams judged again.
    let rounds: Vec<_> = WAYS.iter().flat_map(|way| [way; ROUNDS]).map(|way| (way, member(&space))).collect();
    for (_, login) in &rounds {
        proxy.await_status(&login.token, 201);
    }
    let began = Instant::now();
    for ((revoke, cause), login) in &rounds {
        let watch = proxy.open(&space.watch(), &login.token);
        revoke(&space, login);
        assert!(watch.await_end().contains(cause), "no {cause:?}");
        assert!(began.elapsed() < *TIMEOUT, "timed out at {cause:?}: is it left to the sweep?");
    }
}

#[test]
fn a_change_of_settings_ends_a_watch_without_waiting_for_the_sweep() {
    let space = Space::new();
    let login = space.login_with(json!({"groups": ["system:masters"]}), json!({}));
    let mut proxy = Proxy::start(&space, json!({}));
    let began = Instant::now();
    for _ in 0..ROUNDS {
        proxy.configure(json!({"authentication": {"allowReserved": ["system:masters"]}}));
        let watch = proxy.open(&space.watch(), &login.token);
        proxy.configure(json!({"authentication": {"allowReserved": []}}));
        assert!(watch.await_end().contains("is reserved"));
        assert!(began.elapsed() < *TIMEOUT, "timed out: is it left to the sweep?");
    }
}

#[test]
fn a_token_that_expires_by_itself_ends_its_streams() {
    let space = Space::new();
    let admin = space.administrator();
    let proxy = Proxy::start(&space, json!({}));
    let login = space.add_token(&admin.user, json!({"expiresAt": stamp(5)}));
    assert_ended(open_all(&proxy, &space, &login.token), "expired");
    proxy.await_metric(r#"streams_ended_total{reason="expired"}"#, 3.0);
}

#[test]
fn harmless_changes_end_nothing_and_switching_off_ends_everything() {
    let space = Space::new();
    let login = space.administrator();
    let sibling = space.login();
    let mut proxy = Proxy::start(&space, json!({}));
    let mut streams = open_all(&proxy, &space, &login.token);
    space.cluster.patch(&space.token_path(&login.name), json!({"expiresAt": stamp(3600)}));
    space.cluster.delete(&space.token_path(&sibling.name));
    space
        .cluster
        .patch(&space.user_path(&login.user), json!({"groups": ["gained"], "lastRefresh": stamp(0)}));
    eventually("the group is gained", || proxy.whoami(&login.token).user()["groups"][0] == "gained");
    proxy.configure(json!({"limits": {"maxCacheAge": "1m"}, "audit": {"path": "/dev/null"}}));
    space.announce("untouched");
    for stream in &mut streams {
        stream.await_text("untouched");
    }
    proxy.configure(json!({"enabled": false}));
    assert_ended(streams, "switched off");
}

#[test]
fn a_stream_that_has_no_answer_yet_is_refused_and_a_long_reply_is_cut() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
        "/api/v1/nodes/n/proxy" => Answer::Never,
        "/download" => Answer::Open("part\n".into()),
        _ => Answer::Real,
    });
    let login = space.login();
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    let download = proxy.request("GET", "/download", &login.token).send().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| proxy.get("/api/v1/nodes/n/proxy", &login.token).assert_refusal(401, "revoked"));
        eventually("the request is waiting", || !front.seen("/proxy").is_empty());
        space.cluster.delete(&space.token_path(&login.name));
    });
    assert!(
        download.text().is_err_and(|error| !error.is_timeout()),
        "a cut reply must not pass for a whole one"
    );
}

#[test]
fn a_write_that_is_held_back_until_after_the_revocation_is_not_carried_out() {
    let space = Space::new();
    let login = space.administrator();
    let proxy = Proxy::start(&space, json!({}));
    let object = json!({"metadata": {"name": "held-back"}}).to_string();
    let uploads = [
        (format!("Content-Length: {}", object.len()), String::new(), object.as_str()),
        ("Transfer-Encoding: chunked".into(), format!("{:x}\r\n{object}\r\n", object.len()), "0\r\n\r\n"),
    ];
    let held = uploads.map(|(framing, before, after)| {
        let mut connection = proxy.raw();
        let line = format!("POST {}", space.core("configmaps"));
        let headers =
            [&bearer(&login.token), &framing, "Content-Type: application/json", "Expect: 100-continue"];
        assert!(connection.exchange(&line, &headers).starts_with("HTTP/1.1 100"));
        connection.write(before);
        (connection, after)
    });
    space.cluster.delete(&space.token_path(&login.name));
    proxy.await_status(&login.token, 401);
    for (mut connection, rest) in held {
        connection.write(rest);
        connection.into_stream().await_text("the token was revoked");
    }
    assert!(!space.cluster.exists(&space.core("configmaps/held-back")));
}

#[test]
fn a_stalled_reader_is_let_go_when_it_is_revoked_or_its_reply_is_overdue() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
        "/api/v1/pods" => Answer::Endless(16 << 10),
        _ => Answer::Real,
    });
    let login = space.login();
    let mut proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.configure(json!({"audit": {}, "limits": {"responseTimeout": "3s", "idleTimeout": "1s"}}));
    let stalled = ["GET /api/v1/pods", "GET /api/v1/pods?watch=1"].map(|line| {
        let mut connection = proxy.raw();
        assert!(connection.exchange(line, &[&bearer(&login.token)]).starts_with("HTTP/1.1 200"));
        connection
    });
    proxy.await_metric(r#"streams_ended_total{reason="slow_reply"}"#, 1.0);
    proxy.await_metric(r#"open_streams{kind="watch"}"#, 1.0);
    space.cluster.delete(&space.token_path(&login.name));
    proxy.await_metric(r#"open_streams{kind="watch"}"#, 0.0);
    proxy.process.await_log(r#""stage":"end""#);
    proxy.await_metric(r#"open_connections{client_certificate="false"}"#, 0.0);
    drop(stalled);
}

also_as_front_proxy!(
    every_way_of_losing_access_ends_watches_and_tunnels,
    a_write_that_is_held_back_until_after_the_revocation_is_not_carried_out,
);
