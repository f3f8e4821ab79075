//! Making, listing and revoking tokens by hand, in the form that Rancher gives them.

mod create;
mod list;
mod name;
mod request;
mod revoke;

pub use self::{
    create::{CreateError, create, withdraw},
    list::{Listing, Summary, list},
    name::TokenName,
    request::{Lifetime, TokenRequest, parse_group, parse_user},
    revoke::revoke,
};
