//! Why a JWT is refused.

use crate::refusal::{Reason, Refusal};

pub fn invalid(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(Reason::InvalidJwt, format!("the JWT is not accepted: {why}"))
}
