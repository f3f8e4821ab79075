//! Running an upgraded connection, WebSocket or SPDY, until it closes or its lease ends.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::maybe_done};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf, copy, sink, split},
    time::{Instant, sleep, timeout},
};
use tracing::debug;

use super::{
    registry::Lease,
    session::{Direction, SessionObserver},
};
use crate::{
    common::refusal::{Reason, Refusal},
    dataplane::{
        audit::Traffic,
        remote_command::{Decoder, MAX_FRAME_REST},
    },
    net::budget::{Account, Charge, costs},
};

/// How long to wait for the rest of a frame when the proxy ends a tunnel.
const FRAME_TIMEOUT: Duration = Duration::from_millis(100);

pub struct Tunnel {
    pub client: OnUpgrade,
    pub apiserver: OnUpgrade,
    pub lease: Lease,
    pub account: Account,
    pub observer: SessionObserver,
    pub traffic: Arc<Traffic>,
}

impl Tunnel {
    pub async fn run(self) {
        let Self { client, apiserver, lease, account, observer, traffic } = self;
        let upgraded =
            account.unless_evicted(timeout(LINGER, async { tokio::try_join!(client, apiserver) })).await;
        let Some(Ok(Ok((client, apiserver)))) = upgraded else {
            debug!("an upgrade did not complete");
            return observer.close(None).await;
        };
        let mut splice = Splice::new(TokioIo::new(client), TokioIo::new(apiserver), &account);
        let ended = tokio::select! {
            biased;
            refusal = lease.ended() => Err(refusal),
            refusal = observer.ended() => Err(refusal),
            ended = account.unless_evicted(splice.run(&observer, &traffic)) => ended.unwrap_or_else(|| Err(evicted())),
        };
        let Err(refusal) = ended else {
            drop(splice);
            return observer.close(None).await;
        };
        lease.end(refusal.clone());
        account.unless_evicted(timeout(FRAME_TIMEOUT, splice.finish_frame(&observer))).await;
        let closing = splice.part(&observer, &refusal);
        let told = async {
            let Some(closing) = closing else { return };
            let mut delivery = pin!(closing.deliver());
            // Even an evicted connection is sent as much as its socket accepts without blocking.
            if delivery.as_mut().now_or_never().is_none() {
                account.unless_evicted(timeout(LINGER, delivery)).await;
            }
        };
        tokio::join!(told, observer.close(Some(&refusal)));
    }
}

fn evicted() -> Refusal {
    let message =
        "the proxy has reached limits.memoryBudgetMiB or limits.maxConnections, and you use the most";
    Refusal::new(Reason::Overloaded, message)
}

/// The initial buffer size, which is enough for typing. A buffer grows once a read fills it.
const FIRST_BUFFER_BYTES: usize = 1 << 10;
const BUFFER_BYTES: usize = 16 << 10;
/// How long one side may be silent after the other has finished. kubectl pings every 5 s.
const LINGER: Duration = Duration::from_secs(10);
const LONGEST_LINGER: Duration = Duration::from_mins(10);

/// Two connections whose bytes are copied to each other. Every method is cancel-safe: no byte is lost.
pub(super) struct Splice<C, A> {
    inward: Pump<C, A>,
    outward: Pump<A, C>,
}

struct Pump<F, T> {
    from: ReadHalf<F>,
    to: WriteHalf<T>,
    direction: Direction,
    /// The bytes that have been read, of which the first `written` have been written.
    buffer: Vec<u8>,
    written: usize,
    charge: Charge,
}

enum CopyEnd {
    Ended,
    CannotRead,
    CannotWrite,
}

/// The caller's side of a tunnel whose apiserver side has been closed, and the last bytes to send to the
/// caller.
pub(super) struct ClosingTunnel<C> {
    client: C,
    last_bytes: Vec<u8>,
}

impl<C: AsyncRead + AsyncWrite + Unpin, A: AsyncRead + AsyncWrite + Unpin> Splice<C, A> {
    pub fn new(client: C, apiserver: A, account: &Account) -> Self {
        let (from_client, to_client) = split(client);
        let (from_apiserver, to_apiserver) = split(apiserver);
        Self {
            inward: Pump::new(from_client, to_apiserver, Direction::Inward, account),
            outward: Pump::new(from_apiserver, to_client, Direction::Outward, account),
        }
    }

    /// Copies until both sides have finished. Fails if the apiserver's connection breaks during a command,
    /// which kubectl would otherwise report as success.
    ///
    /// The last bytes carry the exit status, so they must arrive. A failure in one direction therefore never
    /// stops the other, and each side is read to its end: data that arrives at a closed socket resets the
    /// connection, which discards what the peer has not received yet.
    pub async fn run(&mut self, observer: &SessionObserver, traffic: &Traffic) -> Result<(), Refusal> {
        let Self { inward, outward } = self;
        let client_reads = AtomicUsize::new(0);
        let mut inward = pin!(maybe_done(async {
            let note_read = |bytes| {
                traffic.count_request(bytes);
                client_reads.fetch_add(1, Relaxed);
            };
            inward.run(observer, note_read).await;
            let _ = inward.to.shutdown().await;
            while inward.read().await.is_ok() {
                client_reads.fetch_add(1, Relaxed);
            }
        }));
        let delivered = async {
            let stop = outward.run(observer, |bytes| traffic.count_response(bytes)).await;
            if matches!(stop, CopyEnd::CannotRead)
                && observer.ask(|decoder| decoder.awaits_status()) == Some(true)
            {
                return Err(Refusal::new(
                    Reason::UpstreamUnreachable,
                    "the connection to the apiserver broke",
                ));
            }
            let _ = outward.to.shutdown().await;
            Ok(stop)
        };
        let stop = {
            let mut delivered = pin!(delivered);
            tokio::select! {
                () = &mut inward => delivered.await?,
                stop = &mut delivered => stop?,
            }
        };
        let mut client_done = pin!(maybe_done(until_done_or_silent(inward, &client_reads)));
        if matches!(stop, CopyEnd::CannotWrite) {
            // The caller has disconnected, but their last input and a short command's output are still in
            // flight and must be recorded.
            tokio::select! {
                () = outward.drain(observer) => {}
                () = async { client_done.as_mut().await; sleep(LINGER).await } => {}
            }
        }
        client_done.await;
        Ok(())
    }

    /// Reads the rest of the frame that the caller has started to receive, so that the frame needs no
    /// padding.
    pub async fn finish_frame(&mut self, observer: &SessionObserver) {
        let Pump { from, buffer, .. } = &mut self.outward;
        while let Some(missing @ 1..) =
            observer.ask(|decoder| if decoder.can_say_why() { decoder.missing() } else { 0 })
            && buffer.len().saturating_add(missing) <= MAX_FRAME_REST
        {
            let before = buffer.len();
            if !from.take(missing as u64).read_buf(buffer).await.is_ok_and(|read| read > 0) {
                return;
            }
            observer.see(Direction::Outward, &buffer[before..]);
        }
    }

    /// Closes the apiserver's side. If no error can be sent to the caller, closes both sides and returns
    /// `None`.
    pub fn part(self, observer: &SessionObserver, refusal: &Refusal) -> Option<ClosingTunnel<C>> {
        let farewell = observer.ask(|decoder: &mut Decoder| decoder.farewell(refusal))??;
        let last_bytes = [&self.outward.buffer[self.outward.written..], &farewell].concat();
        Some(ClosingTunnel { client: self.inward.from.unsplit(self.outward.to), last_bytes })
    }
}

/// Waits for `work` for as long as `progress` keeps increasing.
async fn until_done_or_silent(mut work: impl Future<Output = ()> + Unpin, progress: &AtomicUsize) {
    let deadline = Instant::now() + LONGEST_LINGER;
    loop {
        let before = progress.load(Relaxed);
        if timeout(LINGER, &mut work).await.is_ok()
            || progress.load(Relaxed) == before
            || Instant::now() > deadline
        {
            return;
        }
    }
}

impl<C: AsyncRead + AsyncWrite> ClosingTunnel<C> {
    /// Sends the last bytes and waits for the caller to close. Any further input is discarded.
    pub async fn deliver(self) {
        let (mut from, mut to) = split(self.client);
        let send = async {
            to.write_all(&self.last_bytes).await?;
            to.shutdown().await
        };
        let mut nowhere = sink();
        let _ = tokio::join!(biased; send, copy(&mut from, &mut nowhere));
    }
}

impl<F: AsyncRead, T: AsyncWrite> Pump<F, T> {
    fn new(from: ReadHalf<F>, to: WriteHalf<T>, direction: Direction, account: &Account) -> Self {
        let buffer = Vec::with_capacity(FIRST_BUFFER_BYTES);
        Self { from, to, direction, charge: account.charge(buffer.capacity()), buffer, written: 0 }
    }

    async fn run(&mut self, observer: &SessionObserver, note_read: impl Fn(usize)) -> CopyEnd {
        loop {
            if let Err(stop) = self.read().await {
                return stop;
            }
            self.show(observer).await;
            note_read(self.buffer.len());
            if self.write().await.is_err() {
                return CopyEnd::CannotWrite;
            }
        }
    }

    async fn drain(&mut self, observer: &SessionObserver) {
        while self.read().await.is_ok() {
            self.show(observer).await;
        }
    }

    async fn read(&mut self) -> Result<(), CopyEnd> {
        if self.buffer.len() == FIRST_BUFFER_BYTES && self.buffer.capacity() < BUFFER_BYTES {
            self.buffer = Vec::with_capacity(BUFFER_BYTES);
            self.charge.resize(BUFFER_BYTES);
        }
        self.buffer.clear();
        self.written = 0;
        match self.from.read_buf(&mut self.buffer).await {
            Ok(0) => Err(CopyEnd::Ended),
            Ok(_) => Ok(()),
            Err(_) => Err(CopyEnd::CannotRead),
        }
    }

    async fn show(&mut self, observer: &SessionObserver) {
        observer.see(self.direction, &self.buffer);
        observer.keep_pace().await;
    }

    async fn write(&mut self) -> std::io::Result<()> {
        let Self { to, buffer, written, charge, .. } = self;
        let mut writing = pin!(async {
            while *written < buffer.len() {
                match to.write(&buffer[*written..]).await? {
                    0 => return Err(std::io::ErrorKind::WriteZero.into()),
                    count => *written += count,
                }
            }
            to.flush().await
        });
        poll_fn(|cx| {
            let polled = Pin::new(&mut writing).poll(cx);
            charge.resize(buffer.capacity() + if polled.is_pending() { costs::BLOCKED_TUNNEL } else { 0 });
            polled
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::{
        io::duplex,
        net::{TcpListener, TcpStream},
    };

    use super::*;
    use crate::{
        common::config::Limits,
        net::budget::{Admission, Budget, Capacity},
    };

    async fn splice(
        client: impl AsyncRead + AsyncWrite + Unpin,
        apiserver: impl AsyncRead + AsyncWrite + Unpin,
    ) -> Result<(), Refusal> {
        let admission = Admission::new(&Budget::new("test", Capacity::from(&Limits::default())));
        Splice::new(client, apiserver, &admission.account)
            .run(&SessionObserver::default(), &Traffic::default())
            .await
    }

    /// One end sends and closes. The other is a real socket that reads in small pieces, and answers each one.
    async fn received_after_a_close(is_client_closing: bool, bytes: usize) -> usize {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut receiver, _) = listener.accept().await.unwrap();
        let (mut sender, near) = duplex(bytes);
        sender.write_all(&vec![7; bytes]).await.unwrap();
        drop(sender);
        let tunnel = tokio::spawn(async move {
            if is_client_closing { splice(near, socket).await } else { splice(socket, near).await }
        });
        let mut received = 0;
        while let Ok(count @ 1..) = receiver.read(&mut [0; 4096]).await {
            received += count;
            let _ = receiver.write(b"ping").await;
            tokio::task::yield_now().await;
        }
        drop(receiver);
        assert_eq!(tunnel.await.unwrap(), Ok(()));
        received
    }

    #[tokio::test]
    async fn last_bytes_arrive_in_both_directions_when_either_end_closes_under_load() {
        const BYTES: usize = 1 << 20;
        let tunnels = (0..50).map(|number| received_after_a_close(number % 2 == 0, BYTES));
        assert_eq!(join_all(tunnels).await, [BYTES; 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_pings_keeps_its_socket_until_it_has_read_the_last_bytes() {
        let (mut client, near) = duplex(4096);
        let (far, apiserver) = duplex(4096);
        let tunnel = tokio::spawn(splice(near, far));
        drop(apiserver);
        for _ in 0..20 {
            sleep(LINGER / 2).await;
            client.write_all(b"ping").await.unwrap();
        }
        assert_eq!(tunnel.await.unwrap(), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn last_bytes_reach_a_slow_client_that_is_still_writing() {
        let (mut client, near) = duplex(64);
        let (far, mut apiserver) = duplex(4096);
        let tunnel = tokio::spawn(splice(near, far));
        apiserver.write_all(&[7; 4000]).await.unwrap();
        drop(apiserver);
        client.write_all(&[1; 500]).await.unwrap();
        tokio::time::sleep(LINGER * 100).await;
        let mut received = Vec::new();
        client.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, [7; 4000]);
        assert_eq!(tunnel.await.unwrap(), Ok(()));
    }
}
