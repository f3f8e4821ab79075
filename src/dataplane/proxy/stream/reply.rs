//! The apiserver's response on its way to a caller, with backpressure and read-ahead.
//!
//! A response is normally read from the apiserver only as fast as the caller reads it. However, the apiserver has few
//! seats, and a request keeps its seat until its response, or the start of its watch, has been written. A few hundred
//! unread responses would leave no seat for anybody else. A caller may therefore apply backpressure to only a few such
//! responses, and the others are read ahead into spare memory, which is never charged to the caller. Without spare
//! memory a response proceeds at the caller's pace, and is aborted only if the caller reads nothing at all.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tower::BoxError;

use crate::{
    apiserver::upstream::{PolledFrame, ReplyBody},
    common::refusal::{Reason, Refusal},
    dataplane::audit::RequestAudit,
    net::budget::{Account, BackpressurePermit, Charge, SpareMemory, costs},
};

/// The most data that is read ahead for one response.
const MAX_AHEAD_BYTES: usize = 8 << 20;
/// How long a connection may read nothing while one of its responses holds a seat and cannot be read ahead.
const STALL: Duration = Duration::from_secs(10);

/// The body of the apiserver's response, and the audit record that is written when the body is dropped.
#[derive(Default)]
pub struct Reply {
    body: ReplyBody,
    /// The charge for the data that may accumulate while the caller is not reading.
    charge: Option<Charge>,
    /// Whether the apiserver holds a seat for as long as it cannot write this response.
    holds_seat: bool,
    backpressure: Option<BackpressurePermit>,
    _list_permit: Option<OwnedSemaphorePermit>,
    /// The chunks from the task that has taken over `body`, and that task.
    read_ahead: Option<(mpsc::UnboundedReceiver<BufferedFrame>, AbortOnDropHandle<()>)>,
    pub audit: Option<RequestAudit>,
}

struct BufferedFrame {
    frame: Result<Frame<Bytes>, BoxError>,
    _memory: Option<(Result<SpareMemory, Charge>, OwnedSemaphorePermit)>,
}

impl Reply {
    /// Wraps a response that may wait for its caller indefinitely.
    pub fn new(body: ReplyBody, account: &Account) -> Self {
        Self { charge: Some(account.charge(costs::REPLY + body.footprint(true))), body, ..Self::default() }
    }

    /// Wraps a response for which the apiserver holds a seat while it cannot write.
    pub fn with_seat(body: ReplyBody, account: &Account, list_permit: Option<OwnedSemaphorePermit>) -> Self {
        let mut response = Self { holds_seat: true, _list_permit: list_permit, ..Self::new(body, account) };
        response.apply_backpressure();
        response
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let frame = match &mut self.read_ahead {
            Some((frames, _)) => ready!(frames.poll_recv(cx)).map(|buffered| buffered.frame),
            None => ready!(self.poll_body(cx)),
        };
        if let (Some(audit), Some(data)) = (&self.audit, data_of(&frame)) {
            audit.response_data(data);
        }
        Poll::Ready(frame)
    }

    pub fn is_end_stream(&self) -> bool {
        self.read_ahead.is_none() && self.body.is_end_stream()
    }

    pub fn size_hint(&self) -> SizeHint {
        if self.read_ahead.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }

    fn poll_body(&mut self, cx: &mut Context<'_>) -> PolledFrame {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Some(charge) = &mut self.charge {
            // After a frame has been returned, the caller may take any amount of time to ask for the next.
            charge.resize(costs::REPLY + self.body.footprint(polled.is_ready()));
        }
        match polled {
            Poll::Ready(Some(Ok(_))) => self.apply_backpressure(),
            _ => self.backpressure = None,
        }
        polled
    }

    /// Takes a backpressure permit until the next poll, or starts reading ahead if the caller has no permit left.
    fn apply_backpressure(&mut self) {
        let needs_permit = self.holds_seat && self.backpressure.is_none() && !self.body.is_end_stream();
        let Some(account) = self.charge.as_ref().filter(|_| needs_permit).map(Charge::account) else {
            return;
        };
        self.backpressure = account.take_backpressure_permit();
        if self.backpressure.is_none() {
            let account = account.clone();
            let (sender, frames) = mpsc::unbounded_channel();
            let audit = self.audit.take();
            let task =
                tokio::spawn(Self { holds_seat: false, ..std::mem::take(self) }.read_into(sender, account));
            *self =
                Self { read_ahead: Some((frames, AbortOnDropHandle::new(task))), audit, ..Self::default() };
        }
    }

    async fn read_into(mut self, frames: mpsc::UnboundedSender<BufferedFrame>, account: Account) {
        let space = Arc::new(Semaphore::new(MAX_AHEAD_BYTES));
        while let Some(frame) = poll_fn(|cx| self.poll_body(cx)).await {
            let bytes =
                costs::queued_piece(frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len));
            let memory = account.spare_memory(bytes).ok_or_else(|| account.charge(bytes));
            // Without spare memory, a chunk waits until the caller has taken all earlier chunks.
            let wanted = if memory.is_ok() { bytes.min(MAX_AHEAD_BYTES) } else { MAX_AHEAD_BYTES };
            let buffered =
                match unless_stalled(space.clone().acquire_many_owned(wanted as u32), &account).await {
                    Some(Ok(permit)) => BufferedFrame { frame, _memory: Some((memory, permit)) },
                    _ => {
                        let refusal = Refusal::new(Reason::SlowReply, "the caller has stopped reading");
                        BufferedFrame { frame: Err(refusal.into()), _memory: None }
                    }
                };
            let has_failed = buffered.frame.is_err();
            if frames.send(buffered).is_err() || has_failed {
                return;
            }
        }
    }
}

/// Waits for `work` for as long as the caller's connection keeps reading some data.
async fn unless_stalled<T>(work: impl Future<Output = T>, account: &Account) -> Option<T> {
    let mut work = pin!(work);
    loop {
        let before = account.pieces_delivered();
        match timeout(STALL, &mut work).await {
            Ok(done) => return Some(done),
            Err(_) if account.pieces_delivered() == before => return None,
            Err(_) => {}
        }
    }
}

pub fn data_of(frame: &Option<Result<Frame<Bytes>, BoxError>>) -> Option<&Bytes> {
    frame.as_ref()?.as_ref().ok()?.data_ref()
}

#[cfg(test)]
mod tests {
    use http::{Request, Response};
    use http_body_util::{BodyExt, Full};
    use tokio::time::sleep;

    use super::*;
    use crate::{
        apiserver::{client::testing::client_of, upstream::OwnConnections},
        common::identity::Name,
        net::{
            budget::{Admission, Budget, Capacity, Owner},
            outbound::testing::InMemoryServer,
            tls::ALPN_HTTP1,
        },
    };

    const BODY_BYTES: usize = MAX_AHEAD_BYTES + (1 << 20);

    /// Opens five large responses for one user, which is one more than the user has backpressure permits.
    async fn five_replies() -> (Arc<InMemoryServer>, Admission, Vec<Reply>) {
        let body = Bytes::from(vec![0; BODY_BYTES]);
        let server = InMemoryServer::start(&[ALPN_HTTP1], move |_| {
            std::future::ready(Ok(Response::new(Full::new(body.clone()).boxed_unsync())))
        });
        let connections = OwnConnections::new(client_of(&server).await.upstream());
        let admission =
            Admission::new(&Budget::new("test", Capacity { connections: 8, streams: 8, bytes: 256 << 20 }));
        admission.account.authenticate(|| Owner::User(Name::new("user", "ann").unwrap())).unwrap();
        let mut replies = Vec::new();
        for _ in 0..5 {
            let response = connections.send(Request::default()).await.unwrap();
            replies.push(Reply::with_seat(response.into_body(), &admission.account, None));
        }
        (server, admission, replies)
    }

    async fn read(reply: &mut Reply) -> Result<usize, BoxError> {
        let mut bytes = 0;
        while let Some(frame) = poll_fn(|cx| reply.poll_frame(cx)).await {
            bytes += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok(bytes)
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_who_stops_reading_loses_only_the_response_that_has_no_permit() {
        let (_server, _admission, mut replies) = five_replies().await;
        sleep(STALL * 3).await;
        assert!(read(&mut replies[4]).await.unwrap_err().to_string().contains("stopped reading"));
        assert_eq!(read(&mut replies[0]).await.unwrap(), BODY_BYTES);
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_waits_while_the_caller_reads_another_one() {
        let (_server, admission, mut replies) = five_replies().await;
        for _ in 0..20 {
            sleep(STALL / 2).await;
            admission.account.record_delivery();
        }
        assert_eq!(read(&mut replies[4]).await.unwrap(), BODY_BYTES);
    }
}
