//! The ten rules of `docs/design/security.md`, in order.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// A proxy before a stand-in that answers `/probe` itself.
fn probed(space: &Space, answer: fn() -> Answer) -> (Proxy, StandIn) {
    let decide =
        move |head: &http::request::Parts| if head.uri.path() == "/probe" { answer() } else { Answer::Real };
    let front = StandIn::start(&space.cluster, decide);
    (Proxy::start(space, front.as_upstream(&space.cluster)), front)
}

#[test]
fn rule_1_nothing_is_forwarded_without_an_identity() {
    let space = Space::new();
    let nobody = space.add_token("", json!({}));
    let (proxy, front) = probed(&space, || Answer::Real);
    for token in ["", ":", "foreign", Cluster::ADMIN, &nobody.token] {
        assert_eq!(proxy.get("/probe", token).status, 401, "{token:?}");
    }
    assert!(front.seen("/probe").is_empty());
}

#[test]
fn rule_2_names_that_would_change_or_are_reserved_are_refused() {
    let space = Space::new();
    let login = |group: &str| space.login_with(json!({"groups": [group]}), json!({})).token;
    let mut proxy = Proxy::start(&space, json!({}));
    proxy.whoami(&login(" system:masters")).assert_refusal(401, "white space");
    proxy.whoami(&login("a\nb")).assert_refusal(401, "control character");
    assert_eq!(proxy.whoami(&login("system:cattle:authenticated")).status, 201);
    let master = login("system:masters");
    proxy.whoami(&master).assert_refusal(401, "allowReserved");
    proxy.configure(json!({"authentication": {"allowReserved": ["system:masters"]}}));
    assert_eq!(proxy.whoami(&master).user()["groups"][0], "system:masters");
}

#[test]
fn rule_3_the_clients_headers_go_out_before_ours_go_in() {
    let space = Space::new();
    let login = space.login_with(json!({"groups": ["devs"]}), json!({}));
    let (proxy, front) = probed(&space, || Answer::Text(200, "".into()));
    let carrier = format!("base64url.bearer.authorization.k8s.io.{}", URL_SAFE_NO_PAD.encode(&login.token));
    let headers = [
        &bearer(&login.token),
        "Connection: X-Private, Impersonate-User",
        "Connection: Impersonate-Group, Authorization, X-Forwarded-For",
        "X-Private: 1",
        "Keep-Alive: 1",
        "Proxy-Authorization: Basic eA==",
        "X-Remote-User: admin",
        "X-Remote-Extra-A: b",
        "X-Forwarded-For: 192.0.2.1",
        "X-Real-Ip: 192.0.2.1",
        &format!("Sec-WebSocket-Protocol: {carrier}"),
        "X-Kept: 1",
    ];
    assert!(proxy.raw().exchange("GET /probe", &headers).starts_with("HTTP/1.1 200"));
    let arrived = front.seen("/probe").remove(0).headers;
    let mut arrived: Vec<_> =
        arrived.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    arrived.sort();
    let prefix = if is_front_proxy() { "x-remote" } else { "impersonate" };
    let mut expected = vec![
        format!("{prefix}-extra-requesttokenid: {}", login.name),
        format!("{prefix}-group: devs"),
        format!("{prefix}-user: {}", login.user),
        "x-forwarded-for: 127.0.0.1".into(),
        "x-kept: 1".into(),
    ];
    expected.extend((!is_front_proxy()).then(|| format!("authorization: Bearer {}", Cluster::PROXY)));
    expected.sort();
    assert_eq!(arrived, expected);
}

#[test]
fn rule_4_an_impersonation_whose_review_fails_is_denied() {
    let space = Space::new();
    let login = space.administrator();
    let front =
        StandIn::start(&space.cluster, |head| match head.uri.path().ends_with("/subjectaccessreviews") {
            true => Answer::Text(500, "down".into()),
            false => Answer::Real,
        });
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.whoami_with(&login.token, &[("Impersonate-User", "u-other")]).assert_refusal(503, "denied");
    assert!(front.seen(WHOAMI).is_empty());
}

#[test]
fn rule_5_a_refused_upgrade_opens_no_tunnel_and_no_request_picks_the_upstream() {
    let space = Space::new();
    let login = space.login();
    let (proxy, front) = probed(&space, || Answer::Text(200, "".into()));
    let elsewhere = StandIn::start(&space.cluster, |_| Answer::Text(200, "".into()));
    let mut connection = proxy.raw();
    let authorization = bearer(&login.token);
    let upgrade = [&authorization, "Connection: Upgrade", "Upgrade: websocket"];
    assert!(connection.exchange("GET /probe", &upgrade).starts_with("HTTP/1.1 200"));
    assert!(connection.exchange("GET /probe", &[]).starts_with("HTTP/1.1 401"));

    let address = format!("127.0.0.1:{}", elsewhere.port);
    assert!(
        proxy
            .raw()
            .exchange(&format!("GET https://{address}/probe"), &[&authorization])
            .starts_with("HTTP/1.1 200")
    );
    assert!(
        proxy.raw().exchange(&format!("CONNECT {address}"), &[&authorization]).starts_with("HTTP/1.1 405")
    );
    assert_eq!((front.seen("/probe").len(), elsewhere.seen("").len()), (2, 0));
}

#[test]
fn rule_6_only_the_hashs_verdict_is_cached() {
    let space = Space::new();
    let vectors: serde_json::Value =
        serde_json::from_str(include_str!("../../fixtures/hash-vectors.json")).unwrap();
    let login = space.login_with(json!({}), json!({"hash": vectors[0]["hash"]}));
    let scrypt_token = format!("{}:{}", login.name, vectors[0]["secret"].as_str().unwrap());
    let proxy = Proxy::start(&space, json!({}));
    proxy.whoami(&scrypt_token).user();
    space.cluster.patch(&space.user_path(&login.user), json!({"groups": ["new"]}));
    eventually("the new group counts", || proxy.whoami(&scrypt_token).user()["groups"][0] == "new");
    for change in
        [json!({"enabled": false}), json!({"expiresAt": stamp(-1)}), json!({"hash": sha3_hash("other")})]
    {
        space.cluster.patch(&space.token_path(&login.name), change);
        proxy.await_status(&scrypt_token, 401);
        space.cluster.patch(
            &space.token_path(&login.name),
            json!({"enabled": true, "expiresAt": "", "hash": vectors[0]["hash"]}),
        );
        proxy.await_status(&scrypt_token, 201);
    }
}

#[test]
fn rule_7_the_proxys_own_trouble_is_never_a_401() {
    let space = Space::new();
    let login = space.login();
    let (proxy, front) = probed(&space, || Answer::Broken);
    proxy.get("/probe", &login.token).assert_refusal(502, "apiserver");
    drop(front);
    proxy.whoami(&login.token).assert_refusal(502, "cannot be reached");
    proxy.whoami("token-perhaps-new:secret").assert_refusal(503, "cannot be checked");
}

#[test]
fn rule_8_only_the_holder_of_the_secret_learns_why_and_kubectl_prints_it() {
    let space = Space::new();
    let cases = [
        (space.login_with(json!({}), json!({"expiresAt": stamp(-5)})), "expired"),
        (space.login_with(json!({}), json!({"enabled": null})), "is disabled"),
        (space.login_with(json!({"enabled": false}), json!({})), "is disabled"),
        (space.add_token("u-absent", json!({})), "has no ClusterUserAttribute"),
        (space.login_with(json!({"groups": ["system:\"q\\"]}), json!({})), "is reserved"),
    ];
    let proxy = Proxy::start(&space, json!({}));
    let unknown = proxy.whoami("token-nobody:wrong");
    for (login, cause) in &cases {
        proxy.whoami(&login.token).assert_refusal(401, cause);
        assert!(run(proxy.kubectl(&login.token).args(["get", "pods"]), "").stderr.contains(cause), "{cause}");
        let wrong = proxy.whoami(&format!("{}:wrong", login.name));
        assert_eq!((&wrong.text, &wrong.headers["warning"]), (&unknown.text, &unknown.headers["warning"]));
    }
    proxy.process.await_log("unknown token");
    proxy.process.await_log("wrong secret");
}

#[test]
fn rule_9_no_secret_or_hash_is_logged_at_any_level() {
    let space = Space::new();
    let inline_hash = sha3_hash("inline-secret");
    let malformed = space.login_with(json!({}), json!({"hash": inline_hash, "enabled": 1}));
    let login = space.administrator();
    let mut command = ace_proxy();
    command.env("RUST_LOG", "trace,kube=trace,h2=trace").env("ACE_PROXY_LOG_FORMAT", "json");
    // kube logs a reply that it cannot parse, whole.
    let unparsable = json!({"metadata": inline_hash}).to_string();
    let front = StandIn::start(&space.cluster, move |head| match head.method.as_str() {
        "PATCH" => Answer::Text(200, unparsable.clone()),
        _ => Answer::Real,
    });
    let mut settings = front.as_upstream(&space.cluster);
    settings["audit"] = json!({"level": 3});
    settings["limits"] = json!({"shutdownDelay": "0s"});
    let mut proxy = Proxy::spawn(&space, settings, command).ready();

    for token in [
        login.secret.clone(),
        format!("{}:{}", login.secret, login.name),
        format!("{}:mistyped-secret", login.name),
        format!("{}:inline-secret", malformed.name),
    ] {
        assert_eq!(proxy.whoami(&token).status, 401);
    }
    let secret = proxy.get(&space.core(&format!("secrets/{}", login.name)), &login.token).json();
    let stored_hash = STANDARD.decode(secret["data"]["hash"].as_str().unwrap()).unwrap();
    let stored_hash = String::from_utf8(stored_hash).unwrap();
    assert!(proxy.get(&space.cattle("clusterauthtokens"), &login.token).text.contains(&inline_hash));
    let harmless = json!({"metadata": {"name": "harmless"}, "data": {"note": "a-recorded-body"}});
    assert_eq!(proxy.send("POST", &space.core("configmaps"), &login.token, &harmless).status, 201);
    proxy.await_metric(r#"bookkeeping_writes_total{result="failure"}"#, 1.0);

    // The log and the audit records each wait in a queue: only the exit shows that all is written.
    let metrics = proxy.admin.get("/metrics", "").text;
    proxy.process.signal(Signal::TERM);
    assert_eq!(proxy.process.await_exit(), Some(0));
    let log = proxy.process.log();
    assert!(log.lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()), "{log}");
    for expected in ["wrong secret", r#""verb":"list""#, "[redacted]", "a-recorded-body"] {
        assert!(log.contains(expected), "no {expected:?} in {log}");
    }
    let everything = log + &metrics;
    let digest = |hash: &str| hash.rsplit(':').next().unwrap().to_owned();
    for secret in [
        &login.secret,
        "mistyped-secret",
        "inline-secret",
        &digest(&inline_hash),
        &digest(&stored_hash),
        &STANDARD.encode(&inline_hash),
        &STANDARD.encode(&stored_hash),
        Cluster::PROXY,
    ] {
        assert!(!everything.contains(secret), "{secret} is in {everything}");
    }
}

#[test]
fn rule_10_bookkeeping_that_hangs_or_fails_touches_no_request() {
    let space = Space::new();
    let hanging = space.login();
    let failing = space.login();
    let hangs = hanging.name.clone();
    let front = StandIn::start(&space.cluster, move |head| match head.method.as_str() {
        "PATCH" if head.uri.path().ends_with(&hangs) => Answer::Never,
        "PATCH" => Answer::Text(500, "down".into()),
        _ => Answer::Real,
    });
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    assert_eq!([&hanging, &failing].map(|login| proxy.whoami(&login.token).status), [201, 201]);
    proxy.await_metric(r#"bookkeeping_writes_total{result="failure"}"#, 1.0);
    assert_eq!([&hanging, &failing].map(|login| proxy.whoami(&login.token).status), [201, 201]);
}

also_as_front_proxy!(
    rule_1_nothing_is_forwarded_without_an_identity,
    rule_2_names_that_would_change_or_are_reserved_are_refused,
    rule_3_the_clients_headers_go_out_before_ours_go_in,
    rule_5_a_refused_upgrade_opens_no_tunnel_and_no_request_picks_the_upstream,
    rule_7_the_proxys_own_trouble_is_never_a_401,
    rule_8_only_the_holder_of_the_secret_learns_why_and_kubectl_prints_it,
    rule_9_no_secret_or_hash_is_logged_at_any_level,
);
