//! Reading from a request and its response which object was created and what the authorizer decided.

use std::sync::LazyLock;

use http::StatusCode;
use prost::Message;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::net::request::{PROTOBUF_MAGIC, Unknown};

/// The wording of the apiserver's authorizer when it refuses, in JSON or protobuf. Admission plugins use
/// other wording.
static AUTHORIZER_REFUSAL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"forbidden: User \\?"(?-u:.)*" cannot [a-z]* (resource|path) \\?""#)
        .expect("the pattern is valid")
});

/// The value of the annotation `authorization.k8s.io/decision`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Decision {
    Allow,
    Forbid,
}

impl Decision {
    /// Returns the decision that `status` alone proves. These errors come only from a handler, which runs
    /// after authorization.
    pub fn of_status(status: StatusCode) -> Option<Self> {
        matches!(status.as_u16(), 101 | 200..400 | 404 | 409 | 410 | 413 | 415 | 422).then_some(Self::Allow)
    }

    /// Returns the decision that the `body` of a 403 proves.
    pub fn of_forbidden(body: &[u8]) -> Option<Self> {
        AUTHORIZER_REFUSAL.is_match(body).then_some(Self::Forbid)
    }
}

/// The part of any Kubernetes object that holds its name.
#[derive(Message, Deserialize)]
struct NamedObject {
    #[prost(message, optional, tag = "1")]
    metadata: Option<NameField>,
}

#[derive(Message, Deserialize)]
struct NameField {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
}

/// Returns the name of the object in `body`, which is JSON or protobuf.
pub(super) fn object_name(body: &[u8]) -> Option<String> {
    let object: NamedObject = match body.strip_prefix(PROTOBUF_MAGIC) {
        Some(envelope) => NamedObject::decode(&*Unknown::decode(envelope).ok()?.raw).ok()?,
        None => serde_json::from_slice(body).ok()?,
    };
    object.metadata?.name.filter(|name| !name.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_authorizers_wording_is_a_decision() {
        let rbac = r#"pods is forbidden: User "u" cannot list resource "pods" in API group """#;
        assert_eq!(Decision::of_forbidden(rbac.as_bytes()), Some(Decision::Forbid));
        assert_eq!(Decision::of_forbidden(&serde_json::to_vec(rbac).unwrap()), Some(Decision::Forbid));
        assert_eq!(
            Decision::of_forbidden(br#"pods "a" is forbidden: violates PodSecurity "restricted""#),
            None
        );
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_name_is_read_from_protobuf_and_a_cut_body_gives_no_other(name in ".{1,20}", cut in 0..60usize) {
            let raw = NamedObject { metadata: Some(NameField { name: Some(name.clone()) }) }.encode_to_vec();
            let body = [PROTOBUF_MAGIC, &Unknown { type_meta: None, raw }.encode_to_vec()].concat();
            prop_assert!(object_name(&body[..cut.min(body.len())]).is_none_or(|read| read == name));
            prop_assert_eq!(object_name(&body), Some(name));
        }
    }
}
