//! What is kept of the management cluster's objects. One that is being deleted counts as gone.

#[cfg(test)]
mod tests;
mod token;
mod user;

pub use self::{
    token::{ExtToken, Grant, Scope, Token, Validity, hash_of, plain_secret},
    user::{Attribute, Extras, Profile, Setting, Switch, User},
};
