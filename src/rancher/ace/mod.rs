//! ACE's objects in a downstream cluster: how each is read and written, and whether a token works.
//!
//! Rancher's schemas are open, so any field can be missing, null or of the wrong type. A damaged
//! record is kept with its defect, so that whoever proves its secret can be told what is wrong.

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
