//! The tokens of the differential test.

use aws_lc_rs::hmac;
use serde_json::json;

use super::{
    issuer::{ABSENT, Issuer, Key, encode},
    setup::{by_subject, now, with},
    suite::Suite,
};
use crate::support::Authority;

pub fn suites(ca: &Authority) -> Vec<Suite> {
    let suites = [signatures, standard_claims, claim_mappings, email, rules, google];
    suites.into_iter().map(|suite| suite(Issuer::start(ca))).collect()
}

fn signatures(issuer: Issuer) -> Suite {
    let claims = issuer.claims(json!({}));
    let keys = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512"]
        .map(|algorithm| issuer.add_key(algorithm));
    let rsa = &keys[0];
    let stranger = Key::new("ES256");
    let labelled = Key::new("ES384");
    let secret = json!({"kty": "oct", "kid": "shared", "k": encode([7; 32])});
    issuer.published().keys.extend([secret, with(labelled.jwk(), json!({"use": "enc", "alg": "ECDH-ES"}))]);
    let mut suite = Suite::new(issuer, by_subject());
    for key in &keys {
        suite.token(key.algorithm, key.sign(&claims), true);
    }
    for (header, accepted) in [
        (json!({"alg": "RS256"}), true),
        (json!({"alg": "RS256", "kid": ""}), true),
        (json!({"alg": "RS256", "kid": null, "typ": "at+jwt", "nonce": "n"}), true),
        (json!({"alg": "RS256", "kid": "unknown"}), false),
        (json!({"alg": "RS256", "kid": keys[6].id}), false),
        (json!({"alg": "RS256", "kid": 7}), false),
        (json!({"alg": "RS256", "crit": ["exp"], "exp": 1}), false),
        (json!({"alg": "RS384"}), false),
        (json!({"alg": "PS256"}), false),
        (json!({"alg": "ES256"}), false),
        (json!({"alg": "rs256"}), false),
        (json!({"alg": "none"}), false),
        (json!({"kid": rsa.id}), false),
        (json!(["RS256", null, null]), false),
    ] {
        suite.token(&header, rsa.sign_with(header.clone(), &claims), accepted);
    }
    let good = rsa.sign(&claims);
    let (message, signature) = good.rsplit_once('.').unwrap();
    let (header, payload) = message.split_once('.').unwrap();
    let other_payload = encode(with(claims.clone(), json!({"sub": "admin"})).to_string());
    let shared = format!("{}.{payload}", encode(r#"{"alg":"HS256","kid":"shared"}"#));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &[7; 32]), shared.as_bytes());
    let (most, last) = good.split_at(good.len() - 1);
    for (name, token, accepted) in [
        ("a key labelled for another use", labelled.sign(&claims), true),
        ("spare bits set", format!("{most}{}", char::from(last.as_bytes()[0] + 1)), true),
        ("an unpublished key", stranger.sign(&claims), false),
        ("its own key", stranger.sign_with(json!({"alg": "ES256", "jwk": stranger.jwk()}), &claims), false),
        ("a published secret", format!("{shared}.{}", encode(tag)), false),
        ("unsigned", format!("{}.{payload}.", encode(r#"{"alg":"none"}"#)), false),
        ("another payload", format!("{header}.{other_payload}.{signature}"), false),
        ("an empty signature", format!("{message}."), false),
        ("two parts", message.into(), false),
        ("four parts", format!("{good}.e30"), false),
        ("padding", format!("{good}=="), false),
        ("cut short", rsa.sign(claims.to_string().trim_end_matches('}')), false),
        ("a repeated claim", rsa.sign(claims.to_string().replace('}', r#","sub":"last"}"#)), true),
        ("a repeated issuer", rsa.sign(claims.to_string().replace('}', r#","iss":"https://x"}"#)), false),
    ] {
        suite.token(name, token, accepted);
    }
    suite
}

fn standard_claims(issuer: Issuer) -> Suite {
    let now = now();
    let url = issuer.url.clone();
    let audiences = json!({"issuer": {"audiences": ["ace", "second"], "audienceMatchPolicy": "MatchAny"}});
    let accepted = json!([
        {}, {"aud": "second"}, {"aud": ["other", "ace"]}, {"aud": [null, "ace"]},
        {"exp": now as f64 + 3600.5}, {"exp": (now + 3600).to_string()}, {"exp": 99_999_999_999_999_i64},
        {"exp": ABSENT, "EXP": now + 3600}, {"nbf": now + 45}, {"nbf": null}, {"nbf": 0}, {"iat": now + 9999},
        {"jti": "id-1"}, {"jti": ""}, {"jti": 7}, {"jti": null}, {"nonce": "n", "azp": "other"},
    ]);
    let refused = json!([
        {"aud": "other"}, {"aud": "ACE"}, {"aud": "ace second"}, {"aud": []}, {"aud": ABSENT}, {"aud": null},
        {"aud": ["ace", 1]}, {"aud": {"ace": true}}, {"AUD": "other"},
        {"exp": now - 2}, {"exp": ABSENT}, {"exp": null}, {"exp": "soon"}, {"exp": 0}, {"exp": -1}, {"exp": true},
        {"Exp": now - 2}, {"nbf": now + 280}, {"nbf": "soon"}, {"iat": "then"}, {"iat": null},
        {"iss": format!("{url}/")}, {"iss": url.to_uppercase()}, {"iss": [url]}, {"iss": ABSENT},
        {"nonce": 1}, {"at_hash": []},
    ]);
    Suite::new(issuer, with(by_subject(), audiences)).claims(json!({}), accepted, refused)
}

fn claim_mappings(issuer: Issuer) -> Suite {
    let mut rules = by_subject();
    rules["claimMappings"]["uid"] = json!({"claim": "a.b"});
    let sources = json!({"src1": {"endpoint": format!("{}/groups", issuer.url)}});
    let accepted = json!([
        {}, {"sub": ""}, {"sub": null}, {"sub": "研发 Ops, \"EU\""}, {"sub": "system:admin"},
        {"groups": "one"}, {"groups": "a,b"}, {"groups": ""}, {"groups": []}, {"groups": null},
        {"groups": ["b", "a", "b"]}, {"groups": ["", null]}, {"groups": ["system:masters"]},
        {"groups": (0..300).map(|n| format!("group-{n}")).collect::<Vec<_>>()},
        {"a.b": ""}, {"a.b": null}, {"email_verified": false},
        {"_claim_names": {"address": "src1"}, "_claim_sources": sources},
        {"_claim_names": {"groups": "src1"}, "_claim_sources": sources, "groups": ["here"]},
    ]);
    let refused = json!([
        {"sub": ABSENT}, {"sub": 7}, {"sub": ["a"]}, {"groups": 7}, {"groups": ["a", 7]}, {"groups": [["a"]]},
        {"groups": {"a": "b"}}, {"a.b": 7}, {"a.b": ABSENT, "a": {"b": "nested"}},
        {"_claim_names": {"groups": "src1"}, "_claim_sources": sources},
        {"_claim_names": {"address": "src2"}, "_claim_sources": sources}, {"_claim_names": "groups"},
    ]);
    Suite::new(issuer, rules).claims(json!({"a.b": "uid-1"}), accepted, refused)
}

fn email(issuer: Issuer) -> Suite {
    let rules = json!({"claimMappings": {"username": {"claim": "email", "prefix": ""}}});
    let accepted = json!([{}, {"email_verified": true}, {"sub": ABSENT}, {"groups": ["unmapped"]}]);
    let refused = json!([
        {"email_verified": false}, {"email_verified": "true"}, {"email_verified": null}, {"email_verified": 1},
        {"email": ABSENT}, {"sub": 7},
    ]);
    Suite::new(issuer, rules).claims(json!({"email": "a@example.com"}), accepted, refused)
}

fn rules(issuer: Issuer) -> Suite {
    let rules = json!({
        "claimValidationRules": [
            {"claim": "tenant", "requiredValue": "1"},
            {"claim": "blank"},
            {"expression": "claims.?email_verified.orValue(true) == true", "message": "verify your address"},
        ],
        "claimMappings": {
            "username": {"expression": "claims.email"},
            "groups": {"expression": "claims.?roles.orValue([])"},
            "uid": {"expression": "claims.?id.orValue('')"},
            "extra": [{"key": "example.com/a%2fb:c", "valueExpression": "claims.?team.orValue('')"}],
        },
        "userValidationRules": [
            {"expression": "!user.username.startsWith('root') && user.uid != '0'"},
            {"expression": "user.groups.all(g, g != 'banned') && size(user.groups) < 3"},
            {"expression": "!('red' in user.extra[?'example.com/a%2fb:c'].orValue([]))"},
            {"expression": "user.extra.all(k, user.extra[k] != ['JTI=revoked'])"},
        ],
    });
    let accepted = json!([
        {}, {"blank": null}, {"email_verified": true}, {"roles": "one"}, {"roles": ["a", "", "b"]}, {"roles": ""},
        {"roles": null}, {"roles": ["system:authenticated"]}, {"id": "7"}, {"team": ["blue", "green"]}, {"jti": "fine"},
        {"_claim_names": {"roles": "s"}, "_claim_sources": {"s": {"JWT": "e30.e30.e30"}}},
    ]);
    let refused = json!([
        {"tenant": "2"}, {"tenant": 1}, {"tenant": ["1"]}, {"tenant": ABSENT}, {"blank": ABSENT}, {"blank": "x"},
        {"email_verified": false}, {"email_verified": "true"}, {"email": ""}, {"email": null}, {"email": ["a"]},
        {"email": "root@example.com"}, {"id": "0"}, {"id": 7}, {"id": null}, {"roles": ["banned"]},
        {"roles": ["a", "b", "c"]}, {"roles": [null]}, {"roles": 7}, {"team": "red"}, {"team": 7}, {"jti": "revoked"},
    ]);
    let base = json!({"email": "a@example.com", "tenant": "1", "blank": ""});
    Suite::new(issuer, rules).claims(base, accepted, refused)
}

fn google(issuer: Issuer) -> Suite {
    Suite::new(issuer.named("https://accounts.google.com"), by_subject()).claims(
        json!({}),
        json!([{}, {"iss": "accounts.google.com"}]),
        json!([{"iss": "http://accounts.google.com"}]),
    )
}
