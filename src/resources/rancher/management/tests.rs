//! Tests of decoding Rancher's objects.

use base64::{Engine, engine::general_purpose::STANDARD};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    cluster::ClusterId,
    token::{PlainSecret, RancherToken, TokenKind, Unusable},
    user::{Attribute, RancherUser},
};
use crate::{apiserver::client::Object, common::util::testing::any_json, resources::rancher::hash::Hash};

const CREATED: &str = "2030-01-01T00:00:00Z";

fn id() -> ClusterId {
    "c-1".parse().unwrap()
}

fn token(fields: Value) -> Option<RancherToken> {
    let metadata = json!({"uid": "1", "creationTimestamp": CREATED});
    let mut object = json!({"metadata": metadata, "clusterName": "c-1", "userId": "u-1", "token": "plain"});
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    RancherToken::decode(TokenKind::Classic, &Object::named("t", object), Some(&id()))
}

fn ext_token(key: &str, value: &str) -> Option<RancherToken> {
    let hash = Hash::encode_sha3("secret");
    let mut object =
        json!({"metadata": {"creationTimestamp": CREATED, "labels": {"cattle.io/kind": "token"}}});
    let usual = [("cluster", "c-1"), ("user-id", "u-1"), ("enabled", "true"), ("ttl", "-1"), ("hash", &hash)];
    for (key, value) in usual.into_iter().chain([(key, value)]) {
        object["data"][key] = STANDARD.encode(value).into();
    }
    RancherToken::decode(TokenKind::Ext, &Object::named("t", object), Some(&id()))
}

fn expiry(token: Option<RancherToken>) -> Box<str> {
    token.unwrap().grant.ok().unwrap().validity.expires_at
}

#[test]
fn nothing_is_kept_of_other_clusters_tokens() {
    for cluster in [json!("c-2"), json!(""), json!(null), json!(["c-1"])] {
        assert!(token(json!({"clusterName": cluster})).is_none());
    }
    assert!(ext_token("cluster", "c-2").is_none() && ext_token("cluster", "").is_none());
}

#[test]
fn the_earlier_of_ttl_and_expires_at_decides() {
    for (ttl, stated, expected) in [
        (0, "", ""),
        (90_999, "", "2030-01-01T00:01:30Z"),
        (90_000, "2030-01-01T02:01:30+02:00", "2030-01-01T02:01:30+02:00"),
        (90_000, "2031-01-01T00:00:00Z", "2030-01-01T00:01:30Z"),
        (90_000, "2029-01-01T00:00:00Z", "2029-01-01T00:00:00Z"),
        (-1, "", "2029-12-31T23:59:59Z"),
        (i64::MIN, "", "1970-01-01T00:00:00Z"),
    ] {
        assert_eq!(&*expiry(token(json!({"ttl": ttl, "expiresAt": stated}))), expected);
    }
    assert!(expiry(token(json!({"ttl": i64::MAX}))).starts_with("9999-"));
}

#[test]
fn an_ext_token_lasts_for_ever_only_with_a_negative_ttl() {
    assert_eq!((&*expiry(ext_token("ttl", "-1")), &*expiry(ext_token("ttl", "0"))), ("", CREATED));
    assert!(matches!(ext_token("ttl", "").unwrap().grant, Err(Unusable::Damaged(_))));
}

#[test]
fn the_salt_is_the_same_for_one_object_and_differs_between_objects() {
    let hash = |uid| {
        PlainSecret::of(&Object::named("t", json!({"metadata": {"uid": uid}, "token": "secret"})))
            .unwrap()
            .hash
    };
    assert!(hash("1") == hash("1") && hash("1") != hash("2"));
}

proptest! {
    #![proptest_config(crate::common::util::testing::seeded())]

    #[test]
    fn a_plain_secret_is_only_ever_kept_as_its_hash(secret in ".{1,60}", is_marked_hashed: bool) {
        let annotations = json!({"authn.management.cattle.io/token-hashed": is_marked_hashed.to_string()});
        let grant = token(json!({"token": secret, "metadata": {"annotations": annotations}})).unwrap().grant;
        let verifies = grant.map(|grant| grant.hash.parse::<Hash>().unwrap().matches(&secret));
        prop_assert_eq!(verifies.ok(), (!is_marked_hashed).then_some(true));
    }

    #[test]
    fn any_object_decodes_and_only_true_or_nothing_enables(enabled in any_json(), a in any_json(), b in any_json()) {
        let expected = enabled.is_null() || enabled == true;
        let grant = token(json!({"enabled": enabled})).unwrap().grant;
        prop_assert_eq!(grant.is_ok_and(|grant| grant.validity.enabled), expected);
        prop_assert_eq!(RancherUser::decode(&Object::named("u", json!({"enabled": enabled}))).map(|user| user.enabled), Some(expected));
        let odd = json!({"ttl": a, "expiresAt": b, "userId": a, "token": b, "GroupPrincipals": a, "ExtraByProvider": b});
        prop_assert!(Attribute::decode(&Object::named("u", odd.clone())).is_some() && token(odd).is_some());
    }
}
