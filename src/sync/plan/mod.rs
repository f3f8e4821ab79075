//! Given what both clusters hold of one key: the writes that are due.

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
