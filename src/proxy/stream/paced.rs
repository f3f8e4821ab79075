//! A reply that comes only as fast as it is asked for.

use std::{pin::Pin, task::Context};

use http_body::Body;

use crate::{
    budget::{Account, Charge, costs},
    upstream::{PolledFrame, ReplyBody},
};

/// The apiserver's reply, charged for what may pile up while nobody asks.
pub struct Paced {
    pub body: ReplyBody,
    charge: Charge,
}

impl Paced {
    pub fn new(body: ReplyBody, account: &Account) -> Self {
        Self { charge: account.charge(costs::REPLY + body.footprint(true)), body }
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
