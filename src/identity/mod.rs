//! Who a request is made for.
//!
//! The apiserver runs a request *as the proxy* if `Impersonate-User` is empty, and HTTP/1.1 trims
//! `" system:masters"` into the real thing. These types make both impossible to write:
//! text becomes a [`Name`] only if it survives HTTP unchanged, [`Claims`] hold only names, and an
//! [`Identity`] is claims that somebody has authorized.

mod admitted;
mod claims;
mod impersonation;
mod name;
mod naming;
#[cfg(test)]
mod tests;
mod user_info;

pub use self::{
    admitted::Identity,
    claims::Claims,
    impersonation::{Authorizer, REVIEWS_IN_FLIGHT},
    name::{
        ANONYMOUS_USER, AUTHENTICATED_GROUP, ExtraKey, IdentityError, Name, is_impersonation, service_account,
    },
    naming::Naming,
    user_info::UserInfo,
};
