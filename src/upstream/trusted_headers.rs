//! A front proxy's copy of the list of headers that the apiserver trusts.

use std::{sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout_at},
};

use crate::request::{Stripped, TrustedHeaders};

/// How long after front-proxy mode is switched on a request may wait for the list to be read.
const FIRST_READ_PATIENCE: Duration = Duration::from_secs(10);

/// A front proxy's cached list of the headers that the apiserver trusts. Until the list has been read, any
/// unusual header counts as trusted.
pub struct TrustedHeadersCopy {
    current: ArcSwap<TrustedHeaders>,
    first_read: SetOnce<()>,
    waits_until: Instant,
}

impl Default for TrustedHeadersCopy {
    fn default() -> Self {
        Self {
            current: ArcSwap::default(),
            first_read: SetOnce::new(),
            waits_until: Instant::now() + FIRST_READ_PATIENCE,
        }
    }
}

impl TrustedHeadersCopy {
    pub fn replace(&self, trusted: TrustedHeaders) {
        self.current.store(Arc::new(trusted));
        let _ = self.first_read.set(());
    }

    /// Removes every header that the apiserver may trust. A request that would lose a header first waits for
    /// the list to be read.
    pub(super) async fn remove_from(&self, request: &mut Stripped) {
        if !self.first_read.initialized()
            && request.headers().keys().any(|name| TrustedHeaders::Unknown.may_include(name))
        {
            let _ = Box::pin(timeout_at(self.waits_until, self.first_read.wait())).await;
        }
        request.remove_trusted(&self.current.load());
    }
}
