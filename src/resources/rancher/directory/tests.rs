//! Tests of who may sign in, for each state of the directory.

use std::sync::Arc;

use jiff::Timestamp;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Access, Assertion, Denial, Directory, GroupSource, Person, provider_of_group, provider_of_user};
use crate::{
    apiserver::client::Object,
    common::{
        identity::Claims,
        util::testing::{any_json, seeded},
    },
};

const ALICE: &str = "oidc_user://alice";
const OPS: &str = "oidc_group://ops";
const DEV: &str = "oidc_group://dev";

fn person(fields: Value) -> Option<Person> {
    let mut spec = json!({"enabled": true, "principals": [ALICE], "groups": [OPS], "loginName": "alice"});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Person::decode(&Object::named("u", json!({"spec": spec})))
}

fn directory(fields: Value, provider: Value) -> Directory {
    let spec = json!({"groups": [OPS], "providers": {"oidc": provider}});
    let mut directory = Directory::default();
    directory.access = Access::decode(&Object::named("rancher", json!({"spec": spec}))).map(Arc::new);
    directory.set("u-1", person(fields));
    directory
}

fn open(fields: Value) -> Directory {
    directory(fields, json!({"accessMode": "unrestricted"}))
}

fn sign_in(directory: &Directory, principal: &str, groups: Option<&[&str]>) -> Result<Claims, Denial> {
    let claims = Claims::new(principal, groups.unwrap_or_default()).unwrap().into();
    let group_source = if groups.is_some() { GroupSource::Mapping } else { GroupSource::Directory };
    directory
        .sign_in(&Assertion { provider: "oidc".into(), claims, group_source, jwt: None }, Timestamp::now())
}

#[test]
fn the_login_settings_and_the_mark_are_stored_whole_and_a_damaged_one_opens_nothing() {
    let mut access = Access { synced_at: "2026-01-01T00:00:00Z".parse().ok(), ..Access::default() };
    access.login.providers.entry("oidc".into()).or_default().acr_value = "mfa".into();
    let decode = |fields: Value| Access::decode(&Object::named("rancher", fields));
    assert_eq!(decode(access.encode()).as_ref(), Some(&access));
    assert_eq!(access.expires_at().to_string(), "2026-01-31T00:00:00Z");
    for annotation in ["ace-proxy/login-settings", "ace-proxy/synced-at"] {
        let mut damaged = access.encode();
        damaged["metadata"]["annotations"][annotation] = "damaged".into();
        assert_eq!(decode(damaged), None);
    }
}

#[test]
fn groups_are_the_issuers_if_it_maps_them_and_otherwise_the_directorys() {
    let directory = open(json!({"member": true}));
    for (asserted, expected) in [(None, &[OPS][..]), (Some(&[DEV][..]), &[DEV]), (Some(&[]), &[])] {
        let claims = sign_in(&directory, ALICE, asserted).unwrap();
        assert_eq!((claims.user().as_str(), claims.login_name()), ("u-1", Some("alice")));
        assert_eq!(claims.groups().iter().map(|group| group.as_str()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_member_through_a_group_is_one_only_while_the_issuer_names_such_a_group() {
    let directory = open(json!({}));
    assert!(sign_in(&directory, ALICE, Some(&[DEV, OPS])).is_ok());
    assert_eq!(sign_in(&directory, ALICE, Some(&[DEV])), Err(Denial::NotMember("u-1 (alice)".into())));
}

#[test]
fn an_issuer_speaks_only_for_its_own_provider() {
    let directory = open(json!({"member": true, "principals": [ALICE, "local://u-1", "oidc2_user://a"]}));
    for user in ["local://u-1", "oidc2_user://a", "u-1", "oidc_user://", OPS] {
        assert!(
            matches!(sign_in(&directory, user, None), Err(Denial::Foreign { kind: "user", .. })),
            "{user}"
        );
    }
    for group in ["github_team://1", "genericoidc_group://ops", "ops", "system:masters", ALICE] {
        let result = sign_in(&directory, ALICE, Some(&[OPS, group]));
        assert!(matches!(result, Err(Denial::Foreign { kind: "group", .. })), "{group}");
    }
}

#[test]
fn a_principal_of_two_users_is_nobodys_until_one_of_them_goes() {
    let ambiguous = Err(Denial::Ambiguous(ALICE.into()));
    assert_eq!(sign_in(&open(json!({"ambiguous": [ALICE]})), ALICE, None), ambiguous);
    let mut directory = open(json!({}));
    directory.set("u-2", person(json!({})));
    assert_eq!(sign_in(&directory, ALICE, None), ambiguous);
    directory.set("u-1", None);
    assert_eq!(sign_in(&directory, ALICE, None).unwrap().user().as_str(), "u-2");
    directory.set("u-2", person(json!({"principals": ["oidc_user://alice2"]})));
    assert_eq!(sign_in(&directory, ALICE, None), Err(Denial::Unknown(ALICE.into())));
}

#[test]
fn each_access_mode_lets_in_whom_it_does_in_rancher() {
    let cases = [
        (json!({}), json!([]), [true, false, false]),
        (json!({"allowedBy": ["oidc"]}), json!([]), [true, true, true]),
        (json!({"allowedBy": ["github"]}), json!([]), [true, false, false]),
        (json!({}), json!([OPS]), [true, true, true]),
        (json!({"groups": [DEV]}), json!([DEV]), [true, false, false]),
        (json!({"boundAs": ["u-1"]}), json!([]), [true, true, false]),
        (json!({"boundAs": [OPS]}), json!([]), [true, true, false]),
        (json!({"boundAs": [DEV]}), json!([]), [true, false, false]),
    ];
    for (fields, allowed, expected) in cases {
        let gets_in = ["unrestricted", "restricted", "required"].map(|mode| {
            let directory = directory(fields.clone(), json!({"accessMode": mode, "allowedGroups": allowed}));
            sign_in(&directory, ALICE, Some(&[OPS])).is_ok()
        });
        assert_eq!(gets_in, expected, "{fields} {allowed}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_principal_is_both_a_users_and_a_groups(scheme in "(local|[a-z_]{0,6}(_user|_group|_org)?)", id in ".{0,8}") {
        let principal = format!("{scheme}://{id}");
        prop_assert!(provider_of_user(&principal).and(provider_of_group(&principal)).is_none());
    }

    #[test]
    fn only_true_enables_a_person(enabled in any_json()) {
        let result = sign_in(&open(json!({"enabled": enabled})), ALICE, None);
        prop_assert_eq!(result.is_ok(), enabled == true);
    }
}
