//! Which lock stops a caller. This is the only place that decides it.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::lock::{Lock, TargetKind};
use crate::{
    identity::{AUTHENTICATED_GROUP, Claims, service_account},
    k8s::Records,
};

/// Locks, by their own names and by those that they shut out.
#[derive(Default)]
pub struct LockIndex {
    by_name: Records<Lock>,
    by_target: HashMap<Box<str>, Vec<Arc<Lock>>, foldhash::fast::RandomState>,
}

impl LockIndex {
    pub fn new(by_name: Records<Lock>) -> Self {
        let mut index = Self::default();
        for lock in by_name.into_values() {
            index.insert(lock);
        }
        index
    }

    pub fn insert(&mut self, lock: Arc<Lock>) {
        self.remove(&lock.name);
        self.by_target.entry(lock.target.name.clone()).or_default().push(lock.clone());
        self.by_name.insert(lock.name.clone(), lock);
    }

    pub fn remove(&mut self, name: &str) {
        let Some(lock) = self.by_name.remove(name) else { return };
        let Some(alike) = self.by_target.get_mut(&lock.target.name) else { return };
        alike.retain(|other| other.name != lock.name);
        if alike.is_empty() {
            self.by_target.remove(&lock.target.name);
        }
    }

    /// Every lock, expired ones too, in no order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_name.values()
    }

    pub fn in_force(&self, now: Timestamp) -> impl Iterator<Item = &Arc<Lock>> {
        self.all().filter(move |lock| lock.is_in_force(now))
    }

    /// A lock in force on whoever has these `claims`, or on the `token` that they showed.
    pub fn find(&self, claims: &Claims, token: Option<&str>, now: Timestamp) -> Option<&Arc<Lock>> {
        if self.by_target.is_empty() {
            return None;
        }
        let on = |kind, name: &str| {
            self.by_target.get(name)?.iter().find(|lock| lock.target.kind == kind && lock.is_in_force(now))
        };
        let user = claims.user().as_str();
        on(TargetKind::User, user)
            .or_else(|| on(TargetKind::Token, token?))
            .or_else(|| claims.groups().iter().find_map(|group| on(TargetKind::Group, group.as_str())))
            // The apiserver adds these groups by itself.
            .or_else(|| on(TargetKind::Group, AUTHENTICATED_GROUP))
            .or_else(|| {
                let (namespace, _) = service_account(user)?;
                on(TargetKind::Group, "system:serviceaccounts")
                    .or_else(|| on(TargetKind::Group, &format!("system:serviceaccounts:{namespace}")))
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::Object;

    fn index(specs: &[Value]) -> LockIndex {
        let mut index = LockIndex::default();
        for (number, spec) in specs.iter().enumerate() {
            index.insert(Arc::new(
                Lock::decode(&Object::named(&format!("l{number}"), json!({"spec": spec}))).unwrap(),
            ));
        }
        index
    }

    fn stops(index: &LockIndex, user: &str) -> bool {
        index.find(&Claims::new(user, ["g"]).unwrap(), Some("t"), Timestamp::now()).is_some()
    }

    #[test]
    fn a_name_counts_only_as_the_kind_that_the_lock_gives_it() {
        for (spec, is_stopped) in [
            (json!({"user": "u"}), true),
            (json!({"group": "g"}), true),
            (json!({"token": "t"}), true),
            (json!({"group": "system:authenticated"}), true),
            (json!({"user": "U"}), false),
            (json!({"user": "g"}), false),
            (json!({"group": "u"}), false),
            (json!({"token": "u"}), false),
            (json!({"group": "system:serviceaccounts"}), false),
        ] {
            assert_eq!(stops(&index(std::slice::from_ref(&spec)), "u"), is_stopped, "{spec}");
        }
        assert!(stops(&index(&[json!({"group": "system:serviceaccounts:a"})]), "system:serviceaccount:a:b"));
    }

    #[test]
    fn one_lock_holds_when_another_on_the_same_name_expires_or_goes() {
        let expired = json!({"user": "u", "expiresAt": "2001-01-01T00:00:00Z"});
        let mut index = index(&[expired, json!({"user": "u"}), json!({"user": "u"})]);
        index.remove("l1");
        assert!(stops(&index, "u"));
        index.remove("l2");
        assert!(!stops(&index, "u"));
    }
}
