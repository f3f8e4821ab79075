//! The body of a response to a caller.

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};
use tower::BoxError;

use super::{
    stream::{Lease, Reply, data_of},
    watch_end::WatchFraming,
};
use crate::{
    apiserver::upstream::{PolledFrame, ReplyBody},
    dataplane::audit::RequestAudit,
    net::{
        budget::{Account, Charge, costs},
        request::Peer,
    },
};

pub struct ResponseBody {
    delivery: Delivery,
    account: Account,
}

enum Delivery {
    /// A response that is passed on at once, so that there is nothing to revoke.
    Small(Reply),
    Leased {
        lease: Lease,
        watch: Option<Box<WatchFraming>>,
    },
}

impl ResponseBody {
    pub(super) fn small(body: ReplyBody, peer: &Peer) -> Self {
        Self { delivery: Delivery::Small(Reply::new(body, &peer.account)), account: peer.account.clone() }
    }

    /// Returns a body that ends when `lease` ends.
    pub(super) fn leased(reply: Reply, peer: &Peer, lease: Lease, watch: Option<WatchFraming>) -> Self {
        let _ = lease.with(|held| held.reply = reply);
        let delivery = Delivery::Leased { lease, watch: watch.map(Box::new) };
        Self { delivery, account: peer.account.clone() }
    }

    pub fn record_in(&mut self, audit: RequestAudit) {
        match &mut self.delivery {
            Delivery::Small(reply) => reply.audit = Some(audit),
            Delivery::Leased { lease, .. } => lease.record_in(audit),
        }
    }

    /// Keeps `guard` alive for as long as this body is an open stream.
    pub fn keep_while_streaming(&self, guard: impl Any + Send) {
        if let Delivery::Leased { lease, .. } = &self.delivery {
            let _ = lease.with(|held| held.guard = Some(Box::new(guard)));
        }
    }
}

impl Delivery {
    fn poll_frame(&mut self, cx: &mut Context<'_>, account: &Account) -> PolledFrame {
        let (lease, watch) = match self {
            Delivery::Small(reply) => return reply.poll_frame(cx),
            Delivery::Leased { lease, watch } => (lease, watch),
        };
        lease.wake_on_end(cx);
        let last_frame = match (lease.with(|held| held.reply.poll_frame(cx)), watch) {
            (Ok(polled), None) => return polled,
            // Only a watch can be resumed. Any other response is aborted, so that the client cannot mistake
            // it for complete.
            (Err(refusal), None) => Some(Err(refusal.into())),
            (Ok(Poll::Ready(Some(Err(_)))), Some(_)) => None,
            (Ok(polled), Some(watch)) => {
                let frame = ready!(polled);
                watch.advance(data_of(&frame).map_or(&[], |data| data), account);
                return Poll::Ready(frame);
            }
            (Err(refusal), Some(_)) if refusal.reason.is_outage() => None,
            (Err(refusal), Some(watch)) => {
                Some(watch.error_event(&refusal).map(Frame::data).ok_or_else(|| refusal.into()))
            }
        };
        *self = Delivery::Small(Reply::default());
        Poll::Ready(last_frame)
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        let Self { delivery, account } = self.get_mut();
        delivery.poll_frame(cx, account).map_ok(|frame| frame.map_data(|data| Chunk::new(data, account)))
    }

    fn is_end_stream(&self) -> bool {
        match &self.delivery {
            Delivery::Small(reply) => reply.is_end_stream(),
            Delivery::Leased { lease, .. } => lease.with(|held| held.reply.is_end_stream()).unwrap_or(false),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.delivery {
            Delivery::Small(reply) => reply.size_hint(),
            Delivery::Leased { .. } => SizeHint::default(),
        }
    }
}

/// A response chunk that stays charged to the caller until hyper has written it to the socket.
pub struct Chunk {
    data: Bytes,
    charge: Charge,
}

impl Chunk {
    pub(super) fn new(data: Bytes, account: &Account) -> Self {
        Self { charge: account.charge(costs::queued_piece(data.len())), data }
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
        self.charge.account().record_delivery();
    }
}
