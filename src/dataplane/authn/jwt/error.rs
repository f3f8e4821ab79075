//! The reasons why a JWT is refused.

use super::cel::EvaluationError;
use crate::common::{
    identity::IdentityError,
    refusal::{Reason, Refusal},
};

pub fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Reason::InvalidJwt, format!("the JWT is not accepted: {why}"))
}

/// The reason why a validly signed token's claims cannot be mapped to a user.
#[derive(Debug, thiserror::Error)]
pub enum ClaimsError {
    #[error("the token has no claim {0:?}")]
    Missing(String),
    #[error("its claim {0:?} is not {1}")]
    WrongType(String, &'static str),
    #[error("its claim {0:?} does not have the required value")]
    WrongValue(String),
    #[error(
        "its claim {0:?} is a distributed claim, which is not supported: \
         have the issuer put fewer groups, or roles, in the token itself"
    )]
    Distributed(String),
    #[error("its email address is not verified")]
    UnverifiedEmail,
    /// A validation rule failed. The message is the operator's, if the rule has one.
    #[error("{0}")]
    Rule(String),
    #[error(transparent)]
    Evaluation(#[from] EvaluationError),
    #[error(transparent)]
    Name(#[from] IdentityError),
}
