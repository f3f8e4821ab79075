//! An authenticated caller and the caller's credential.

use std::sync::Arc;

use jiff::Timestamp;

use super::{jwt::Verified, passthrough::PassedThrough, rancher::VerifiedToken};
use crate::{
    common::{
        identity::{Claims, Identity, Name, UserInfo},
        telemetry::CredentialKind,
    },
    net::budget::Owner,
    resources::locks::CredentialFacts,
};

/// A caller whose credential is valid and who is not locked. Only the `Authenticator` creates this type.
#[derive(Clone)]
pub struct Caller {
    credential: Credential,
    acting_as: Option<Arc<Claims>>,
}

/// A credential that has been verified.
#[derive(Clone)]
pub enum Credential {
    Known {
        identity: Identity,
        verification: Verification,
    },
    /// A token that the apiserver authenticates.
    Passthrough(PassedThrough),
}

/// What is kept of a credential so that it can be checked again without the secret.
#[derive(Clone)]
pub enum Verification {
    Token(VerifiedToken),
    Jwt(Arc<Verified>),
    /// A client certificate, with the start of its validity.
    Certificate(Option<Timestamp>),
}

impl Caller {
    pub(super) fn new(credential: Credential, acting_as: Option<Arc<Claims>>) -> Self {
        Self { credential, acting_as }
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Returns the user whom the caller asks to impersonate with `--as`. The impersonation has not been
    /// authorized yet.
    pub fn acting_as(&self) -> Option<&Arc<Claims>> {
        self.acting_as.as_ref()
    }

    pub fn claims(&self) -> &Claims {
        match &self.credential {
            Credential::Known { identity, .. } => identity.claims(),
            Credential::Passthrough(token) => &token.claims,
        }
    }

    /// Returns the owner that the caller's usage counts against.
    pub fn owner(&self) -> Owner {
        Owner::User(self.claims().user().clone())
    }
}

impl Credential {
    pub fn user_info(&self) -> UserInfo {
        match self {
            Self::Known { identity, .. } => identity.clone().into(),
            Self::Passthrough(token) => token.claims.clone().into(),
        }
    }

    /// Returns whether the credential is a bearer token of any kind.
    pub fn has_token(&self) -> bool {
        !matches!(self, Self::Known { verification: Verification::Certificate(_), .. })
    }

    /// Returns the credential's kind for the metrics, which distinguish a Rancher user's sign-in from other
    /// JWTs.
    pub fn counted_kind(&self) -> CredentialKind {
        match self {
            Self::Known { verification: Verification::Token(_), .. } => CredentialKind::Token,
            Self::Known { verification: Verification::Jwt(jwt), identity }
                if jwt.claims.user() != identity.user() =>
            {
                CredentialKind::SignIn
            }
            Self::Known { verification: Verification::Jwt(_), .. } => CredentialKind::Jwt,
            Self::Known { verification: Verification::Certificate(_), .. } => CredentialKind::Certificate,
            Self::Passthrough(_) => CredentialKind::Passthrough,
        }
    }

    pub fn token_name(&self) -> Option<&Name> {
        self.token().map(VerifiedToken::name)
    }

    pub(super) fn facts(&self) -> CredentialFacts<'_> {
        let issued_at = match self {
            Self::Known { verification: Verification::Token(token), .. } => token.issued_at,
            Self::Known { verification: Verification::Jwt(jwt), .. } => jwt.authenticated_at,
            Self::Known { verification: Verification::Certificate(start), .. } => *start,
            Self::Passthrough(_) => None,
        };
        CredentialFacts { token: self.token_name().map(Name::as_str), issued_at }
    }

    /// Returns the credential if it is a token in Rancher's format.
    pub fn token(&self) -> Option<&VerifiedToken> {
        match self {
            Self::Known { verification: Verification::Token(verification), .. } => Some(verification),
            _ => None,
        }
    }

    /// Returns a JWT's own mapped claims. For a Rancher issuer, their user name is a principal and not the
    /// Rancher user.
    pub(super) fn jwt_claims(&self) -> Option<&Claims> {
        match self {
            Self::Known { verification: Verification::Jwt(verified), .. } => Some(&verified.claims),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Known { verification: Verification::Token(_), .. } => "token",
            Self::Known { verification: Verification::Jwt(_), .. } => "jwt",
            Self::Known { verification: Verification::Certificate(_), .. } => "certificate",
            Self::Passthrough(_) => "passthrough",
        }
    }
}
