//! Tests of identities and of `--as`.

use std::sync::Arc;

use http::HeaderMap;
use proptest::prelude::*;

use super::{
    GroupSelector, IdentityHeaders, ImpersonationMode,
    claims::Claims,
    name::{ALWAYS_ALLOWED, ExtraKey, IdentityError, Name},
    user::Identity,
};
use crate::common::util::testing::seeded;

fn admit(user: &str, groups: &[&str], allowed: &[&str]) -> Result<Identity, IdentityError> {
    let allowed: Vec<_> = allowed.iter().map(ToString::to_string).collect();
    Identity::admit(Arc::new(Claims::new(user, groups)?), &allowed)
}

#[test]
fn names_that_http_would_change_are_refused() {
    for name in ["", " ", " system:masters", "a ", "a\t", "a\r\nb", "a\0", "a\u{85}b", "\u{a0}a"] {
        assert!(admit(name, &[], &[]).is_err(), "user {name:?}");
        assert!(admit("u", &[name], &[]).is_err(), "group {name:?}");
    }
    assert!(admit("u", &["ad://CN=Ops\\, EU,OU=研发"], &[]).is_ok());
}

#[test]
fn reserved_names_need_listing_one_by_one() {
    assert!(admit("u", &ALWAYS_ALLOWED, &[]).is_ok());
    assert!(admit("system:admin", &[], &[]).is_err());
    assert!(admit("u", &["system:masters"], &["system:masters"]).is_ok());
    let refused = admit("u", &["system:masters", "system:nodes"], &["system:masters", "system:*"]);
    assert_eq!(refused.unwrap_err(), IdentityError::Reserved("system:nodes".into()));
}

#[test]
fn claims_cover_earlier_ones_until_a_group_is_lost() {
    let earlier = Claims::new("u", ["a", "b"]).unwrap();
    assert!(Claims::new("u", ["c", "b", "a"]).unwrap().covers(&earlier));
    assert!(!Claims::new("u", ["a"]).unwrap().covers(&earlier));
    assert!(!Claims::new("v", ["a", "b"]).unwrap().covers(&earlier));
}

#[test]
fn the_credential_id_key_is_escaped_like_any_other() {
    assert_eq!(ExtraKey::new("authentication.kubernetes.io/credential-id"), Ok(ExtraKey::CREDENTIAL_ID));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn extra_keys_survive_their_header(key in "[!-~é研]{1,20}") {
        let escaped = ExtraKey::new(&key).unwrap();
        prop_assert_eq!(escaped.key(), key);
        prop_assert_eq!(ExtraKey::from_header(&escaped.0), Some(Ok(escaped)));
    }
}

fn constrained_extras(identity: &Identity) -> Vec<String> {
    let kind = IdentityHeaders::Impersonation(ImpersonationMode::Constrained);
    let mut headers = HeaderMap::new();
    identity.write_headers(kind, &mut headers).unwrap();
    assert_eq!(headers.len(), identity.header_count(kind));
    headers.keys().filter_map(ExtraKey::from_header).map(|key| key.unwrap().key()).collect()
}

#[test]
fn every_constrained_request_has_an_extra_that_only_the_new_verb_grants() {
    let plain = admit("u", &["a"], &[]).unwrap();
    assert_eq!(constrained_extras(&plain), ["ace-proxy.internal/constrained"]);
    let with_token = plain.clone().with_token_name(Name::new("name", "t").unwrap());
    assert_eq!(constrained_extras(&with_token), ["ace-proxy.internal/requesttokenid"]);
    let acting = plain.acting_as(Claims::new("other", ["b"]).unwrap());
    assert_eq!(constrained_extras(&acting), ["ace-proxy.internal/impersonator"]);
}

#[test]
fn identities_that_the_apiserver_refuses_to_constrain_are_recognized() {
    let caller = admit("u", &["a"], &[]).unwrap();
    let acting_as = |user, groups: &[&str], key| {
        let claims = Claims::new(user, groups).unwrap().with_extra(ExtraKey::new(key).unwrap(), "v");
        caller.acting_as(claims.unwrap()).can_be_constrained()
    };
    assert!(caller.can_be_constrained() && acting_as("system:admin", &["system:nodes"], "example.com/a"));
    assert!(!acting_as("other", &["system:masters"], "example.com/a"));
    for user in ["system:serviceaccount:a:b", "system:node:a"] {
        assert!(!acting_as(user, &[], "example.com/a"), "{user}");
    }
    for key in ["scopes", "principalid", "example.com/A"] {
        assert!(!acting_as("other", &[], key), "{key}");
    }
}

#[test]
fn selected_groups_are_remembered_for_the_same_claims_only() {
    let selector = GroupSelector::new(vec!["a*".to_owned()].try_into().unwrap());
    let groups = |identity: &Identity| format!("{:?}", identity.claims().groups());
    let identity = admit("u", &["a1", "b"], &[]).unwrap();
    let first = selector.apply(&identity);
    assert_eq!(groups(&first), r#"["a1"]"#);
    assert!(Arc::ptr_eq(first.claims(), selector.apply(&identity).claims()));
    drop(identity);
    assert_eq!(groups(&selector.apply(&admit("u", &["a2", "b"], &[]).unwrap())), r#"["a2"]"#);
}
