//! Refusals, changes to the file, and what they do to cached tokens and open streams.

use std::io::Read;

use reqwest::blocking::Response;
use serde_json::json;

use super::{
    issuer::{Issuer, Key},
    setup::{by_subject, document, now, start, with},
};
use crate::support::{Proxy, Space, eventually_eq, replace_file, unique};

/// A watch by a new user, for whom `token` signs.
fn watch(space: &Space, proxy: &Proxy, token: impl FnOnce(&str) -> String) -> Response {
    let user = unique("watcher");
    space.cluster.grant(&format!("oidc:{user}"), json!("cluster-admin"));
    let response = proxy.request("GET", &space.core("configmaps?watch=true"), &token(&user)).send().unwrap();
    assert_eq!(response.status(), 200);
    response
}

#[track_caller]
fn assert_open(space: &Space, stream: &mut Response) {
    let name = unique("event");
    let mut seen = String::new();
    let mut buffer = [0; 4096];
    space.cluster.post(&space.core("configmaps"), json!({"metadata": {"name": name}}));
    while !seen.contains(&name) {
        let length = stream.read(&mut buffer).unwrap();
        assert!(length > 0, "the stream ended: {seen}");
        seen += &String::from_utf8_lossy(&buffer[..length]);
    }
}

#[track_caller]
fn assert_ends(stream: Response) {
    assert!(!stream.text().is_err_and(|error| error.is_timeout()), "the stream stayed open");
}

#[test]
fn a_refusal_says_why_only_to_the_holder_of_a_signed_token() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let rules = json!({
        "claimValidationRules": [{"expression": "!has(claims.guest)", "message": "no guests"}],
        "claimMappings": {"username": {"claim": "sub", "prefix": ""}, "groups": {"claim": "groups", "prefix": ""}},
        "userValidationRules": [{"expression": "user.username != 'root'"}],
    });
    let (proxy, _) = start(&space, &[issuer.entry(rules)]);
    let forger = Key::new("ES256");
    for (claims, cause) in [
        (json!({"exp": now() - 5}), "expired at"),
        (json!({"nbf": now() + 600}), "not valid before"),
        (json!({"aud": "other"}), "its audience is"),
        (json!({"guest": true}), "no guests"),
        (json!({"sub": "root"}), "user.username != 'root'"),
        (json!({"sub": ""}), "user name is empty"),
        (json!({"groups": " system:masters"}), "white space"),
        (json!({"groups": "a\r\nb"}), "control character"),
        (json!({"groups": "system:masters"}), "allowReserved"),
        (
            json!({"_claim_names": {"groups": "s"}, "_claim_sources": {"s": {"JWT": "x"}}}),
            "distributed claim",
        ),
    ] {
        let token = issuer.sign(claims.clone());
        proxy.whoami(&token).assert_refusal(401, cause);
        proxy.whoami(&forger.sign(issuer.claims(claims))).assert_refusal(401, "does not publish");
        assert!(!proxy.process.log().contains(token.rsplit('.').next().unwrap()));
    }
    assert_eq!(proxy.admin.metric(r#"ace_proxy_refusals_total{reason="expired"}"#), Some(1.0));
    assert_eq!(proxy.whoami(&issuer.sign(json!({"groups": ["", "a"]}))).user()["groups"][0], "a");
    let odd_id = proxy.whoami(&issuer.sign(json!({"jti": "a\r\nb"}))).user();
    assert_eq!(odd_id["extra"]["authentication.kubernetes.io/credential-id"], json!([r"JTI=a\r\nb"]));
}

#[test]
fn a_token_that_names_our_issuer_is_never_passed_through() {
    let space = Space::new();
    let (_, token) = space.service_account();
    // The apiserver would accept this token, whose issuer we now claim as ours.
    let issuer = Issuer::start(&space.cluster.ca).named("https://127.0.0.1");
    let (mut proxy, file) = start(&space, &[]);
    proxy.configure(json!({"authentication": {"passthrough": true}}));
    assert_eq!(proxy.whoami(&token).status, 201);
    replace_file(&file, document(&[issuer.entry(by_subject())]));
    eventually_eq("the issuer is ours", || proxy.whoami(&token).status, 401);
    let (_, rest) = token.split_once('.').unwrap();
    for damaged in
        [format!("{token}=="), format!("{token}.x"), format!("x.{rest}"), token.replacen('.', "..", 1)]
    {
        proxy.whoami(&damaged).assert_refusal(401, "the JWT is not accepted");
    }
}

#[test]
fn a_cached_token_and_its_stream_end_when_it_expires() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let (proxy, _) = start(&space, &[issuer.entry(by_subject())]);
    let mut token = String::new();
    let mut end = 0;
    assert_ends(watch(&space, &proxy, |user| {
        end = now() + 6;
        token = issuer.sign(json!({"sub": user, "exp": end}));
        token.clone()
    }));
    assert!(now() >= end);
    proxy.whoami(&token).assert_refusal(401, "expired at");
}

#[test]
fn a_changed_file_ends_only_the_streams_that_it_no_longer_accepts() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let dropped = Issuer::start(&space.cluster.ca);
    let (proxy, file) = start(&space, &[issuer.entry(by_subject()), dropped.entry(by_subject())]);
    let mut kept = watch(&space, &proxy, |user| issuer.sign(json!({"sub": user})));
    let guest = watch(&space, &proxy, |user| issuer.sign(json!({"sub": user, "guest": true})));
    let orphan = watch(&space, &proxy, |user| dropped.sign(json!({"sub": user})));
    let cached = issuer.sign(json!({"guest": true}));
    assert_eq!(proxy.whoami(&cached).status, 201);

    let renewed = space.cluster.ca.pem().repeat(2);
    let stricter = json!({
        "issuer": {"certificateAuthority": renewed},
        "claimValidationRules": [{"expression": "!has(claims.guest)", "message": "no guests"}],
    });
    replace_file(&file, document(&[issuer.entry(with(by_subject(), stricter))]));
    assert_ends(guest);
    assert_ends(orphan);
    proxy.whoami(&cached).assert_refusal(401, "no guests");
    assert_open(&space, &mut kept);

    replace_file(&file, document(&[issuer.entry(with(by_subject(), json!({"surprise": 1})))]));
    proxy.process.await_log("surprise");
    proxy.whoami(&cached).assert_refusal(401, "no guests");
    assert_open(&space, &mut kept);
}

#[test]
fn a_stream_ends_when_its_key_is_withdrawn() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let (proxy, _) = start(&space, &[issuer.entry(by_subject())]);
    let stream = watch(&space, &proxy, |user| issuer.sign(json!({"sub": user})));
    issuer.published().keys.clear();
    assert_eq!(proxy.whoami(&issuer.add_key("ES256").sign(issuer.claims(json!({})))).status, 201);
    assert_ends(stream);
}
