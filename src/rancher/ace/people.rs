//! The people behind user names such as `u-abc123`.

use http::StatusCode;

use super::{
    api::{AceApi, TOKENS, USER_ATTRIBUTES, UnreadableResource},
    token::Token,
    user::UserFields,
};
use crate::{
    k8s::{Object, Records},
    rancher::{
        describe::describe_user,
        directory::{PEOPLE, Person},
    },
    util::text::some_of,
};

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{typed:?} is ambiguous: it could be {}; give the user name", some_of(users))]
pub struct Ambiguous {
    typed: String,
    users: Vec<String>,
}

/// The other names that a user goes by.
struct Aliases {
    login_names: Vec<String>,
    principals: Vec<String>,
}

impl Aliases {
    fn of_attribute(object: &Object) -> Option<Self> {
        let extras = object.fields::<UserFields>().unwrap_or_default().extras();
        Some(Self {
            login_names: extras.login_names().cloned().collect(),
            principals: extras.principals().cloned().collect(),
        })
    }

    fn of_person(object: &Object) -> Option<Self> {
        let person = Person::decode(object)?;
        Some(Self {
            login_names: Vec::from_iter(person.login_name().map(String::from)),
            principals: person.principals.iter().map(ToString::to_string).collect(),
        })
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        self.login_names.iter().chain(&self.principals)
    }
}

/// The users of one namespace, with the other names that each goes by.
#[derive(Default)]
pub struct People {
    users: Records<Aliases>,
    /// Those in the directory, who need have no token.
    members: Records<Aliases>,
    /// Why the users could not be read.
    unreadable: Option<UnreadableResource>,
}

impl People {
    pub async fn list(ace: &AceApi) -> Self {
        let [attributes, directory] = [USER_ATTRIBUTES, PEOPLE].map(|resource| ace.of(resource));
        let (users, members) =
            tokio::join!(attributes.list(Aliases::of_attribute), directory.list(Aliases::of_person));
        // Most clusters have no directory, and older roles may not read it.
        let mut people =
            Self { members: members.map(|listed| listed.records).unwrap_or_default(), ..Self::default() };
        match users {
            Ok(listed) => people.users = listed.records,
            Err(cause) if cause.is(StatusCode::NOT_FOUND) => {}
            Err(cause) => people.unreadable = Some(UnreadableResource { resource: USER_ATTRIBUTES, cause }),
        }
        people
    }

    fn aliases(&self, user: &str) -> impl Iterator<Item = &Aliases> {
        self.users.get(user).into_iter().chain(self.members.get(user)).map(AsRef::as_ref)
    }

    fn has(&self, user: &str) -> bool {
        self.aliases(user).next().is_some()
    }

    pub fn login_name(&self, user: &str) -> Option<&str> {
        self.aliases(user).find_map(|aliases| aliases.login_names.first()).map(String::as_str)
    }

    pub fn describe(&self, user: &str) -> String {
        describe_user(user, self.login_name(user))
    }

    /// Those who have `typed` as a login name or a principal, in order.
    pub fn known_as(&self, typed: &str) -> Vec<&str> {
        let everybody = self.users.iter().chain(&self.members);
        let found = everybody.filter(|(_, aliases)| aliases.all().any(|name| name == typed));
        let mut users: Vec<_> = found.map(|(user, _)| &**user).collect();
        users.sort_unstable();
        users.dedup();
        users
    }

    /// The user whom `typed` names, or `None` if it is unknown. `is_user` says that it is known to be a user name.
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

    /// Resolves `typed`, and asks the tokens too, since a local user can outlive their attribute. They may be unreadable.
    pub async fn look_up(&self, ace: &AceApi, typed: &str) -> Result<Option<String>, Ambiguous> {
        if self.has(typed) {
            return Ok(Some(typed.into()));
        }
        let user = typed.to_owned();
        let theirs =
            ace.of(TOKENS).list(move |object| (*Token::decode(object)?.user == user).then_some(())).await;
        self.resolve(typed, theirs.is_ok_and(|theirs| !theirs.records.is_empty()))
    }

    /// Says that `typed` is unknown, and why if that may be our own fault.
    pub fn unknown(&self, typed: &str) -> String {
        match &self.unreadable {
            None => format!("{typed:?} is unknown: no user here has that name, login name or principal"),
            Some(error) => format!("{typed:?} is unknown, since names cannot be looked up ({error})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    #[test]
    fn a_user_name_wins_and_a_shared_login_name_is_an_error() {
        let person = |(user, login): (&str, &str)| {
            let extras = json!({"p": {"username": [login], "principalid": [format!("p://{user}")]}});
            let attribute = Object::named(user, json!({"extraByProvider": extras}));
            (user.into(), Arc::new(Aliases::of_attribute(&attribute).unwrap()))
        };
        let users = [("u-1", "ann"), ("u-2", "u-1"), ("u-3", "twin"), ("u-4", "twin")].map(person);
        let people = People { users: users.into_iter().collect(), ..People::default() };
        for (typed, user) in
            [("u-1", Some("u-1")), ("ann", Some("u-1")), ("p://u-3", Some("u-3")), ("Ann", None)]
        {
            assert_eq!(people.resolve(typed, false), Ok(user.map(String::from)), "{typed}");
        }
        assert_eq!(people.resolve("ann", true), Ok(Some("ann".into())));
        let error = people.resolve("twin", false).unwrap_err().to_string();
        assert!(error.contains("u-3 (twin), u-4 (twin)"), "{error}");
    }
}
