//! Creating, listing and revoking tokens without Rancher, in the format that Rancher uses.

mod create;
mod error;
mod list;
mod request;
mod revoke;
mod select;
mod user;

pub use self::{
    create::{create, withdraw},
    error::CreateError,
    list::{Filter, STATES, Summary, list},
    request::{Lifetime, TokenRequest, parse_group, parse_user},
    revoke::revoke,
    select::{expired_local, of_user},
};
