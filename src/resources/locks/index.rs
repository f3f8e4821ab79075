//! Finding the lock that applies to a caller. No other module makes this decision.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::lock::{Lock, TargetKind};
use crate::{
    apiserver::client::Records,
    common::identity::{AUTHENTICATED_GROUP, Claims, Name, service_account},
    resources::rancher::ace::{Token, UserRecords},
};

pub(super) const SERVICE_ACCOUNTS_GROUP: &str = "system:serviceaccounts";
/// Every user in Rancher has this principal, followed by their user name.
pub(super) const LOCAL_PRINCIPAL: &str = "local://";

/// What a lock needs to know about a credential, apart from its claims.
#[derive(Clone, Copy, Default)]
pub struct CredentialFacts<'a> {
    /// The name of the credential, if it is a token in Rancher's format.
    pub token: Option<&'a str>,
    /// When the credential was issued, if that is known.
    pub issued_at: Option<Timestamp>,
}

impl<'a> CredentialFacts<'a> {
    /// A credential that the user has yet to get.
    pub const FUTURE: Self = Self { token: None, issued_at: Some(Timestamp::MAX) };

    pub fn of_token(token: &'a Token) -> Self {
        Self { token: Some(token.name.as_str()), issued_at: token.issued_at }
    }
}

/// The locks, indexed by their own names and by the names that they block.
#[derive(Default)]
pub struct LockIndex {
    by_name: Records<Lock>,
    users: LocksByName,
    /// The user locks that are not exact, indexed by the lower-case name.
    aliases: LocksByName,
    groups: LocksByName,
    tokens: LocksByName,
}

#[derive(Default)]
struct LocksByName(HashMap<Box<str>, Vec<Arc<Lock>>, foldhash::fast::RandomState>);

impl LocksByName {
    fn insert(&mut self, name: &str, lock: &Arc<Lock>) {
        self.0.entry(name.into()).or_default().push(lock.clone());
    }

    fn remove(&mut self, name: &str, lock: &Arc<Lock>) {
        let Some(locks) = self.0.get_mut(name) else { return };
        locks.retain(|other| other.name != lock.name);
        if locks.is_empty() {
            self.0.remove(name);
        }
    }

    /// Returns a lock on any of `names` that `applies`. The iterator is not consumed if there are no locks of
    /// this kind.
    fn find(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        applies: impl Fn(&Lock) -> bool,
    ) -> Option<&Arc<Lock>> {
        if self.0.is_empty() {
            return None;
        }
        names.into_iter().find_map(|name| self.0.get(name.as_ref())?.iter().find(|lock| applies(lock)))
    }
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
        self.update(&lock, LocksByName::insert);
        self.by_name.insert(lock.name.clone(), lock);
    }

    pub fn remove(&mut self, name: &str) {
        if let Some(lock) = self.by_name.remove(name) {
            self.update(&lock, LocksByName::remove);
        }
    }

    /// Applies `change` to each index that the lock belongs in.
    fn update(&mut self, lock: &Arc<Lock>, change: fn(&mut LocksByName, &str, &Arc<Lock>)) {
        let name = &*lock.target.name;
        match lock.target.kind {
            TargetKind::Group => change(&mut self.groups, name, lock),
            TargetKind::Token => change(&mut self.tokens, name, lock),
            TargetKind::User if lock.is_exact => change(&mut self.users, name, lock),
            TargetKind::User => {
                change(&mut self.users, name, lock);
                change(&mut self.aliases, &lowercase(name), lock);
                if let Some(user) = name.strip_prefix(LOCAL_PRINCIPAL) {
                    change(&mut self.users, user, lock);
                }
            }
        }
    }

    /// Returns all locks, including expired ones, in no particular order.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Lock>> {
        self.by_name.values()
    }

    pub fn in_force(&self, now: Timestamp) -> impl Iterator<Item = &Arc<Lock>> {
        self.all().filter(move |lock| lock.is_in_force(now))
    }

    /// Returns an unexpired lock on the user with these `claims`, or on the `credential` that the user presented.
    ///
    /// A caller can omit names and groups from a credential, for example by choosing scopes. The cluster's
    /// records of the user are therefore matched too. `records` is called only if at least one lock exists.
    pub fn find(
        &self,
        claims: &Claims,
        credential: CredentialFacts<'_>,
        records: impl FnOnce(&str) -> UserRecords,
        now: Timestamp,
    ) -> Option<&Arc<Lock>> {
        if self.by_name.is_empty() {
            return None;
        }
        let user = claims.user().as_str();
        let mut records = records(user);
        // A token's claims are those of its user's attribute, so they need not be matched twice.
        records
            .attribute
            .take_if(|user| user.claims.as_deref().is_ok_and(|stored| std::ptr::eq(stored, claims)));
        // The apiserver adds these groups itself.
        let implied = service_account(user).into_iter().flat_map(|(namespace, _)| {
            [SERVICE_ACCOUNTS_GROUP.into(), format!("{SERVICE_ACCOUNTS_GROUP}:{namespace}")]
        });
        let groups =
            claims.groups().iter().map(Name::as_str).chain(records.groups()).chain([AUTHENTICATED_GROUP]);
        let applies = |lock: &Lock| lock.is_in_force(now) && lock.stops_issued_at(credential.issued_at);
        self.users
            .find([user], applies)
            .or_else(|| self.tokens.find(credential.token, applies))
            .or_else(|| self.aliases.find(claims.aliases().chain(records.aliases()).map(lowercase), applies))
            .or_else(|| self.groups.find(groups, applies))
            .or_else(|| self.groups.find(implied, applies))
    }
}

/// Returns the name in lower case, without allocating if it is lower case already.
pub(super) fn lowercase(name: &str) -> Cow<'_, str> {
    if name.is_ascii() && !name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.into()
    } else {
        name.to_lowercase().into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        apiserver::client::Object,
        resources::rancher::{ace::User, directory::Person},
    };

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
        index
            .find(
                &Claims::new(user, ["g"]).unwrap(),
                CredentialFacts { token: Some("t"), issued_at: None },
                |_| UserRecords::default(),
                Timestamp::now(),
            )
            .is_some()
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
    fn a_lock_matches_what_is_stored_about_the_user_and_an_exact_one_only_their_name() {
        let records = |_: &str| {
            let extras =
                json!({"okta": {"username": ["Éva@example.com"], "principalid": ["okta_user://Eva"]}});
            let attribute = json!({"groups": ["okta_group://a"], "extraByProvider": extras});
            let entry =
                json!({"loginName": "eva", "principals": ["github_user://7"], "groups": ["github_team://1"]});
            UserRecords {
                attribute: Some(Arc::new(User::decode(&Object::named("u", attribute)))),
                entry: Person::decode(&Object::named("u", json!({"spec": entry}))).map(Arc::new),
            }
        };
        let stops = |spec: &Value, is_exact: bool| {
            let mut index = LockIndex::default();
            let lock = Lock::decode(&Object::named("l", json!({"spec": spec}))).unwrap();
            index.insert(Arc::new(Lock { is_exact, ..lock }));
            let found = index
                .find(
                    &Claims::new("u", [""; 0]).unwrap(),
                    CredentialFacts::default(),
                    records,
                    Timestamp::now(),
                )
                .is_some();
            index.remove("l");
            assert!(index.users.0.is_empty() && index.aliases.0.is_empty());
            found
        };
        for name in
            ["u", "éVA@example.com", "EVA", "okta_user://Eva", "github_user://7", "local://u", " eva "]
        {
            let spec = json!({"user": name});
            assert_eq!([false, true].map(|is_exact| stops(&spec, is_exact)), [true, name == "u"], "{name}");
        }
        for (group, is_stopped) in [("okta_group://a", true), ("github_team://1", true), ("eva", false)] {
            assert_eq!(stops(&json!({"group": group}), false), is_stopped, "{group}");
        }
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
