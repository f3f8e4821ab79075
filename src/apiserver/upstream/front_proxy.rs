//! Front-proxy mode, in which the proxy presents a certificate and names callers in `X-Remote-*` headers.

use std::{sync::Arc, time::Duration};

use arc_swap::{ArcSwap, ArcSwapOption};
use http::{Response, StatusCode};
use rustls::sign::CertifiedKey;
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout_at},
};
use tracing::{error, info};

use super::{
    active_credential::UpstreamError,
    handle::Upstream,
    transport::{Credentials, Outbound, Pool, ReplyBody},
};
use crate::{
    common::identity::{Claims, Identity},
    net::{
        outbound::Dialer,
        request::{Stripped, TrustedHeaders},
    },
};

/// One front-proxy certificate and its status. The certificate can act as any user, so it is used only on a
/// connection that has passed the front-proxy probe, and only with an [`Identity`].
pub struct FrontProxy {
    pair: Arc<CertifiedKey>,
    /// The dialer for the apiserver's current address.
    dialer: ArcSwapOption<Dialer>,
    /// The error of the last check that the apiserver answered, if that check failed.
    problem: ArcSwapOption<String>,
    /// The start time and result of the last check. The lock is held during a check.
    last_check: tokio::sync::Mutex<Option<(Instant, Result<(), UpstreamError>)>>,
    pub trusted_headers: Arc<TrustedHeadersCopy>,
}

impl FrontProxy {
    /// Returns the front proxy for `pair`, which is `previous` if the certificate has not changed.
    pub fn new(pair: &Arc<CertifiedKey>, previous: Option<&Arc<Self>>) -> Arc<Self> {
        if let Some(same) = previous.filter(|previous| previous.pair.cert == pair.cert) {
            return same.clone();
        }
        Arc::new(Self {
            pair: pair.clone(),
            dialer: ArcSwapOption::empty(),
            problem: ArcSwapOption::empty(),
            last_check: tokio::sync::Mutex::default(),
            trusted_headers: previous.map(|previous| previous.trusted_headers.clone()).unwrap_or_default(),
        })
    }

    pub fn problem(&self) -> Option<UpstreamError> {
        self.problem.load().as_deref().cloned().map(UpstreamError::FrontProxy)
    }

    /// Probes a new connection. All callers that arrive during one check share the result of the next check.
    pub async fn check(&self, upstream: &Upstream) -> Result<(), UpstreamError> {
        let asked_at = Instant::now();
        let mut last_check = self.last_check.lock().await;
        if let Some((_, result)) = last_check.as_ref().filter(|(began, _)| *began >= asked_at) {
            return result.clone();
        }
        let began = Instant::now();
        let dialer = self.dialer(upstream).await?;
        let result = Pool::of_front_proxy().probe_new_connection(&dialer).await.map_err(UpstreamError::from);
        match (&result, self.problem.load().is_some()) {
            (Ok(()), true) => {
                info!("the apiserver accepts the certificate as a front proxy's again");
                self.problem.store(None);
            }
            (Err(problem @ UpstreamError::FrontProxy(why)), was_at_fault) => {
                if !was_at_fault {
                    error!("{problem}");
                }
                self.problem.store(Some(Arc::new(why.clone())));
            }
            _ => {}
        }
        *last_check = Some((began, result.clone()));
        result
    }

    /// Sends a request on behalf of `caller`. A 401 is returned only if the certificate is known to be
    /// accepted.
    pub(super) async fn send(
        &self,
        upstream: &Upstream,
        pool: &Pool,
        caller: &Identity,
        acting_as: Option<&Claims>,
        request: &mut Outbound,
    ) -> Result<Response<ReplyBody>, UpstreamError> {
        if let Some(problem) = self.problem() {
            return Err(problem);
        }
        self.trusted_headers.remove_from(&mut request.headers).await;
        let dialer = self.dialer(upstream).await?;
        let response = pool.send(&dialer, Credentials::FrontProxy(caller, acting_as), request).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            Box::pin(self.check(upstream)).await?;
        }
        Ok(response)
    }

    async fn dialer(&self, upstream: &Upstream) -> Result<Arc<Dialer>, UpstreamError> {
        let active = upstream.active().await?;
        let endpoint = &active.dialer.endpoint;
        if let Some(dialer) = self.dialer.load_full().filter(|dialer| Arc::ptr_eq(&dialer.endpoint, endpoint))
        {
            return Ok(dialer);
        }
        let dialer = Dialer::new(endpoint, Some(self.pair.clone()));
        self.dialer.store(Some(dialer.clone()));
        Ok(dialer)
    }
}

/// How long after front-proxy mode is switched on a request may wait for the list to be read.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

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
            waits_until: Instant::now() + FIRST_READ_TIMEOUT,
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
