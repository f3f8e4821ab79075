//! Writing kubeconfigs for the people who use ACE.

mod endpoint;
mod merge;
mod standalone;

pub use self::{
    endpoint::{AceEndpoint, only_certificates, parse_server, parse_server_name, read_authorities},
    merge::{Addition, Merged, add_context},
    standalone::{
        OidcLogin, parse_issuer, parse_scope, parse_token, standalone, to_yaml, token_user, with_contexts,
    },
};
