//! The apiserver's reply, on its way to a caller.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::OwnedSemaphorePermit;
use tower::BoxError;

use super::{paced::Paced, read_ahead::ReadAhead};
use crate::{
    audit::AuditTrail,
    budget::{Account, Pause},
    upstream::{PolledFrame, ReplyBody},
};

/// The apiserver's reply, and the record that is written when it is dropped.
#[derive(Default)]
pub struct Reply {
    source: Source,
    pub trail: Option<AuditTrail>,
}

#[derive(Default)]
enum Source {
    #[default]
    Empty,
    /// It may wait for its caller for as long as they like.
    Paced(Paced),
    /// It may be keeping one of the apiserver's seats, so it waits for its caller only with a [`Pause`].
    Seated(Paced, Option<Pause>),
    ReadAhead(ReadAhead),
}

impl Reply {
    pub fn new(body: ReplyBody, account: &Account) -> Self {
        Self { source: Source::Paced(Paced::new(body, account, None)), trail: None }
    }

    /// A reply for which the apiserver keeps a seat while it cannot write.
    pub fn seated(body: ReplyBody, account: &Account, list_permit: Option<OwnedSemaphorePermit>) -> Self {
        let mut source = Source::Seated(Paced::new(body, account, list_permit), None);
        source.await_caller();
        Self { source, trail: None }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let frame = ready!(self.source.poll_frame(cx));
        if let (Some(trail), Some(data)) = (&self.trail, data_of(&frame)) {
            trail.response_data(data);
        }
        Poll::Ready(frame)
    }

    pub fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Empty => true,
            Source::Paced(paced) | Source::Seated(paced, _) => paced.body.is_end_stream(),
            Source::ReadAhead(_) => false,
        }
    }

    pub fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Empty => SizeHint::with_exact(0),
            Source::Paced(paced) => paced.body.size_hint(),
            Source::Seated(..) | Source::ReadAhead(_) => SizeHint::default(),
        }
    }
}

impl Source {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        match self {
            Self::Empty => Poll::Ready(None),
            Self::Paced(paced) => paced.poll_frame(cx),
            Self::ReadAhead(ahead) => ahead.poll_frame(cx),
            Self::Seated(paced, pause) => {
                let polled = paced.poll_frame(cx);
                match polled {
                    Poll::Ready(Some(Ok(_))) => self.await_caller(),
                    _ => *pause = None,
                }
                polled
            }
        }
    }

    /// Notes that the next move is the caller's. If they have no pause left, the reply does not wait for it.
    fn await_caller(&mut self) {
        let Self::Seated(paced, pause @ None) = self else { return };
        if paced.body.is_end_stream() {
            return;
        }
        *pause = paced.account().pause();
        if pause.is_none()
            && let Self::Seated(paced, _) = std::mem::take(self)
        {
            *self = Self::ReadAhead(ReadAhead::new(paced));
        }
    }
}

pub fn data_of(frame: &Option<Result<Frame<Bytes>, BoxError>>) -> Option<&Bytes> {
    frame.as_ref()?.as_ref().ok()?.data_ref()
}
