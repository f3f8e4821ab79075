//! A caller who has been let in.

use std::{net::IpAddr, sync::Arc};

use http::HeaderValue;

use super::{jwt::Verified, rancher::TokenProof};
use crate::{
    budget::Holder,
    identity::{Identity, Name},
};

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

    /// Whose share of a limit the caller uses.
    pub fn holder(&self, address: IpAddr) -> Holder {
        self.identity().map_or(Holder::Address(address), |identity| Holder::User(identity.user().clone()))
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
