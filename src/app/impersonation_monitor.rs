//! Following whether the apiserver allows the proxy to use constrained impersonation.
//!
//! An apiserver without that mode refuses the test request, and each refusal is an event in its audit log. The
//! test is therefore repeated mainly when its result may have changed: RBAC has changed, the connection has been
//! replaced as it is by a restart, or a caller's connection has reached an apiserver that refused.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tracing::debug;

use crate::{
    apiserver::{
        client::{ApiError, Client, ConstrainedGrant, ImpersonationSupport},
        upstream::FrontProxy,
    },
    dataplane::proxy::CurrentImpersonation,
};

const INTERVAL: Duration = Duration::from_secs(10);
/// The interval while a check gets no answer.
const SHORT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a test is trusted if nothing changes. A load balancer can hide an apiserver's restart.
const MAX_TEST_AGE: Duration = Duration::from_mins(10);

/// The result of a test request, and the conditions in which it was sent.
struct LastTest {
    support: ImpersonationSupport,
    grant: ConstrainedGrant,
    connections_made: usize,
    at: Instant,
}

/// Keeps `current` up to date while the proxy is not a front proxy.
pub(super) async fn monitor_impersonation(
    client: Client,
    current: Arc<CurrentImpersonation>,
    mut front_proxy: watch::Receiver<Option<Arc<FrontProxy>>>,
) {
    let mut last = None;
    loop {
        let mut pause = INTERVAL;
        if front_proxy.borrow_and_update().is_none()
            && let Err(error) = check(&client, &current, &mut last).await
        {
            debug!(%error, "cannot check for constrained impersonation");
            pause = SHORT_INTERVAL;
        }
        if let Ok(Err(_closed)) = timeout(pause, front_proxy.changed()).await {
            return;
        }
    }
}

async fn check(
    client: &Client,
    current: &CurrentImpersonation,
    last: &mut Option<LastTest>,
) -> Result<(), ApiError> {
    let grant = client.constrained_grant().await?;
    let is_unchanged = last.as_ref().is_some_and(|last| {
        (Some(last.support), last.grant, last.connections_made)
            == (current.support(), grant, client.connections_made())
            && last.at.elapsed() < MAX_TEST_AGE
    });
    if !is_unchanged {
        let support = client.impersonation_support(grant).await?;
        current.set(support);
        *last = Some(LastTest {
            support,
            grant,
            connections_made: client.connections_made(),
            at: Instant::now(),
        });
    }
    Ok(())
}
