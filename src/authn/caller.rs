//! A caller who has been let in.

use std::sync::Arc;

use super::{jwt::Verified, passthrough::PassedThrough, rancher::TokenProof};
use crate::{
    budget::Holder,
    identity::{Claims, Identity, Name, UserInfo},
    telemetry::CredentialKind,
};

/// Somebody whose credential is good, and whom no lock stopped. Only the `Authenticator` makes one.
#[derive(Clone)]
pub struct Caller {
    credential: Credential,
    acting_as: Option<Arc<Claims>>,
}

/// A credential that was found good.
#[derive(Clone)]
pub enum Credential {
    Known {
        identity: Identity,
        proof: Proof,
    },
    /// A token that the apiserver judges.
    Passthrough(PassedThrough),
}

/// What a caller showed, in a form that can be judged again without the secret.
#[derive(Clone)]
pub enum Proof {
    Token(TokenProof),
    Jwt(Arc<Verified>),
    Certificate,
}

impl Caller {
    pub(super) fn new(credential: Credential, acting_as: Option<Arc<Claims>>) -> Self {
        Self { credential, acting_as }
    }

    pub fn credential(&self) -> &Credential {
        &self.credential
    }

    /// Whom they ask to act as, with `--as`. Whether they may is not yet settled.
    pub fn acting_as(&self) -> Option<&Arc<Claims>> {
        self.acting_as.as_ref()
    }

    pub fn claims(&self) -> &Claims {
        match &self.credential {
            Credential::Known { identity, .. } => identity.claims(),
            Credential::Passthrough(token) => &token.claims,
        }
    }

    /// Whose share of a limit the caller uses.
    pub fn holder(&self) -> Holder {
        Holder::User(self.claims().user().clone())
    }
}

impl Credential {
    pub fn user_info(&self) -> UserInfo {
        match self {
            Self::Known { identity, .. } => identity.clone().into(),
            Self::Passthrough(token) => token.claims.clone().into(),
        }
    }

    /// Whether it came as a bearer token of any kind.
    pub fn has_token(&self) -> bool {
        !matches!(self, Self::Known { proof: Proof::Certificate, .. })
    }

    /// Its kind in metrics, which tell a JWT that signs a Rancher user in from any other.
    pub fn counted_kind(&self) -> CredentialKind {
        match self {
            Self::Known { proof: Proof::Token(_), .. } => CredentialKind::Token,
            Self::Known { proof: Proof::Jwt(jwt), identity } if jwt.claims.user() != identity.user() => {
                CredentialKind::SignIn
            }
            Self::Known { proof: Proof::Jwt(_), .. } => CredentialKind::Jwt,
            Self::Known { proof: Proof::Certificate, .. } => CredentialKind::Certificate,
            Self::Passthrough(_) => CredentialKind::Passthrough,
        }
    }

    pub fn token_name(&self) -> Option<&Name> {
        match self {
            Self::Known { proof: Proof::Token(proof), .. } => Some(proof.name()),
            _ => None,
        }
    }

    /// What a JWT itself said, which for a Rancher issuer is a principal and not the user.
    pub(super) fn jwt_claims(&self) -> Option<&Claims> {
        match self {
            Self::Known { proof: Proof::Jwt(verified), .. } => Some(&verified.claims),
            _ => None,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Known { proof: Proof::Token(_), .. } => "token",
            Self::Known { proof: Proof::Jwt(_), .. } => "jwt",
            Self::Known { proof: Proof::Certificate, .. } => "certificate",
            Self::Passthrough(_) => "passthrough",
        }
    }
}
