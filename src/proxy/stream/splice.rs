//! Copying an upgraded connection's bytes, unchanged, in both directions.

use std::{pin::pin, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf, copy, sink, split},
    time::timeout,
};

use super::session::{Direction, Tap};
use crate::{
    audit::Traffic,
    refusal::{Reason, Refusal},
    remote_command::{Decoder, MAX_FRAME_REST},
};

const BUFFER_BYTES: usize = 16 << 10;
/// How long one side may take to finish after the other has.
pub(super) const LINGER: Duration = Duration::from_secs(10);

/// Two joined connections. Any of its futures may be dropped without losing a byte.
pub(super) struct Splice<C, A> {
    inward: Pump<C, A>,
    outward: Pump<A, C>,
}

struct Pump<F, T> {
    from: ReadHalf<F>,
    to: WriteHalf<T>,
    direction: Direction,
    /// What has been read, and how much of it has been written.
    buffer: Vec<u8>,
    written: usize,
}

enum Stop {
    Ended,
    CannotRead,
    CannotWrite,
}

/// What is left of a splice once the apiserver's side is closed.
pub(super) struct Parting<C> {
    client: C,
    last_bytes: Vec<u8>,
}

impl<C: AsyncRead + AsyncWrite + Unpin, A: AsyncRead + AsyncWrite + Unpin> Splice<C, A> {
    pub fn new(client: C, apiserver: A) -> Self {
        let (from_client, to_client) = split(client);
        let (from_apiserver, to_apiserver) = split(apiserver);
        Self {
            inward: Pump::new(from_client, to_apiserver, Direction::Inward),
            outward: Pump::new(from_apiserver, to_client, Direction::Outward),
        }
    }

    /// Copies until both sides are done. It fails if the apiserver breaks off a command, which kubectl would take for success.
    ///
    /// The last bytes matter for the same reason. A failure in one direction therefore never stops the other, and the
    /// client's side is read to its end: closing on unread data would reset the connection and discard what it has not
    /// yet received.
    pub async fn run(&mut self, tap: &Tap, traffic: &Traffic) -> Result<(), Refusal> {
        let mut inward = pin!(async {
            self.inward.run(tap, traffic).await;
            let _ = self.inward.to.shutdown().await;
            let _ = copy(&mut self.inward.from, &mut sink()).await;
        });
        let mut outward = pin!(async {
            match self.outward.run(tap, traffic).await {
                Stop::CannotRead if tap.ask(|decoder| decoder.awaits_status()) == Some(true) => {
                    return Err(Refusal::new(
                        Reason::UpstreamUnreachable,
                        "the connection to the apiserver broke",
                    ));
                }
                // The caller has left, and a short command's output is still on its way.
                Stop::CannotWrite if tap.is_recording() => {
                    drop(timeout(LINGER, self.outward.drain(tap)).await)
                }
                Stop::CannotWrite => {}
                Stop::Ended | Stop::CannotRead => drop(self.outward.to.shutdown().await),
            }
            Ok(())
        });
        tokio::select! {
            () = &mut inward => outward.await,
            ended = &mut outward => {
                ended?;
                let _ = timeout(LINGER, inward).await;
                Ok(())
            }
        }
    }

    /// Reads the rest of the frame that the caller has begun to receive, so that none of it has to be made up.
    pub async fn finish_frame(&mut self, tap: &Tap) {
        let Pump { from, buffer, .. } = &mut self.outward;
        while let Some(missing @ 1..) =
            tap.ask(|decoder| if decoder.can_say_why() { decoder.missing() } else { 0 })
            && buffer.len().saturating_add(missing) <= MAX_FRAME_REST
        {
            let before = buffer.len();
            if !from.take(missing as u64).read_buf(buffer).await.is_ok_and(|read| read > 0) {
                return;
            }
            tap.see(Direction::Outward, &buffer[before..]);
        }
    }

    /// Closes the apiserver's side. `None`, with both closed, if the caller cannot be told why.
    pub fn part(self, tap: &Tap, refusal: &Refusal) -> Option<Parting<C>> {
        let farewell = tap.ask(|decoder: &mut Decoder| decoder.farewell(refusal))??;
        let last_bytes = [&self.outward.buffer[self.outward.written..], &farewell].concat();
        Some(Parting { client: self.inward.from.unsplit(self.outward.to), last_bytes })
    }
}

impl<C: AsyncRead + AsyncWrite> Parting<C> {
    /// Sends the last bytes, and waits for the caller to close. What they send meanwhile goes nowhere.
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
    fn new(from: ReadHalf<F>, to: WriteHalf<T>, direction: Direction) -> Self {
        Self { from, to, direction, buffer: Vec::with_capacity(BUFFER_BYTES), written: 0 }
    }

    async fn run(&mut self, tap: &Tap, traffic: &Traffic) -> Stop {
        loop {
            if let Err(stop) = self.read(tap).await {
                return stop;
            }
            match self.direction {
                Direction::Inward => traffic.count_request(self.buffer.len()),
                Direction::Outward => traffic.count_response(self.buffer.len()),
            }
            while self.written < self.buffer.len() {
                let Ok(count @ 1..) = self.to.write(&self.buffer[self.written..]).await else {
                    return Stop::CannotWrite;
                };
                self.written += count;
            }
            if self.to.flush().await.is_err() {
                return Stop::CannotWrite;
            }
        }
    }

    async fn drain(&mut self, tap: &Tap) {
        while self.read(tap).await.is_ok() {}
    }

    async fn read(&mut self, tap: &Tap) -> Result<(), Stop> {
        self.buffer.clear();
        self.written = 0;
        if self.from.read_buf(&mut self.buffer).await.map_err(|_| Stop::CannotRead)? == 0 {
            return Err(Stop::Ended);
        }
        tap.see(self.direction, &self.buffer);
        tap.keep_pace().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn last_bytes_reach_a_slow_client_that_is_still_writing() {
        let (mut client, near) = duplex(64);
        let (far, mut apiserver) = duplex(4096);
        let tunnel =
            tokio::spawn(async { Splice::new(near, far).run(&Tap::default(), &Traffic::default()).await });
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
