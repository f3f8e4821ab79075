//! The identity of the user on whose behalf a request is sent.
//!
//! The apiserver runs a request *as the proxy* if `Impersonate-User` is empty, and HTTP/1.1 trims `"
//! system:masters"` to `system:masters`. These types rule out both mistakes:
//!
//! - Text becomes a [`Name`] only if HTTP carries the text unchanged.
//! - [`Claims`] contain only names.
//! - An [`Identity`] contains claims that have been authenticated or authorized.

mod claims;
mod constrained;
mod group_selector;
mod headers;
mod impersonation;
mod name;
#[cfg(test)]
mod tests;
mod user;

pub use self::{
    claims::Claims,
    constrained::ImpersonationMode,
    group_selector::GroupSelector,
    headers::IdentityHeaders,
    impersonation::{Authorizer, REVIEWS_IN_FLIGHT},
    name::{
        ANONYMOUS_USER, AUTHENTICATED_GROUP, ExtraKey, IdentityError, Name, is_impersonation, service_account,
    },
    user::{Identity, UserInfo},
};
