//! The request pipeline: a series of tower stages from the caller's connection to the apiserver and back.

mod authenticate;
mod forbidden;
mod forward;
mod impersonate;
mod pipeline;
mod probe;
mod rate;
mod request_body;
mod response_body;
mod snapshot;
mod state;
mod stream;
mod upload;
mod watch_end;

pub use self::{
    authenticate::MAX_HEADER_LINES,
    pipeline::{Crowded, pipeline, report},
    rate::RateLimit,
    response_body::ResponseBody,
    snapshot::Snapshot,
    state::{Proxy, Worker},
};
