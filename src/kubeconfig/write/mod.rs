//! Writing kubeconfigs for the people who use ACE.

mod endpoint;
mod kubelogin;
mod merge;
mod spelling;
mod standalone;

pub use self::{
    endpoint::{AceEndpoint, parse_server, parse_server_name, read_authorities},
    kubelogin::{OidcLogin, parse_issuer, parse_scope},
    merge::{Addition, Merged, add_context},
    standalone::{parse_token, standalone, to_yaml, token_user},
};
