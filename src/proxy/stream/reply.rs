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
    budget::{Account, Charge, costs},
    upstream::{PolledFrame, ReplyBody},
};

/// The apiserver's reply, and the record that is written when it is dropped.
#[derive(Default)]
pub struct Reply {
    pub body: ReplyBody,
    pub trail: Option<AuditTrail>,
    charge: Option<Charge>,
}

impl Reply {
    pub fn new(body: ReplyBody, account: &Account) -> Self {
        Self { charge: Some(account.charge(costs::REPLY + body.footprint(true))), body, trail: None }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        // Once it has given a frame, nothing says when the next will be asked for.
        if let Some(charge) = &mut self.charge {
            charge.resize(costs::REPLY + self.body.footprint(polled.is_ready()));
        }
        let frame = ready!(polled);
        if let (Some(trail), Some(data)) = (&self.trail, data_of(&frame)) {
            trail.response_data(data);
        }
        Poll::Ready(frame)
    }
}

pub fn data_of(frame: &Option<Result<Frame<Bytes>, BoxError>>) -> Option<&Bytes> {
    frame.as_ref()?.as_ref().ok()?.data_ref()
}
