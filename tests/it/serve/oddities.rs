//! Unusual requests and certificates, which the apiserver takes or explains.

use std::time::{Duration, SystemTime};

use rcgen::{DnType, DnValue};
use rustls::version::{TLS12, TLS13};
use serde_json::{Value, json};

use crate::support::{
    frames::{DATA, END_HEADERS, END_STREAM, HEADERS},
    *,
};

fn optional_certificates(space: &Space) -> Value {
    json!({"tls": {"clientAuth": "optional", "clientCAFile": space.cluster.ca.file}, "authentication": {"clientCertificates": true}})
}

#[test]
fn a_token_works_beside_a_stray_certificate_and_a_certificate_beside_an_empty_bearer() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let login = space.administrator();
    let mut proxy = Proxy::start(&space, optional_certificates(&space));
    let elsewhere = Authority::new(space.cluster.folder());
    let stray = elsewhere.issue("stray");
    for version in [&TLS12, &TLS13] {
        let tls = ca.client_speaking(&[version], Some(&stray));
        let head = Raw::connect(proxy.port, &tls).unwrap().exchange("GET /version", &[&bearer(&login.token)]);
        assert!(head.starts_with("HTTP/1.1 200") && !head.contains("connection: close"), "{head}");
        Endpoint::http2(proxy.port, tls)
            .whoami("")
            .assert_refusal(401, "the client certificate is not trusted");
    }
    // Hand-made certificates are often of version 1.
    let mut user = elsewhere.issue_tampered("old", |content| drop(content.drain(..5))).as_user();
    user["token"] = login.token.as_str().into();
    let kubeconfig = space.cluster.kubeconfig(proxy.port, user);
    assert!(run(space.cluster.kubectl(&kubeconfig).args(["auth", "whoami"]), "").ok().contains(&login.user));

    let holder = Endpoint::http1(proxy.port, ca.client_config(Some(&ca.issue("holder"))));
    assert_eq!(holder.whoami_with("", &[("authorization", "Bearer")]).user()["username"], "holder");
    holder.whoami("token-unknown:secret").assert_refusal(401, "not known here");
    proxy.whoami_with("", &[("authorization", "Bearer")]).assert_refusal(401, "no bearer token");

    let watch =
        Endpoint::http2(proxy.port, ca.client_config(Some(&stray))).open(&space.watch(), &login.token);
    proxy.configure(json!({"tls": {"clientAuth": "required"}}));
    assert!(watch.await_end().contains("client certificate"));
}

#[test]
fn bmp_and_teletex_subjects_name_the_same_user_as_at_the_apiserver() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let proxy = Proxy::start(&space, optional_certificates(&space));
    let pair = ca.issue_with("", |params| {
        params.distinguished_name.push(DnType::CommonName, DnValue::BmpString("用户 ü".try_into().unwrap()));
        params
            .distinguished_name
            .push(DnType::OrganizationName, DnValue::TeletexString("ops_team".try_into().unwrap()));
    });
    let [direct, proxied] = [space.cluster.port, proxy.port]
        .map(|port| Endpoint::http1(port, ca.client_config(Some(&pair))).whoami("").user());
    assert_eq!((&proxied["username"], &proxied["groups"]), (&direct["username"], &direct["groups"]));
    assert_eq!((&proxied["username"], &proxied["groups"][0]), (&json!("用户 ü"), &json!("ops_team")));
}

#[test]
fn an_expired_replacement_leaves_the_good_certificate_in_use() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let live = ca.issue("live");
    let good = live.chain();
    let proxy = Proxy::start(&space, json!({"tls": live.as_files()}));
    let expired = ca.issue_until("expired", SystemTime::now() - Duration::from_secs(60));
    for (from, to) in [(&expired.cert, &live.cert), (&expired.key, &live.key)] {
        replace_file(to, std::fs::read(from).unwrap());
    }
    proxy.process.await_log("the new certificate expired at");
    proxy.await_metric(r#"last_reload_successful{source="config"}"#, 0.0);
    assert_eq!(proxy.raw().0.conn.peer_certificates(), Some(&good[..]));
}

#[test]
fn a_pod_sees_the_callers_host_and_no_other_request_carries_it() {
    let space = Space::new();
    let token = space.login().token;
    let front = StandIn::start(&space.cluster, |head| match head.uri.path().contains("/proxy/") {
        true => Answer::Redirect(format!("https://{}/there", head.headers["host"].to_str().unwrap())),
        false => Answer::Real,
    });
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    let path = space.core("pods/web/proxy/docs");
    assert_eq!(proxy.get(&path, &token).headers["location"], format!("{}/there", proxy.url));
    assert!(
        proxy
            .raw()
            .exchange(&format!("GET {path}"), &[&bearer(&token)])
            .contains("location: https://test/there")
    );
    proxy.raw().exchange(&format!("GET {}", space.core("pods/web/exec")), &[&bearer(&token)]);
    assert_eq!(front.seen("/exec")[0].headers["host"], front.url["https://".len()..]);
}

#[test]
fn a_get_keeps_a_body_of_any_length() {
    let space = Space::new();
    let token = space.login().token;
    let front = StandIn::start(&space.cluster, |head| match head.uri.path().contains("/proxy/") {
        true => Answer::Text(200, String::new()),
        false => Answer::Real,
    });
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    for (name, size) in [("small", 10), ("large", 200_000)] {
        let body = "q".repeat(size);
        let sized = proxy.request("GET", &space.core(&format!("services/a/proxy/{name}-sized")), &token);
        assert_eq!(Reply::of(sized.body(body.clone())).status, 200);
        let chunked = proxy.request("GET", &space.core(&format!("services/a/proxy/{name}-chunked")), &token);
        assert_eq!(
            Reply::of(chunked.body(reqwest::blocking::Body::new(std::io::Cursor::new(body)))).status,
            200
        );
        assert_eq!(front.seen(name).iter().map(|seen| seen.body().len()).collect::<Vec<_>>(), [size; 2]);
    }
}

#[test]
fn http2_is_told_to_continue_only_once_its_caller_is_let_in() {
    const STATUS_100: &[u8] = b"\x08\x03100";
    let space = Space::new();
    let token = space.login().token;
    let proxy = Proxy::start(&space, json!({}));
    let mut frames = proxy.frames(1 << 20).unwrap();
    let headers = [("expect", "100-continue"), ("content-type", "application/json")];
    let refused = frames.head_with("POST", WHOAMI, "token-unknown:secret", &headers, END_HEADERS);
    frames.send();
    assert_ne!(
        frames.find(|frame| frame.kind == HEADERS && frame.stream == refused).unwrap().payload,
        STATUS_100
    );
    frames.push(DATA, END_STREAM, refused, b"");

    let stream = frames.head_with("POST", WHOAMI, &token, &headers, END_HEADERS);
    frames.send();
    assert_eq!(
        frames.find(|frame| frame.kind == HEADERS && frame.stream == stream).unwrap().payload,
        STATUS_100
    );
    frames.push(
        DATA,
        END_STREAM,
        stream,
        br#"{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}"#,
    );
    frames.send();
    let body = frames.find(|frame| frame.kind == DATA && frame.stream == stream).unwrap().payload;
    assert!(String::from_utf8_lossy(&body).contains("userInfo"));
}

#[test]
fn a_url_that_cannot_be_parsed_is_refused_and_over_http2_with_its_cause() {
    let space = Space::new();
    let token = space.administrator().token;
    let proxy = Proxy::start(&space, json!({}));
    let long = format!("/api?a={}", "x".repeat(70_000));
    let selector = format!("a in ({})", ["value"; 12_000].join(","));
    let refused = run(proxy.kubectl(&token).args(["get", "pods", "--selector", &selector]), "");
    assert!(refused.code == Some(1) && refused.stderr.contains("over 64 KiB"), "{}", refused.stderr);

    let mut frames = proxy.frames(1 << 20).unwrap();
    let stream = frames.get("/api?a=\"b\"", &token);
    frames.send();
    let answer = frames.find(|frame| frame.kind == HEADERS && frame.stream == stream).unwrap();
    assert!(String::from_utf8_lossy(&answer.payload).contains("must be percent-encoded"));

    for (target, status) in [(&*long, "414"), ("/api?a=\"b\"", "400"), ("/api?a>b", "400")] {
        let head = proxy.raw().exchange(&format!("GET {target}"), &[&bearer(&token)]);
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")), "{head}");
    }
}

#[test]
fn a_body_that_looks_like_a_response_arrives_unchanged() {
    const BODY: &str = "HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n";
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
        "/odd" => Answer::Late(BODY.into()),
        _ => Answer::Real,
    });
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    assert_eq!(proxy.http1().get("/odd", &space.login().token).text, BODY);
}

#[test]
fn metrics_describe_the_build_the_process_and_the_credentials_taken() {
    let space = Space::new();
    let token = space.login().token;
    let proxy = Proxy::start(&space, json!({}));
    proxy.whoami(&token).user();
    proxy.whoami("token-unknown:secret");
    proxy.await_metric(&format!("build_info{{version=\"{}\"}}", env!("CARGO_PKG_VERSION")), 1.0);
    proxy.await_metric(r#"authentications_total{kind="token"}"#, 1.0);
    proxy.await_metric(r#"authentications_total{kind="jwt"}"#, 0.0);
    let resident = proxy.admin.metric("process_resident_memory_bytes").unwrap() / 1024.0;
    assert!(resident > 1024.0 && resident <= proxy.process.peak_kib() as f64 * 1.1, "{resident}");
    for name in ["cpu_seconds_total", "open_fds", "max_fds", "threads", "start_time_seconds"] {
        assert!(proxy.admin.metric(&format!("process_{name}")) > Some(0.0), "{name}");
    }
}
