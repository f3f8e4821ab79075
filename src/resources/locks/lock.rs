//! Reading and writing an `AceLock`.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    apiserver::client::{Definition, Object, Resource},
    common::{
        refusal::{Reason, Refusal},
        util::clock::parse_time,
    },
    resources::rancher::{Bearer, CREATED_BY, TokenName},
};

pub const LOCKS: Resource = Resource::own("AceLock", "acelocks");
/// The longest reason, chosen so that the whole reason fits in a refusal.
pub const MAX_REASON_BYTES: usize = 400;
/// The annotation on a lock that matches only a user name. This is not a field, because the apiserver would
/// drop the field wherever release 0.1 installed the CRD.
const EXACT: &str = "ace-proxy/exact";
/// The annotation on a lock that stops only older credentials. A proxy that does not know it stops them all.
const ISSUED_BEFORE: &str = "ace-proxy/issued-before";
/// The placeholder for a `token` that is not a valid name, and that may therefore be a secret.
const HIDDEN: &str = "(hidden)";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetKind {
    User,
    Group,
    Token,
}

impl TargetKind {
    pub const ALL: [Self; 3] = [Self::User, Self::Group, Self::Token];

    /// Returns the name of the kind's field in a lock's `spec`.
    pub fn label(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
            Self::Token => "token",
        }
    }
}

/// The user, group or token that a lock blocks.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub kind: TargetKind,
    pub name: Box<str>,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} {:?}", self.kind.label(), self.name)
    }
}

/// A mistake in a lock that was not written by `lock create`.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum LockDefect {
    #[error("its token is not a token's name, so it stops nobody")]
    NotATokenName,
    #[error("its token includes the secret, which whoever may read locks can see; revoke that token")]
    HoldsSecret,
    #[error(
        "its expiresAt is not an RFC 3339 time such as 2030-01-02T03:04:05Z, so it holds until it is deleted"
    )]
    UnreadableEnd,
    #[error("its annotation {ISSUED_BEFORE} is not an RFC 3339 time, so it stops new credentials too")]
    UnreadableIssueTime,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub name: Box<str>,
    pub target: Target,
    /// Whether a user lock matches only the user name, and not login names or principals.
    pub is_exact: bool,
    pub defect: Option<LockDefect>,
    pub reason: Box<str>,
    pub expires_at: Option<Timestamp>,
    /// The last second in which a credential that the lock stops was issued, or `None` to stop every credential.
    pub issued_before: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
    pub created_by: Option<Box<str>>,
}

impl Lock {
    pub fn definition() -> Definition {
        let name = |description| json!({"type": "string", "minLength": 1, "description": description});
        let spec = json!({
            "type": "object",
            "oneOf": TargetKind::ALL.map(|kind| json!({"required": [kind.label()]})),
            "properties": {
                "user": name("A user name as RBAC knows it, a login name, or a principal."),
                "group": name("A group, as RBAC knows it."),
                "token": name("The name of a token, as NAME or ext/NAME. Leave its secret out."),
                "reason": {"type": "string", "maxLength": MAX_REASON_BYTES, "description": "Shown to whoever is refused."},
                "expiresAt": {"type": "string", "format": "date-time", "description": "Without it, the lock holds until it is deleted."},
            },
        });
        Definition {
            resource: LOCKS,
            schema: json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}}),
            // There is no column for the token, because the field may contain a pasted secret.
            columns: vec![
                ["User", "string", ".spec.user"],
                ["Group", "string", ".spec.group"],
                ["Expires", "string", ".spec.expiresAt"],
                ["Reason", "string", ".spec.reason"],
            ],
        }
    }

    /// Decodes a lock. Returns `None` if the lock is terminating or has no target. A lock with a malformed
    /// expiry never expires.
    pub fn decode(object: &Object) -> Option<Self> {
        let spec: Value = object.live_spec()?;
        let named = |kind: TargetKind| Some((kind, spec[kind.label()].as_str()?.trim()));
        let (kind, written) = TargetKind::ALL.into_iter().find_map(named)?;
        let (name, defect) =
            if kind == TargetKind::Token { token_name(written) } else { (written.into(), None) };
        let expires_at = spec["expiresAt"].as_str().and_then(parse_time);
        let has_unreadable_end = expires_at.is_none() && !spec["expiresAt"].is_null();
        let issued_before = object.annotation(ISSUED_BEFORE).map(|text| parse_time(text.trim()));
        let defect = defect
            .or(has_unreadable_end.then_some(LockDefect::UnreadableEnd))
            .or((issued_before == Some(None)).then_some(LockDefect::UnreadableIssueTime));
        Some(Self {
            name: object.name().into(),
            target: Target { kind, name },
            is_exact: object.annotation(EXACT) == Some("true"),
            defect,
            issued_before: issued_before.flatten(),
            reason: spec["reason"].as_str().unwrap_or_default().into(),
            expires_at,
            created_at: object.metadata.creation_timestamp,
            created_by: object.annotation(CREATED_BY).map(Box::from),
        })
    }

    pub fn encode(&self) -> Value {
        let mut spec = json!({self.target.kind.label(): self.target.name});
        if !self.reason.is_empty() {
            spec["reason"] = json!(self.reason);
        }
        if let Some(end) = self.expires_at {
            spec["expiresAt"] = json!(end);
        }
        let mut fields = json!({"spec": spec});
        if self.is_exact {
            fields["metadata"]["annotations"][EXACT] = "true".into();
        }
        if let Some(time) = self.issued_before {
            fields["metadata"]["annotations"][ISSUED_BEFORE] = json!(time);
        }
        if let Some(creator) = &self.created_by {
            fields["metadata"]["annotations"][CREATED_BY] = json!(creator);
        }
        fields
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }

    /// Returns whether the lock stops a credential that was issued at this time. An unknown time counts as old.
    pub fn stops_issued_at(&self, issued_at: Option<Timestamp>) -> bool {
        self.issued_before.zip(issued_at).is_none_or(|(last, issued)| issued.as_second() <= last.as_second())
    }

    /// Returns whether the lock stops every credential that `other` stops, for at least as long.
    pub fn covers(&self, other: &Self) -> bool {
        let reaches = |own: Option<Timestamp>, wanted: Option<Timestamp>| {
            own.unwrap_or(Timestamp::MAX) >= wanted.unwrap_or(Timestamp::MAX)
        };
        self.target == other.target
            && (other.is_exact || !self.is_exact)
            && reaches(self.expires_at, other.expires_at)
            && reaches(self.issued_before, other.issued_before)
    }

    /// Returns the lock under a name that depends only on whom it stops, so that every cluster of a fleet has the same.
    pub fn with_stable_name(self) -> Self {
        let Target { kind, name } = &self.target;
        let key = format!("{} {} {} {name}", kind.label(), self.is_exact, self.issued_before.is_some());
        let hash = hex::encode(&digest(&SHA256, key.as_bytes()).as_ref()[..6]);
        Self { name: format!("lock-{hash}").into(), ..self }
    }

    #[cold]
    pub fn to_refusal(&self) -> Refusal {
        Refusal::new(Reason::Locked, self.to_string()).with_detail(format!("lock {}", self.name))
    }
}

/// Extracts the name from a lock's `token` field, and discards the rest of the text.
fn token_name(written: &str) -> (Box<str>, Option<LockDefect>) {
    match written.parse::<TokenName>() {
        Ok(name) => (name.as_str().into(), Bearer::parse(written).map(|_| LockDefect::HoldsSecret)),
        Err(_) => (HIDDEN.into(), Some(LockDefect::NotATokenName)),
    }
}

/// Describes who is locked out, until when, and why.
impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is locked out", self.target)?;
        if let Some(time) = self.issued_before {
            write!(f, " for every credential that is not known to be newer than {time:.0}")?;
        }
        if let Some(end) = self.expires_at {
            write!(f, " until {end:.0}")?;
        }
        match &*self.reason {
            "" => write!(f, " (lock {})", self.name),
            reason => write!(f, ": {reason}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_damaged_end_or_reason_does_not_lift_a_lock() {
        let fields = json!({"spec": {"group": "a", "expiresAt": "yesterday", "reason": 7}});
        let lock = Lock::decode(&Object::named("l", fields)).unwrap();
        assert!(lock.is_in_force(Timestamp::MAX));
        assert_eq!(lock.to_string(), r#"the group "a" is locked out (lock l)"#);
        assert_eq!(lock.defect, Some(LockDefect::UnreadableEnd));
    }

    #[test]
    fn only_a_credential_that_is_known_to_be_newer_passes_a_lock_on_old_ones() {
        let with_time = |text: &str| {
            let fields = json!({"metadata": {"annotations": {ISSUED_BEFORE: text}}, "spec": {"user": "u"}});
            Lock::decode(&Object::named("l", fields)).unwrap()
        };
        let issued = [None, Some(59), Some(60), Some(61)].map(|second| Timestamp::from_second(second?).ok());
        let (lock, damaged) = (with_time("1970-01-01T00:01:00Z"), with_time("now"));
        assert_eq!(issued.map(|time| lock.stops_issued_at(time)), [true, true, true, false]);
        assert_eq!(issued.map(|time| damaged.stops_issued_at(time)), [true; 4]);
        assert_eq!(damaged.defect, Some(LockDefect::UnreadableIssueTime));
        assert!(damaged.covers(&lock) && !lock.covers(&damaged));
        assert!(!lock.covers(&with_time("1970-01-01T00:01:01Z")));
    }

    #[test]
    fn a_pasted_token_is_locked_by_its_name_and_its_secret_is_not_kept() {
        let secret = "s".repeat(54);
        for (written, name, defect) in [
            ("ext/token-a\n".to_owned(), "token-a", None),
            (format!("ext/token-a:{secret}"), "token-a", Some(LockDefect::HoldsSecret)),
            (format!("Bearer token-a:{secret}"), HIDDEN, Some(LockDefect::NotATokenName)),
            (secret.clone(), HIDDEN, Some(LockDefect::NotATokenName)),
        ] {
            let lock = Lock::decode(&Object::named("l", json!({"spec": {"token": written}}))).unwrap();
            assert_eq!((&*lock.target.name, lock.defect), (name, defect));
            assert!(!format!("{lock:?}").contains(&secret));
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_lock_reads_back_as_it_was_written(
            kind in prop::sample::select(&TargetKind::ALL), name in "[a-z0-9]{1,9}", reason in ".{0,9}", is_exact: bool, end in prop::option::of(0..4_000_000_000i64),
        ) {
            let expires_at = end.map(|second| Timestamp::from_second(second).unwrap());
            let target = Target { kind, name: name.into() };
            let lock = Lock { name: "l".into(), target, is_exact, defect: None, reason: reason.into(), expires_at, issued_before: expires_at, created_at: None, created_by: Some("me".into()) };
            prop_assert_eq!(Lock::decode(&Object::named("l", lock.encode())), Some(lock));
        }
    }
}
