//! A reply that comes only as fast as it is asked for.

use std::{pin::Pin, task::Context};

use http_body::Body;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    budget::{Account, Charge, costs},
    upstream::{PolledFrame, ReplyBody},
};

/// The apiserver's reply, charged for what may pile up while nobody asks.
pub struct Paced {
    pub body: ReplyBody,
    charge: Charge,
    _list_permit: Option<OwnedSemaphorePermit>,
}

impl Paced {
    pub fn new(body: ReplyBody, account: &Account, list_permit: Option<OwnedSemaphorePermit>) -> Self {
        Self { charge: account.charge(costs::REPLY + body.footprint(true)), body, _list_permit: list_permit }
    }

    pub fn account(&self) -> &Account {
        self.charge.account()
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        // Once it has given a frame, nothing says when the next will be asked for.
        self.charge.resize(costs::REPLY + self.body.footprint(polled.is_ready()));
        polled
    }
}
