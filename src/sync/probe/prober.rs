//! Logging in to one cluster, once or at an interval.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::{sync::Semaphore, time::sleep};
use tracing::{debug, info, warn};

use super::{
    endpoint::AdvertisedEndpoint,
    failure::{ProbeFailure, ProbeStep},
    token::{ProbeToken, remove_probe_tokens},
};
use crate::{
    apiserver::client::ApiError,
    common::telemetry::Scrape,
    resources::rancher::{Advertised, ClusterId, ace::AceApi},
    sync::{metrics::labels, registration::InstallationName},
};

const LIFETIME: Duration = Duration::from_hours(2);
/// The remaining lifetime at which a token is replaced. While Rancher's tunnel is down, the old token still works
/// for this long.
const RENEWAL_MARGIN: Duration = Duration::from_hours(1);
const ONE_TIME_LIFETIME: Duration = Duration::from_mins(10);
/// How often a login is tried before it counts as failed, so that a restarting replica raises no alarm.
const ATTEMPTS: usize = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How many logins of a fleet run at once, which bounds their memory and their DNS threads.
const LOGINS_AT_ONCE: usize = 32;

/// The settings that the probes of all clusters share.
pub struct ProbeSettings {
    interval: Duration,
    logins: Semaphore,
}

impl ProbeSettings {
    pub fn new(interval: Duration) -> Self {
        Self { interval, logins: Semaphore::new(LOGINS_AT_ONCE) }
    }
}

/// The repeated probe of one cluster.
#[derive(Default)]
pub struct Prober {
    /// The tokens that may exist in the cluster, the newest last.
    tokens: Mutex<Vec<HeldToken>>,
    /// The last result, or `None` before the first.
    report: Mutex<Option<ProbeReport>>,
}

#[derive(Clone)]
struct HeldToken {
    token: ProbeToken,
    is_written: bool,
}

#[derive(Clone, Default, PartialEq)]
struct ProbeReport {
    /// Whether the login worked, or `None` if the probe cannot log in to this cluster at all.
    is_up: Option<bool>,
    /// The failure of the login, or else of the token's replacement.
    failure: Option<ProbeFailure>,
}

impl Prober {
    /// Probes the address that `advertised` returns each time, until the future is dropped.
    pub async fn run(
        &self,
        ace: &AceApi,
        installation: &InstallationName,
        settings: &ProbeSettings,
        advertised: impl Fn() -> Arc<Advertised>,
    ) {
        loop {
            let report = match AdvertisedEndpoint::parse(&advertised()) {
                None => {
                    self.remove_tokens(ace).await;
                    ProbeReport::default()
                }
                Some(Err(failure)) => ProbeReport { is_up: Some(false), failure: Some(failure) },
                // The future is boxed, so that an idle cluster does not hold its memory.
                Some(Ok(endpoint)) => {
                    Box::pin(self.probe(ace, installation, &endpoint, &settings.logins)).await
                }
            };
            self.record(report);
            sleep(settings.interval).await;
        }
    }

    async fn probe(
        &self,
        ace: &AceApi,
        installation: &InstallationName,
        endpoint: &AdvertisedEndpoint,
        logins: &Semaphore,
    ) -> ProbeReport {
        let renewal = self.renew(ace, installation).await.map_err(write_failure).err();
        let is_usable = |held: &&HeldToken| held.is_written && held.token.expires_at > Timestamp::now();
        let Some(held) = self.tokens.lock().iter().rfind(is_usable).cloned() else {
            return ProbeReport { is_up: Some(false), failure: renewal };
        };
        match log_in(ace, installation, endpoint, &held.token, logins).await {
            Ok(()) => ProbeReport { is_up: Some(true), failure: renewal },
            Err(failure) if failure.step == ProbeStep::ClientCertificate => ProbeReport::default(),
            Err(failure) => ProbeReport { is_up: Some(false), failure: Some(failure) },
        }
    }

    /// Writes a new token if one is due, and then deletes the older ones.
    async fn renew(&self, ace: &AceApi, installation: &InstallationName) -> Result<(), ApiError> {
        let newest = {
            let mut tokens = self.tokens.lock();
            let now = Timestamp::now();
            tokens.retain(|held| held.token.expires_at > now);
            if tokens.last().is_none_or(|held| held.token.expires_at < now + RENEWAL_MARGIN) {
                tokens.push(HeldToken { token: ProbeToken::generate(LIFETIME), is_written: false });
            }
            tokens.last().filter(|held| !held.is_written).cloned()
        };
        let Some(HeldToken { token, .. }) = newest else { return Ok(()) };
        token.write(ace, installation).await?;
        let replaced =
            std::mem::replace(&mut *self.tokens.lock(), vec![HeldToken { token, is_written: true }]);
        for held in replaced.iter().rev().skip(1) {
            held.token.delete(ace).await?;
        }
        remove_probe_tokens(ace, None).await
    }

    /// Deletes this process's tokens. One that cannot be deleted expires, and is deleted with a later token's
    /// replacement.
    pub async fn remove_tokens(&self, ace: &AceApi) {
        let tokens = std::mem::take(&mut *self.tokens.lock());
        for held in tokens {
            if let Err(error) = held.token.delete(ace).await {
                debug!(%error, "cannot delete a probe's token");
            }
        }
    }

    /// Forgets the tokens and the result, once the cluster is no longer served.
    pub fn reset(&self) {
        self.tokens.lock().clear();
        *self.report.lock() = None;
    }

    fn record(&self, report: ProbeReport) {
        let step = |report: &ProbeReport| (report.is_up, report.failure.as_ref().map(|failure| failure.step));
        if self.report.lock().replace(report.clone()).as_ref().map(step) == Some(step(&report)) {
            return;
        }
        match report {
            ProbeReport { failure: Some(ProbeFailure { step, message }), .. } => {
                warn!(step = step.label(), cause = message, "the probe of the cluster's endpoint fails");
            }
            ProbeReport { is_up: Some(_), .. } => info!("a login through the cluster's endpoint works"),
            _ => info!(
                "the endpoint is not checked: it has no address in Rancher, or requires a client certificate"
            ),
        }
    }

    pub fn export<'a>(scrape: &mut Scrape, all: impl Iterator<Item = (&'a ClusterId, &'a Self)>) {
        let reports: Vec<_> =
            all.filter_map(|(id, prober)| Some((labels(Some(id)), prober.report.lock().clone()?))).collect();
        let checked = reports.iter().map(|(labels, report)| (labels.clone(), report.is_up.is_some().into()));
        scrape.labelled_gauges(
            "sync_endpoint_checked",
            "0 for a cluster that the probe cannot log in to",
            checked,
        );
        let up = reports.iter().filter_map(|(labels, report)| Some((labels.clone(), report.is_up?.into())));
        scrape.labelled_gauges(
            "sync_endpoint_up",
            "1 if the last login through the advertised address worked",
            up,
        );
        let failed = reports.iter().filter_map(|(labels, report)| {
            Some((labels.and("step", report.failure.as_ref()?.step.label()), 1))
        });
        scrape.labelled_gauges(
            "sync_endpoint_failed",
            "1 for the step at which the last probe failed",
            failed,
        );
    }
}

/// Writes a token, logs in with it, and deletes it again.
pub async fn log_in_once(
    ace: &AceApi,
    installation: &InstallationName,
    endpoint: &AdvertisedEndpoint,
) -> Result<(), ProbeFailure> {
    let token = ProbeToken::generate(ONE_TIME_LIFETIME);
    let logged_in = async {
        token.write(ace, installation).await.map_err(write_failure)?;
        log_in(ace, installation, endpoint, &token, &Semaphore::new(1)).await
    };
    let logged_in = logged_in.await;
    let deleted = token.delete(ace).await;
    logged_in.and(
        deleted.map_err(|error| ProbeStep::Write.failed(format!("cannot delete the probe's token: {error}"))),
    )
}

async fn log_in(
    ace: &AceApi,
    installation: &InstallationName,
    endpoint: &AdvertisedEndpoint,
    token: &ProbeToken,
    logins: &Semaphore,
) -> Result<(), ProbeFailure> {
    let mut attempts = 0;
    loop {
        let permit = logins.acquire().await;
        let Err(failure) = endpoint.log_in(token.bearer.expose_secret()).await else { return Ok(()) };
        drop(permit);
        attempts += 1;
        if attempts == ATTEMPTS {
            return Err(failure);
        }
        // Somebody may have deleted the token, or restored the cluster from a backup.
        if failure.step == ProbeStep::Token && attempts == 1 {
            token.write(ace, installation).await.map_err(write_failure)?;
        }
        sleep(RETRY_DELAY).await;
    }
}

fn write_failure(error: ApiError) -> ProbeFailure {
    ProbeStep::Write.failed(format!("cannot write the probe's token: {error}"))
}
