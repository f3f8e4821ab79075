//! Kubeconfigs for the people who use ACE.

mod endpoint;
mod merge;
mod spelling;
mod standalone;

pub use self::{
    endpoint::{AceEndpoint, parse_server, parse_server_name, read_authorities},
    merge::{Addition, Merged, add_context},
    standalone::{parse_token, standalone, to_yaml},
};
