//! The request pipeline: a series of tower stages from the caller's connection to the apiserver and back.

mod authenticate;
mod forbidden;
mod forward;
mod impersonate;
mod impersonated;
mod impersonation_mode;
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

pub(in crate::dataplane) use self::{
    authenticate::MAX_HEADER_LINES,
    pipeline::{Crowded, pipeline, report},
    response_body::ResponseBody,
    state::Worker,
};
pub use self::{impersonation_mode::CurrentImpersonation, rate::RateLimit, snapshot::Snapshot, state::Proxy};
