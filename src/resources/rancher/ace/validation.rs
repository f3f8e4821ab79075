//! Deciding whether a token is valid. No other module makes this decision.
//!
//! The proxy refuses a request with the first problem, `doctor` prints all problems, `token list` shows the
//! resulting state, and `sync` counts the tokens that have no problem.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    token::{SecretDefect, Token, TokenDefect, TokenSecret},
    user::{User, UserDefect},
};
use crate::{
    common::identity::{Claims, Identity, IdentityError},
    resources::rancher::hash::{Hash, HashError},
};

/// A token together with its Secret and its user. Any of the three may be missing.
#[derive(Clone, Default)]
pub struct TokenEntry {
    pub token: Option<Arc<Token>>,
    pub secret: Option<Arc<TokenSecret>>,
    pub user: Option<Arc<User>>,
}

/// A reason why a token is refused even when the caller has the right secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TokenProblem {
    #[error("the token does not exist")]
    NoToken,
    /// A finalizer can keep a deleted object indefinitely, and the token must not keep working meanwhile.
    #[error("the token is being deleted")]
    TokenTerminating,
    #[error(transparent)]
    MalformedToken(TokenDefect),
    #[error("its hash is unusable: {0}")]
    MalformedInlineHash(HashError),
    #[error("the token is disabled")]
    TokenDisabled,
    #[error("the token expired at {0}")]
    Expired(Timestamp),
    #[error("the token has no Secret with a usable hash")]
    NoSecret,
    #[error("its Secret is being deleted")]
    SecretTerminating,
    #[error("the token has no Secret with a usable hash: {0}")]
    MalformedSecret(SecretDefect),
    #[error("its user has no ClusterUserAttribute")]
    NoUser,
    #[error("its user's ClusterUserAttribute is being deleted")]
    UserTerminating,
    #[error("its user's ClusterUserAttribute is malformed: {0}")]
    MalformedUser(UserDefect),
    #[error("its user is disabled")]
    UserDisabled,
    #[error(transparent)]
    Reserved(IdentityError),
}

impl TokenProblem {
    /// Returns the state that `token list` and the metrics show for a token whose first problem this is.
    pub fn state(&self) -> &'static str {
        match self {
            Self::NoToken | Self::TokenTerminating | Self::SecretTerminating => "terminating",
            Self::MalformedToken(_) | Self::MalformedInlineHash(_) => "malformed",
            Self::TokenDisabled => "disabled",
            Self::Expired(_) => "expired",
            Self::NoSecret | Self::MalformedSecret(_) => "no-hash",
            Self::NoUser | Self::UserTerminating => "no-user",
            Self::MalformedUser(_) => "user-malformed",
            Self::UserDisabled => "user-disabled",
            Self::Reserved(_) => "reserved",
        }
    }
}

impl TokenEntry {
    /// Returns the identity that the token authenticates as, or else all of its problems. The list is never
    /// empty, and the token's own problems come before the user's.
    pub fn validate(&self, allow_reserved: &[String], now: Timestamp) -> Result<Identity, Vec<TokenProblem>> {
        let Some(token) = &self.token else { return Err(vec![TokenProblem::NoToken]) };
        let mut problems = token.problems(now);
        if token.inline_hash.is_none() {
            problems.extend(secret_problem(self.secret.as_deref()));
        }
        let identity = match (self.own_claims(), &self.user) {
            (Some(_), Some(user)) if !user.enabled => Err(vec![TokenProblem::UserDisabled]),
            (Some(claims), _) => Identity::admit(claims.clone(), allow_reserved)
                .map_err(|error| vec![TokenProblem::Reserved(error)]),
            (None, Some(user)) => user.validate(allow_reserved),
            // The token's own defect already explains why there is no user.
            (None, None)
                if matches!(
                    token.defect,
                    Some(TokenDefect::Unreadable | TokenDefect::UserName | TokenDefect::OwnGroups)
                ) =>
            {
                Err(Vec::new())
            }
            (None, None) => Err(vec![TokenProblem::NoUser]),
        };
        match identity {
            Ok(identity) if problems.is_empty() => Ok(identity.with_token_name(token.name.clone())),
            Ok(_) => Err(problems),
            Err(user_problems) => Err([problems, user_problems].concat()),
        }
    }

    /// Returns the claims that are stored in the token itself, if they apply.
    ///
    /// These claims replace the `ClusterUserAttribute` that `token create` wrote once that attribute is gone.
    /// While the attribute exists it takes precedence, so that editing it still works. An attribute of the
    /// same name that a mirror wrote can only disable the token.
    pub fn own_claims(&self) -> Option<&Arc<Claims>> {
        let has_own_attribute = self.user.as_ref().is_some_and(|user| user.is_local && !user.is_terminating);
        self.token.as_ref()?.own_claims.as_ref().filter(|_| !has_own_attribute)
    }

    /// Returns whether enough is known about the token's user to validate the token.
    pub fn has_user(&self) -> bool {
        self.user.is_some() || self.own_claims().is_some()
    }

    /// Returns whether the token, a usable hash and the user are all present.
    pub fn is_whole(&self) -> bool {
        self.token.is_some() && self.hash().is_some() && self.has_user()
    }

    /// Returns the hash that a caller's secret must match.
    pub fn hash(&self) -> Option<&Arc<Hash>> {
        match self.token.as_ref().and_then(|token| token.inline_hash.as_ref()) {
            Some(inline) => inline.as_ref().ok(),
            None => self.secret.as_ref()?.hash.as_ref().ok(),
        }
    }
}

impl Token {
    /// Returns the problems that can be found without reading any other object.
    pub fn problems(&self, now: Timestamp) -> Vec<TokenProblem> {
        let mut problems = Vec::new();
        if self.is_terminating {
            problems.push(TokenProblem::TokenTerminating);
        }
        problems.extend(self.defect.map(TokenProblem::MalformedToken));
        if let Some(Err(error)) = self.inline_hash {
            problems.push(TokenProblem::MalformedInlineHash(error));
        }
        if !self.enabled && self.defect.is_none() {
            problems.push(TokenProblem::TokenDisabled);
        }
        problems.extend(self.expires_at.filter(|&end| end <= now).map(TokenProblem::Expired));
        problems
    }
}

fn secret_problem(secret: Option<&TokenSecret>) -> Option<TokenProblem> {
    match secret {
        None => Some(TokenProblem::NoSecret),
        Some(secret) if secret.is_terminating => Some(TokenProblem::SecretTerminating),
        Some(secret) => secret.hash.as_ref().err().copied().map(TokenProblem::MalformedSecret),
    }
}

impl User {
    /// Returns the identity that this user's valid tokens authenticate as, or else the problems that affect
    /// all of the user's tokens.
    pub fn validate(&self, allow_reserved: &[String]) -> Result<Identity, Vec<TokenProblem>> {
        let mut problems = Vec::new();
        if self.is_terminating {
            problems.push(TokenProblem::UserTerminating);
        }
        let claims = match &self.claims {
            Ok(claims) => claims,
            Err(defect) => {
                problems.push(TokenProblem::MalformedUser(defect.clone()));
                return Err(problems);
            }
        };
        if !self.enabled {
            problems.push(TokenProblem::UserDisabled);
        }
        match Identity::admit(claims.clone(), allow_reserved) {
            Ok(identity) if problems.is_empty() => return Ok(identity),
            Ok(_) => {}
            Err(error) => problems.push(TokenProblem::Reserved(error)),
        }
        Err(problems)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::{
        apiserver::client::Object,
        resources::rancher::labels::{MANAGED_BY, TOKEN_CREATE},
    };

    fn entry(token: Value, secret: Option<Value>, user: Option<Value>) -> TokenEntry {
        TokenEntry {
            token: Token::decode(&Object::named("t", token)).map(Arc::new),
            secret: secret.map(|fields| Arc::new(TokenSecret::decode(&Object::named("t", fields)))),
            user: user.map(|fields| Arc::new(User::decode(&Object::named("u", fields)))),
        }
    }

    #[test]
    fn every_fault_is_found_and_the_tokens_own_come_first() {
        let user = json!({"enabled": false, "groups": ["system:masters"]});
        let entry = entry(Token::encode("u", false, "2001-01-01T00:00:00Z"), None, Some(user));
        let problems = entry.validate(&[], Timestamp::now()).unwrap_err();
        let states: Vec<_> = problems.iter().map(TokenProblem::state).collect();
        assert_eq!(states, ["disabled", "expired", "no-hash", "user-disabled", "reserved"]);
    }

    #[test]
    fn own_groups_outlast_the_attribute_and_any_disabled_one_stops_them() {
        let local = json!({"labels": {MANAGED_BY: TOKEN_CREATE}});
        let groups = |own: Option<&str>, user: Option<Value>| {
            let mut token =
                json!({"metadata": local, "userName": "u", "enabled": true, "hash": Hash::encode_sha3("s")});
            if let Some(json) = own {
                token["metadata"]["annotations"]["ace-proxy/groups"] = json.into();
            }
            match entry(token, None, user).validate(&[], Timestamp::now()) {
                Ok(identity) => format!("{:?}", identity.claims().groups()),
                Err(problems) => problems[0].state().into(),
            }
        };
        let own = Some(r#"["own"]"#);
        let edited = json!({"metadata": local, "enabled": true, "groups": ["edited"]});
        let rewritten = json!({"metadata": local, "enabled": true, "groups": ["theirs"], "lastRefresh": "2020-01-01T00:00:00Z"});
        assert_eq!(groups(own, None), r#"["own"]"#);
        assert_eq!(groups(own, Some(edited)), r#"["edited"]"#);
        assert_eq!(groups(own, Some(rewritten)), r#"["own"]"#);
        assert_eq!(groups(own, Some(json!({"enabled": true, "groups": 7}))), r#"["own"]"#);
        assert_eq!(groups(own, Some(json!({"enabled": false}))), "user-disabled");
        assert_eq!(groups(own, Some(json!({"metadata": local}))), "user-disabled");
        assert_eq!(groups(None, None), "no-user");
        assert_eq!(groups(Some(r#"["system:masters"]"#), None), "reserved");
        for damaged in ["own", "null", r#"[" own"]"#] {
            assert_eq!(groups(Some(damaged), None), "malformed");
        }
    }

    #[test]
    fn a_token_ends_at_the_moment_of_its_expiry() {
        let end: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let secret = TokenSecret::encode(&Hash::encode_sha3("secret"));
        let entry =
            entry(Token::encode("u", true, &end.to_string()), Some(secret), Some(json!({"enabled": true})));
        assert!(entry.validate(&[], end - Duration::from_nanos(1)).is_ok());
        assert_eq!(entry.validate(&[], end).unwrap_err(), [TokenProblem::Expired(end)]);
    }

    #[test]
    fn a_damaged_inline_hash_does_not_fall_back_on_the_secret() {
        let secret = TokenSecret::encode(&Hash::encode_sha3("secret"));
        let token = json!({"userName": "u", "enabled": true, "hash": "$9"});
        let entry = entry(token, Some(secret), Some(json!({"enabled": true})));
        assert!(entry.hash().is_none() && entry.validate(&[], Timestamp::now()).is_err());
    }
}
