//! Resolving login names and principals to Rancher's user names, such as `u-abc123`.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    api::{AceApi, USER_ATTRIBUTES, UnreadableResource},
    user::User,
};
use crate::{
    apiserver::client::Records,
    common::{
        identity::{Claims, Name},
        util::text::{similar_names, some_of},
    },
    resources::rancher::{
        directory::{PEOPLE, Person},
        messages::describe_user,
    },
};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{typed:?} is ambiguous: it could be {}; give the user name", some_of(users))]
pub struct Ambiguous {
    typed: String,
    users: Vec<String>,
}

/// The objects that a cluster stores about one user, regardless of the credential that the user presents.
#[derive(Default)]
pub struct UserRecords {
    /// The user's `ClusterUserAttribute`.
    pub attribute: Option<Arc<User>>,
    /// The user's entry in the directory.
    pub entry: Option<Arc<Person>>,
}

impl UserRecords {
    fn attribute_claims(&self) -> Option<&Claims> {
        self.attribute.as_ref()?.claims.as_deref().ok()
    }

    /// Returns the user's login names and principals.
    pub fn aliases(&self) -> impl Iterator<Item = &str> {
        let in_directory = self
            .entry
            .iter()
            .flat_map(|entry| entry.principals.iter().map(AsRef::as_ref).chain(entry.login_name()));
        self.attribute_claims().into_iter().flat_map(Claims::aliases).chain(in_directory)
    }

    /// Returns the groups that Rancher last recorded for the user.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        let in_directory = self.entry.iter().flat_map(|entry| &entry.groups).map(AsRef::as_ref);
        self.attribute_claims().into_iter().flat_map(Claims::groups).map(Name::as_str).chain(in_directory)
    }
}

/// All users that one namespace has records of.
#[derive(Default)]
pub struct People {
    attributes: Records<User>,
    /// The users in the directory, who may have no token.
    entries: Records<Person>,
    /// The error, if some of the users could not be read. A name that is not found may then still belong to a
    /// user.
    pub unreadable: Option<UnreadableResource>,
}

impl People {
    pub async fn list(ace: &AceApi) -> Self {
        let (attributes, entries) = tokio::join!(
            ace.list_if_served(USER_ATTRIBUTES, |object| Some(User::decode(object))),
            ace.list_if_served(PEOPLE, Person::decode)
        );
        let unreadable = attributes.as_ref().err().or(entries.as_ref().err()).cloned();
        Self { attributes: attributes.unwrap_or_default(), entries: entries.unwrap_or_default(), unreadable }
    }

    pub fn records(&self, user: &str) -> UserRecords {
        UserRecords { attribute: self.attributes.get(user).cloned(), entry: self.entries.get(user).cloned() }
    }

    /// Returns all user names in sorted order.
    pub fn users(&self) -> BTreeSet<&str> {
        self.attributes.keys().chain(self.entries.keys()).map(AsRef::as_ref).collect()
    }

    pub fn has(&self, user: &str) -> bool {
        self.attributes.contains_key(user) || self.entries.contains_key(user)
    }

    pub fn login_name(&self, user: &str) -> Option<&str> {
        let in_attribute = self.attributes.get(user).and_then(|attribute| attribute.login_name());
        in_attribute.or_else(|| self.entries.get(user)?.login_name())
    }

    pub fn describe(&self, user: &str) -> String {
        describe_user(user, self.login_name(user))
    }

    /// Returns, in sorted order, the users who have `typed` as a login name or a principal. Letter case is
    /// ignored if there is no exact match.
    pub fn known_as(&self, typed: &str) -> Vec<&str> {
        let having = |is_match: &dyn Fn(&str) -> bool| -> Vec<_> {
            self.users().into_iter().filter(|user| self.records(user).aliases().any(is_match)).collect()
        };
        let exact = having(&|alias| alias == typed);
        let lowercase = typed.to_lowercase();
        if exact.is_empty() { having(&|alias| alias.to_lowercase() == lowercase) } else { exact }
    }

    /// Returns the user that `typed` refers to, or `None` if there is none. If `is_user` is true, `typed` is
    /// already known to be a user name.
    pub fn resolve(&self, typed: &str, is_user: bool) -> Result<Option<String>, Ambiguous> {
        if is_user || self.has(typed) {
            return Ok(Some(typed.into()));
        }
        match self.known_as(typed)[..] {
            [] => Ok(None),
            [user] => Ok(Some(user.into())),
            ref several => {
                let users = several.iter().map(|user| self.describe(user)).collect();
                Err(Ambiguous { typed: typed.into(), users })
            }
        }
    }

    /// Explains why `typed` could not be resolved, and lists similar names.
    pub fn explain_not_found(&self, typed: &str) -> String {
        let similar = self.similar_to(typed);
        match &self.unreadable {
            Some(error) => format!("cannot tell who {typed:?} is: {error}{similar}"),
            None => {
                format!("{typed:?} is unknown: no user here has that name, login name or principal{similar}")
            }
        }
    }

    /// Returns a clause that lists the user names, login names and principals that are similar to `typed`, if
    /// there are any.
    pub fn similar_to(&self, typed: &str) -> String {
        let records: Vec<_> = self.users().into_iter().map(|user| (user, self.records(user))).collect();
        similar_names(typed, records.iter().flat_map(|(user, records)| records.aliases().chain([*user])))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::apiserver::client::Object;

    #[test]
    fn a_user_name_wins_and_a_shared_login_name_is_an_error() {
        let person = |(user, login): (&str, &str)| {
            let extras = json!({"p": {"username": [login], "principalid": [format!("p://{user}")]}});
            let attribute = Object::named(user, json!({"extraByProvider": extras}));
            (user.into(), Arc::new(User::decode(&attribute)))
        };
        let users = [("u-1", "annette"), ("u-2", "u-1"), ("u-3", "twin"), ("u-4", "twin"), ("u-5", "Twin")]
            .map(person);
        let people = People { attributes: users.into_iter().collect(), ..People::default() };
        for (typed, user) in [
            ("u-1", Some("u-1")),
            ("annette", Some("u-1")),
            ("ANNETTE", Some("u-1")),
            ("Twin", Some("u-5")),
            ("p://u-3", Some("u-3")),
            ("anette", None),
        ] {
            assert_eq!(people.resolve(typed, false), Ok(user.map(String::from)), "{typed}");
        }
        assert_eq!(people.resolve("annette", true), Ok(Some("annette".into())));
        let error = people.resolve("twin", false).unwrap_err().to_string();
        assert!(error.contains("u-3 (twin), u-4 (twin)"), "{error}");
        assert!(people.explain_not_found("anette").ends_with(r#"similar names: "annette""#));
    }
}
