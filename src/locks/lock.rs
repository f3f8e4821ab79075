//! An `AceLock`.

use std::fmt;

use jiff::Timestamp;

use serde_json::{Value, json};

use crate::{
    k8s::{Definition, Object, Resource},
    refusal::{Reason, Refusal},
    util::clock::parse_time,
};

pub const LOCKS: Resource = Resource::own("AceLock", "acelocks");
/// So that the whole of a reason fits in a refusal.
pub const MAX_REASON_BYTES: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetKind {
    User,
    Group,
    Token,
}

impl TargetKind {
    pub const ALL: [Self; 3] = [Self::User, Self::Group, Self::Token];

    /// Its field in a lock's `spec`.
    pub fn label(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Group => "group",
            Self::Token => "token",
        }
    }
}

/// Whom a lock shuts out.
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

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub name: Box<str>,
    pub target: Target,
    pub reason: Box<str>,
    pub expires_at: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
}

impl Lock {
    pub fn definition() -> Definition {
        let name = |description| json!({"type": "string", "minLength": 1, "description": description});
        let spec = json!({
            "type": "object",
            "oneOf": TargetKind::ALL.map(|kind| json!({"required": [kind.label()]})),
            "properties": {
                "user": name("A user name, as RBAC knows it."),
                "group": name("A group, as RBAC knows it."),
                "token": name("The name of a ClusterAuthToken."),
                "reason": {"type": "string", "maxLength": MAX_REASON_BYTES, "description": "Shown to whoever is refused."},
                "expiresAt": {"type": "string", "format": "date-time", "description": "Without it, the lock holds until it is deleted."},
            },
        });
        Definition {
            resource: LOCKS,
            schema: json!({"type": "object", "required": ["spec"], "properties": {"spec": spec}}),
            columns: vec![
                ["User", "string", ".spec.user"],
                ["Group", "string", ".spec.group"],
                ["Token", "string", ".spec.token"],
                ["Expires", "string", ".spec.expiresAt"],
                ["Reason", "string", ".spec.reason"],
            ],
        }
    }

    /// Reads a lock. `None` if it is being deleted, or names nobody. An end that cannot be read is no end.
    pub fn decode(object: &Object) -> Option<Self> {
        let spec: Value = object.live_spec()?;
        let named = |kind: TargetKind| Some(Target { kind, name: spec[kind.label()].as_str()?.into() });
        Some(Self {
            name: object.name().into(),
            target: TargetKind::ALL.into_iter().find_map(named)?,
            reason: spec["reason"].as_str().unwrap_or_default().into(),
            expires_at: spec["expiresAt"].as_str().and_then(parse_time),
            created_at: object.metadata.creation_timestamp,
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
        json!({"spec": spec})
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.expires_at.is_none_or(|end| now < end)
    }

    #[cold]
    pub fn to_refusal(&self) -> Refusal {
        Refusal::new(Reason::Locked, self.to_string()).with_detail(format!("lock {}", self.name))
    }
}

/// Says who is locked out, for how long and why.
impl fmt::Display for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is locked out", self.target)?;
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
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn a_lock_reads_back_as_it_was_written(
            kind in prop::sample::select(&TargetKind::ALL), name in ".{1,9}", reason in ".{0,9}", end in prop::option::of(0..4_000_000_000i64),
        ) {
            let expires_at = end.map(|second| Timestamp::from_second(second).unwrap());
            let target = Target { kind, name: name.into() };
            let lock = Lock { name: "l".into(), target, reason: reason.into(), expires_at, created_at: None };
            prop_assert_eq!(Lock::decode(&Object::named("l", lock.encode())), Some(lock));
        }
    }
}
