//! Fetching keys, and issuers that fail.

use std::{rc::Rc, time::Instant};

use serde_json::json;

use super::{
    issuer::{DISCOVERY, Issuer, Key},
    setup::{by_subject, start, write_file},
};
use crate::support::{Answer, Authority, Space, StandIn, ace_proxy, config_findings, eventually_eq};

#[test]
fn a_new_key_works_at_once_and_a_withdrawn_one_takes_its_cached_tokens_along() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let (proxy, _) = start(&space, &[issuer.entry(by_subject())]);
    let old = issuer.sign(json!({}));
    assert_eq!(proxy.whoami(&old).status, 201);

    // The same name, so that only the key itself tells the two apart.
    let mut key = Key::new("ES256");
    key.id = issuer.key.id.clone();
    issuer.published().keys = vec![json!({"kty": "from-the-future"}), key.jwk()];
    assert_eq!(proxy.whoami(&key.sign(issuer.claims(json!({})))).status, 201);
    proxy.whoami(&old).assert_refusal(401, "signature does not verify");
}

#[test]
fn unknown_keys_cause_one_fetch_in_ten_seconds() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let (proxy, _) = start(&space, &[issuer.entry(by_subject())]);
    assert_eq!(proxy.whoami(&issuer.sign(json!({}))).status, 201);
    let before = issuer.key_fetches();
    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let client = proxy.http1();
                for _ in 0..10 {
                    let token = Key::new("ES256").sign(issuer.claims(json!({})));
                    client.whoami(&token).assert_refusal(401, "does not publish");
                }
            });
        }
    });
    let allowed = 1 + began.elapsed().as_secs() as usize / 10;
    assert!((1..=allowed).contains(&(issuer.key_fetches() - before)));
}

#[test]
fn an_issuer_that_goes_down_loses_only_its_new_keys() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let (mut proxy, _) = start(&space, &[issuer.entry(by_subject())]);
    assert_eq!(proxy.whoami(&issuer.sign(json!({}))).status, 201);

    issuer.published().fault = Some(Answer::Text(500, String::new()));
    let new = issuer.add_key("ES256").sign(issuer.claims(json!({})));
    proxy.whoami(&new).assert_refusal(503, "cannot be fetched");
    proxy.process.await_log("the server answered 500");
    proxy.configure(json!({"authentication": {"passthrough": true}}));
    assert_eq!(proxy.whoami(&issuer.sign(json!({"sub": "not cached"}))).status, 201);
    assert_eq!(proxy.readiness(), "ok\n");

    let fetches = issuer.key_fetches();
    issuer.published().fault = None;
    eventually_eq("it is asked again unprompted", || issuer.key_fetches() > fetches, true);
    eventually_eq("the new key works", || proxy.whoami(&new).status, 201);
}

#[test]
fn an_issuer_that_never_answers_holds_up_nobody_else() {
    let space = Space::new();
    let silent = Issuer::start(&space.cluster.ca);
    let sound = Issuer::start(&space.cluster.ca);
    silent.published().fault = Some(Answer::Never);
    let (proxy, _) = start(&space, &[silent.entry(by_subject()), sound.entry(by_subject())]);
    assert_eq!(proxy.whoami(&sound.sign(json!({}))).status, 201);
    proxy.whoami(&silent.sign(json!({}))).assert_refusal(503, &silent.url);
    proxy.process.await_log("no complete response arrived within 10s");
    assert_eq!(proxy.readiness(), "ok\n");
}

#[test]
fn doctor_says_what_is_wrong_with_each_issuer() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let plain = StandIn::plain(|_| Answer::Text(200, "{}".into()));
    let elsewhere = Issuer::start(ca);
    let mut expected = Vec::new();
    let mut issuer = |status: &'static str, text: &'static str| {
        let issuer = Rc::new(Issuer::start(ca));
        expected.push((issuer.entry(by_subject()), issuer.clone(), status, text));
        issuer
    };
    issuer("ok", "publishes 1 usable key");
    let moved = issuer("ok", "publishes 1 usable key");
    elsewhere.published().discovery["issuer"] = json!(moved.url);
    moved.published().fault = Some(Answer::Redirect(format!("{}{DISCOVERY}", elsewhere.url)));
    issuer("fail", "must equal exactly").published().discovery["issuer"] = json!("https://example.com");
    issuer("fail", "no https jwks_uri").published().discovery["jwks_uri"] = json!(plain.url);
    issuer("fail", "cannot be fetched").published().fault = Some(Answer::Redirect(plain.url.clone()));
    issuer("fail", "larger than 1 MiB").published().fault = Some(Answer::Text(200, " ".repeat(2 << 20)));
    issuer("fail", "did not answer with JSON").published().fault = Some(Answer::Text(200, "<html>".into()));
    issuer("fail", "more than 256 keys").published().keys = vec![json!({}); 257];
    issuer("fail", "no usable key").published().keys = vec![json!({"kty": "oct", "k": "c2VjcmV0"})];
    issuer("fail", "UnknownIssuer");
    expected.last_mut().unwrap().0["issuer"]["certificateAuthority"] =
        Authority::new(space.cluster.folder()).pem().into();

    let file = write_file(&space, &expected.iter().map(|(entry, ..)| entry.clone()).collect::<Vec<_>>());
    let findings =
        config_findings(&space, json!({"authentication": {"configFile": file}}), ace_proxy(), "jwt.issuer");
    for (_, issuer, status, text) in expected {
        let finding = findings
            .iter()
            .find(|finding| finding["message"].to_string().contains(&format!("{} ", issuer.url)))
            .unwrap();
        assert!(
            finding["status"] == status && finding["message"].to_string().contains(text),
            "{text}: {finding}"
        );
    }
    assert!(plain.requests().is_empty());
}
