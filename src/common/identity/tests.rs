//! Tests of identities and of `--as`.

use std::sync::Arc;

use proptest::prelude::*;

use super::{
    claims::Claims,
    name::{ALWAYS_ALLOWED, ExtraKey, IdentityError},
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
