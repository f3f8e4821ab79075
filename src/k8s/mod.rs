//! The client for the requests that ace-proxy makes on its own account.

mod follow;
mod list;
mod resource;

pub use self::{
    follow::{Decoder, Query, Records, Sink, WATCH_PERIOD, WatchError, follow},
    resource::{CONFIG_MAPS, DEBOUNCE_NAME, Resource, SECRETS, TOKENS, USER_ATTRIBUTES},
};
