//! A caller who has been let in.

use std::sync::Arc;

use http::HeaderValue;

use super::{jwt::Verified, rancher::TokenProof};
use crate::identity::{Identity, Name};

#[derive(Clone)]
pub enum Caller {
    Known {
        identity: Identity,
        proof: Proof,
    },
    /// Holds a token that is not ours to judge, as an `Authorization` header for the apiserver.
    Passthrough(HeaderValue),
}

/// What a caller showed, in a form that can be judged again without the secret.
#[derive(Clone)]
pub enum Proof {
    Token(TokenProof),
    Jwt(Arc<Verified>),
    Certificate,
}

impl Caller {
    pub fn identity(&self) -> Option<&Identity> {
        match self {
            Self::Known { identity, .. } => Some(identity),
            Self::Passthrough(_) => None,
        }
    }

    pub fn token_name(&self) -> Option<&Name> {
        match self {
            Self::Known { proof: Proof::Token(proof), .. } => Some(proof.name()),
            _ => None,
        }
    }

    pub fn credential_kind(&self) -> &'static str {
        match self {
            Self::Known { proof: Proof::Token(_), .. } => "token",
            Self::Known { proof: Proof::Jwt(_), .. } => "jwt",
            Self::Known { proof: Proof::Certificate, .. } => "certificate",
            Self::Passthrough(_) => "passthrough",
        }
    }
}
