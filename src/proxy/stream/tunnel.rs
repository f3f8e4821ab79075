//! Carrying an upgraded connection, WebSocket or SPDY, as plain bytes.

use std::{pin::pin, time::Duration};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink, split},
    time::timeout,
};
use tracing::debug;

use super::lease::Lease;
use crate::budget::{Account, costs};

const BUFFER_BYTES: usize = 16 << 10;
/// How long the client may take to close after the apiserver has.
const LINGER: Duration = Duration::from_secs(10);

pub async fn run(client: OnUpgrade, apiserver: OnUpgrade, lease: Lease, account: Account) {
    let _buffers = account.charge(costs::TUNNEL);
    let carried = async {
        match tokio::try_join!(client, apiserver) {
            Ok((client, apiserver)) => splice(TokioIo::new(client), TokioIo::new(apiserver)).await,
            Err(error) => debug!(%error, "an upgrade did not complete"),
        }
    };
    tokio::select! {
        biased;
        _ = lease.ended() => {}
        _ = account.unless_evicted(carried) => {}
    }
}

/// Joins the two connections. kubectl takes a SPDY exec that is cut for one that succeeded, so the last bytes
/// matter. A failure in one direction therefore never stops the other, and the client's side is read to its
/// end: closing on unread data would reset the connection and discard what it has not yet received.
async fn splice(client: impl AsyncRead + AsyncWrite, apiserver: impl AsyncRead + AsyncWrite) {
    let (mut from_client, to_client) = split(client);
    let (from_apiserver, to_apiserver) = split(apiserver);
    let mut inward = pin!(async {
        pump(&mut from_client, to_apiserver).await;
        let _ = copy(&mut from_client, &mut sink()).await;
    });
    let mut outward = pin!(pump(from_apiserver, to_client));
    tokio::select! {
        () = &mut inward => outward.await,
        () = &mut outward => drop(timeout(LINGER, inward).await),
    }
}

/// Copies one direction. Unlike `copy`, it passes on the end of the stream also when reading ends in an
/// error.
async fn pump(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await.is_ok_and(|read| read > 0) {
        if to.write_all(&buffer).await.is_err() || to.flush().await.is_err() {
            return;
        }
        buffer.clear();
    }
    let _ = to.shutdown().await;
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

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
        tunnel.await.unwrap();
    }
}
