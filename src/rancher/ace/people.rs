//! The people behind user names such as `u-abc123`.

use http::StatusCode;

use super::{
    api::{AceApi, TOKENS, USER_ATTRIBUTES, UnreadableResource},
    token::Token,
    user::{Extras, UserFields},
};
use crate::{
    k8s::{Object, Records},
    util::text::some_of,
};

/// A user's name, with their login name if they have one.
pub fn describe_user(user: &str, login_name: Option<&str>) -> String {
    match login_name.filter(|login_name| *login_name != user) {
        Some(login_name) => format!("{user} ({login_name})"),
        None => user.into(),
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{typed:?} is ambiguous: it could be {}; give the user name", some_of(users))]
pub struct Ambiguous {
    typed: String,
    users: Vec<String>,
}

/// The users of one namespace, with the other names that each goes by.
#[derive(Default)]
pub struct People {
    users: Records<Extras>,
    /// Why they could not be read. Then nobody is known.
    unreadable: Option<UnreadableResource>,
}

impl People {
    pub async fn list(ace: &AceApi) -> Self {
        let decode = |object: &Object| Some(object.fields::<UserFields>().unwrap_or_default().extras());
        match ace.of(USER_ATTRIBUTES).list(decode).await {
            Ok(listed) => Self { users: listed.records, unreadable: None },
            Err(cause) if cause.is(StatusCode::NOT_FOUND) => Self::default(),
            Err(cause) => Self {
                unreadable: Some(UnreadableResource { resource: USER_ATTRIBUTES, cause }),
                ..Self::default()
            },
        }
    }

    pub fn login_name(&self, user: &str) -> Option<&str> {
        self.users.get(user)?.login_names().next().map(String::as_str)
    }

    pub fn describe(&self, user: &str) -> String {
        describe_user(user, self.login_name(user))
    }

    /// Those who have `typed` as a login name or a principal, in order.
    pub fn known_as(&self, typed: &str) -> Vec<&str> {
        let goes_by_it =
            |extras: &Extras| extras.login_names().chain(extras.principals()).any(|name| name == typed);
        let mut users: Vec<_> =
            self.users.iter().filter(|(_, extras)| goes_by_it(extras)).map(|(user, _)| &**user).collect();
        users.sort_unstable();
        users
    }

    /// The user whom `typed` names, or `None` if it is unknown. `is_user` says that it is known to be a user name.
    pub fn resolve(&self, typed: &str, is_user: bool) -> Result<Option<String>, Ambiguous> {
        if is_user || self.users.contains_key(typed) {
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
        if self.users.contains_key(typed) {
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
            (user.into(), Arc::new(Extras::decode(&extras)))
        };
        let users = [("u-1", "ann"), ("u-2", "u-1"), ("u-3", "twin"), ("u-4", "twin")].map(person);
        let people = People { users: users.into_iter().collect(), unreadable: None };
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
