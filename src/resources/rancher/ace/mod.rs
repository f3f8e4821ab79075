//! ACE's objects in a downstream cluster: reading and writing them, and validating a token.
//!
//! Rancher's CRDs have open schemas, so any field can be missing, null or of the wrong type. A malformed
//! object is kept together with its defect, so that a caller who presents the right secret can be told what
//! is wrong.

mod api;
pub mod crds;
mod debounce;
mod inventory;
mod token;
mod user;
mod user_names;
mod validation;

pub use self::{
    api::{AceApi, TOKENS, USER_ATTRIBUTES, UnreadableResource},
    debounce::{DEBOUNCE_NAME, Debounce},
    inventory::{Inventory, Stored},
    token::{DESCRIPTION, ISSUED_AT, PROBE_USER, Token, TokenSecret},
    user::{Extras, Profile, User, UserFields},
    user_names::{Ambiguous, People, UserRecords},
    validation::{TokenEntry, TokenProblem},
};
