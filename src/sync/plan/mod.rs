//! Given what both clusters hold of one token, user or setting: the writes that are due.

mod account;
mod debounce;
mod facts;
mod outcome;
#[cfg(test)]
mod tests;
mod token;
mod user;

pub use self::{
    facts::Facts,
    outcome::{Notes, Plan},
};
