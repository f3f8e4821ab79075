//! Planning: computing the writes that one key needs from what both clusters hold.

mod access;
mod account;
mod debounce;
mod facts;
mod outcome;
mod person;
#[cfg(test)]
mod tests;
mod token;
mod user;

pub use self::{
    facts::Facts,
    outcome::{Notes, Plan},
    person::PersonFacts,
};
