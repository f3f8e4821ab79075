//! Running an upgraded connection, WebSocket or SPDY, until it closes or its lease ends.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tracing::debug;

use super::{
    lease::Lease,
    session::Tap,
    splice::{LINGER, Splice},
};
use crate::{
    audit::Traffic,
    budget::Account,
    refusal::{Reason, Refusal},
};

/// How long to wait for the rest of a frame when the proxy ends a tunnel.
const FRAME_PATIENCE: Duration = Duration::from_millis(100);

pub struct Tunnel {
    pub client: OnUpgrade,
    pub apiserver: OnUpgrade,
    pub lease: Lease,
    pub account: Account,
    pub tap: Tap,
    pub traffic: Arc<Traffic>,
}

impl Tunnel {
    pub async fn run(self) {
        let Self { client, apiserver, lease, account, tap, traffic } = self;
        let upgraded =
            account.unless_evicted(timeout(LINGER, async { tokio::try_join!(client, apiserver) })).await;
        let Some(Ok(Ok((client, apiserver)))) = upgraded else {
            debug!("an upgrade did not complete");
            return tap.close(None).await;
        };
        let mut splice = Splice::new(TokioIo::new(client), TokioIo::new(apiserver), &account);
        let ended = tokio::select! {
            biased;
            refusal = lease.ended() => Err(refusal),
            refusal = tap.ended() => Err(refusal),
            ended = account.unless_evicted(splice.run(&tap, &traffic)) => ended.unwrap_or_else(|| Err(evicted())),
        };
        let Err(refusal) = ended else {
            drop(splice);
            return tap.close(None).await;
        };
        lease.end(refusal.clone());
        account.unless_evicted(timeout(FRAME_PATIENCE, splice.finish_frame(&tap))).await;
        let parting = splice.part(&tap, &refusal);
        let told = async {
            let Some(parting) = parting else { return };
            let mut delivery = pin!(parting.deliver());
            // Even an evicted connection is sent as much as its socket accepts without blocking.
            if delivery.as_mut().now_or_never().is_none() {
                account.unless_evicted(timeout(LINGER, delivery)).await;
            }
        };
        tokio::join!(told, tap.close(Some(&refusal)));
    }
}

fn evicted() -> Refusal {
    let message =
        "the proxy has reached limits.memoryBudgetMiB or limits.maxConnections, and you use the most";
    Refusal::new(Reason::Overloaded, message)
}
