//! Creating, listing and revoking tokens without Rancher, in the format that Rancher uses.

mod create;
mod list;
mod request;
mod revoke;
mod user;

pub use self::{
    create::{create, withdraw},
    list::{Filter, STATES, TokenList, TokenSummary, list},
    request::{CreateError, Lifetime, TokenRequest, parse_group, parse_user},
    revoke::{RevokeError, expired_local, of_user, of_user_name, revoke},
};
