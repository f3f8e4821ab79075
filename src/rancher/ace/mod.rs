//! ACE's objects in a downstream cluster: reading and writing them, and validating a token.
//!
//! Rancher's CRDs have open schemas, so any field can be missing, null or of the wrong type. A malformed
//! object is kept together with its defect, so that a caller who presents the right secret can be told what
//! is wrong.

mod api;
pub mod crds;
mod debounce;
mod inventory;
mod judge;
mod people;
mod secret;
mod token;
mod user;

pub use self::{
    api::{AceApi, TOKENS, USER_ATTRIBUTES, UnreadableResource},
    debounce::{DEBOUNCE_NAME, Debounce},
    inventory::{Inventory, Stored},
    judge::{Entry, Fault},
    people::{Ambiguous, People, UserRecords},
    secret::TokenSecret,
    token::{DESCRIPTION, Token},
    user::{Extras, Profile, User, UserFields},
};
