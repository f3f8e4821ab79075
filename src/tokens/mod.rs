//! Making, listing and revoking tokens by hand, in the form that Rancher gives them.

mod create;
mod list;
mod name;
mod objects;
mod order;
mod revoke;

pub use self::{
    create::{CreateError, create, withdraw},
    list::{Summary, list},
    name::TokenName,
    objects::{ApiError, Object, Objects},
    order::{Lifetime, TokenRequest, parse_group, parse_user},
    revoke::revoke,
};
