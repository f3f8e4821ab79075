//! Applying changed files to the running proxy.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, timeout},
};
use tracing::{error, info, warn};

use super::{
    permissions::PermissionMonitor,
    services::Services,
    settings::{Inputs, Settings},
    status::ConfigStatus,
};
use crate::{
    apiserver::upstream::{FrontProxy, Upstream, UpstreamError, credential::ClusterSource},
    common::{
        config::ConfigError,
        util::files::{Files, POLL_INTERVAL},
    },
    dataplane::{
        proxy::Proxy,
        server::admin::{Admin, AdminSettings},
    },
};

const NEEDS_RESTART: &str = "changing this needs a restart";
/// How long a new front-proxy certificate is tested, and how often one that failed is tested again.
const CERTIFICATE_TIMEOUT: Duration = Duration::from_secs(5);
const CERTIFICATE_RETRY: Duration = Duration::from_secs(15);
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Reloader {
    pub inputs: Inputs,
    pub files: Files,
    pub settings: Settings,
    pub services: Services,
    pub proxy: Arc<Proxy>,
    pub admin: Arc<Admin>,
    pub status: Arc<Mutex<ConfigStatus>>,
    pub permissions: Arc<PermissionMonitor>,
    pub front_proxy: watch::Sender<Option<Arc<FrontProxy>>>,
    /// The channel that switches the publishing of sessions on and off.
    pub is_enabled: watch::Sender<bool>,
    /// Whether the files name a front-proxy certificate that the apiserver has not accepted.
    pub has_untested_certificate: bool,
}

impl Reloader {
    pub(super) async fn run(mut self) {
        let mut tidy = tokio::time::interval(TIDY_INTERVAL);
        let mut retry = tokio::time::interval(CERTIFICATE_RETRY);
        retry.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                () = tokio::time::sleep(POLL_INTERVAL) => if self.files.poll_changed() {
                    self.reload().await;
                },
                _ = retry.tick(), if self.has_untested_certificate => self.reload().await,
                _ = tidy.tick() => if let Some(limit) = &self.proxy.snapshot().rate_limit {
                    limit.forget_idle();
                },
            }
        }
    }

    async fn reload(&mut self) {
        let mut files = Files::default();
        self.has_untested_certificate = false;
        let refused = match Settings::load(&self.inputs, Some(&self.settings), &mut files).await {
            Ok(settings) => self.apply(settings, &mut files).await.err(),
            Err(error) => Some(error),
        };
        if refused.is_some() {
            // Certificates must keep rotating while the config file is invalid.
            let config = self.settings.config.clone();
            let document = self.settings.document.clone();
            if let Ok(settings) = Settings::build(config, document, Some(&self.settings), &mut files).await {
                let _ = self.apply(settings, &mut files).await;
            }
        }
        self.files = files;
        let stale_parts = self.settings.stale_parts.iter().map(ToString::to_string);
        let errors: Vec<_> = refused.iter().map(ToString::to_string).chain(stale_parts).collect();
        self.status.lock().reloads.record(errors.is_empty());
        if errors.is_empty() {
            info!("applied the changed settings");
        }
        for error in errors {
            error!(%error, "a change cannot apply; keeping the last good state");
        }
    }

    async fn apply(&mut self, mut settings: Settings, files: &mut Files) -> Result<(), ConfigError> {
        let old = &self.settings.config;
        if old.namespace != settings.config.namespace {
            return Err(settings.document.error("namespace", NEEDS_RESTART).into());
        }
        let addresses = [
            ("listen", old.listen, &mut settings.config.listen),
            ("admin.listen", old.admin.listen, &mut settings.config.admin.listen),
        ];
        for (key, bound, wanted) in addresses.into_iter().filter(|(_, bound, wanted)| bound != *wanted) {
            // A change between `0.0.0.0` and `[::]` must not block the other changes in the same file.
            if bound.port() != wanted.port() || !bound.ip().is_unspecified() || !wanted.ip().is_unspecified()
            {
                return Err(settings.document.error(key, NEEDS_RESTART).into());
            }
            settings
                .warnings
                .push(format!("{key}: {wanted} takes effect after a restart; still listening on {bound}"));
            *wanted = bound;
        }
        let has_moved = ClusterSource::from_config(old) != ClusterSource::from_config(&settings.config);
        let upstream = match has_moved && settings.front_proxy.is_some() {
            true => Upstream::start(settings.load_cluster(files)?),
            false => self.services.upstream.clone(),
        };
        if let Err(problem) = self.test_front_proxy(&settings, &upstream, has_moved).await {
            self.has_untested_certificate = true;
            let error = settings.document.error("upstream.frontProxy", problem);
            if has_moved {
                return Err(error.into());
            }
            // The other changes apply, because a certificate must not keep ACE from being switched off.
            settings.stale_parts.push(error);
            settings.front_proxy = self.settings.front_proxy.clone();
            settings.config.upstream.front_proxy = old.upstream.front_proxy.clone();
        }
        let new = &settings.config;
        let cluster = has_moved.then(|| settings.load_cluster(files)).transpose()?;
        if let Some(dir) = new.audit.as_ref().and_then(|audit| audit.path.parent()) {
            files.watch_dir(dir);
        }
        self.proxy.replace(self.services.snapshot(&settings, Some(&self.proxy.snapshot()))?);
        if let Some(cluster) = cluster {
            self.services.upstream.switch_to(cluster);
        }
        let previous = std::mem::replace(&mut self.settings, settings);
        self.announce(Some(&previous));
        Ok(())
    }

    /// Checks that the apiserver accepts a new front-proxy certificate, unless the running one has failed anyway.
    async fn test_front_proxy(
        &self,
        settings: &Settings,
        upstream: &Upstream,
        has_moved: bool,
    ) -> Result<(), String> {
        let Some(pair) = &settings.front_proxy else { return Ok(()) };
        let is_same = self.settings.front_proxy.as_ref().is_some_and(|running| running.cert == pair.cert);
        let is_broken =
            self.proxy.snapshot().front_proxy.as_ref().is_some_and(|front| front.problem().is_some());
        if is_broken || (is_same && !has_moved) {
            return Ok(());
        }
        match timeout(CERTIFICATE_TIMEOUT, FrontProxy::new(pair, None).check(upstream)).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(UpstreamError::FrontProxy(why))) => Err(format!("the certificate does not work: {why}")),
            Ok(Err(error)) => Err(format!("the certificate cannot be tested: {error}")),
            Err(_) => {
                Err(format!("the certificate cannot be tested: no answer within {CERTIFICATE_TIMEOUT:?}"))
            }
        }
    }

    /// Passes the new settings to the rest of the process, the log and the metrics.
    pub(super) fn announce(&self, previous: Option<&Settings>) {
        let Settings { config, admin_tls, issuers, warnings, .. } = &self.settings;
        self.admin.configure(AdminSettings {
            mode: config.admin.tls.mode,
            tls: admin_tls.clone(),
            proxy_protocol: config.proxy_protocol.clone(),
        });
        self.permissions.configure(config, issuers);
        self.is_enabled.send_replace(config.enabled);
        self.front_proxy.send_replace(self.proxy.snapshot().front_proxy.clone());
        if previous.is_none_or(|previous| !Arc::ptr_eq(&previous.issuers, issuers)) {
            issuers.start(&self.services.changes);
        }
        if previous.is_none_or(|previous| previous.config.enabled != config.enabled) {
            info!("ACE is switched {}", if config.enabled { "on" } else { "off" });
        }
        for warning in warnings {
            warn!("{warning}");
        }
        self.status.lock().certificates = self.settings.certificates();
    }
}
