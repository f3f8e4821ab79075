//! Planning: computing the writes that one key needs from what both clusters hold.

mod access;
mod account;
mod debounce;
mod directory_user;
mod facts;
mod outcome;
#[cfg(test)]
mod tests;
mod token;
mod user;

pub use self::{
    directory_user::PersonFacts,
    facts::Facts,
    outcome::{Notes, Plan},
};
