//! The request pipeline: a series of tower stages from the caller's connection to the apiserver and back.

mod authenticate;
mod chunk;
mod exchange;
mod forbidden;
mod forward;
mod impersonate;
mod pipeline;
mod probe;
mod rate;
mod report;
mod request_body;
mod response_body;
mod shared;
mod snapshot;
mod stream;
mod upload;
mod watch_end;

pub use self::{
    authenticate::MAX_HEADER_LINES,
    exchange::Worker,
    pipeline::{Crowded, pipeline},
    rate::RateLimit,
    report::report,
    response_body::ResponseBody,
    shared::Proxy,
    snapshot::Snapshot,
};
