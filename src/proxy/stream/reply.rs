//! The apiserver's reply, on its way to a caller.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tower::BoxError;

use crate::{
    audit::AuditTrail,
    upstream::{PolledFrame, ReplyBody},
};

/// The apiserver's reply, and the record that is written when it is dropped.
#[derive(Default)]
pub struct Reply {
    pub body: ReplyBody,
    pub trail: Option<AuditTrail>,
}

impl Reply {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let (Some(trail), Some(data)) = (&self.trail, data_of(&frame)) {
            trail.response_data(data);
        }
        Poll::Ready(frame)
    }
}

pub fn data_of(frame: &Option<Result<Frame<Bytes>, BoxError>>) -> Option<&Bytes> {
    frame.as_ref()?.as_ref().ok()?.data_ref()
}
