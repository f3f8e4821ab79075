//! Applying changed files to the running proxy. The ACE switch is here.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use tracing::{error, info, warn};

use super::settings::{Inputs, Settings};
use crate::{
    audit::{AuditLog, Auditor},
    authn::{Authenticator, RancherTokens, SlowHashes, TokenCache},
    config::ConfigError,
    proxy::{Proxy, RateLimit, Snapshot},
    server::admin::{Admin, AdminTlsState},
    telemetry::METRICS,
    upstream::{Upstream, credential::ClusterSource},
    util::{
        files::{Files, POLL_INTERVAL},
        yaml::YamlError,
    },
};

pub(super) const RELOAD_SOURCE: &str = "config";
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// What outlives every reload.
pub(super) struct Services {
    pub upstream: Upstream,
    pub slow_hashes: Arc<SlowHashes>,
    pub changes: watch::Sender<()>,
}

impl Services {
    /// Carries the cache, the rate limit's buckets and the audit file over from `previous`, where they still fit.
    pub(super) fn snapshot(
        &self,
        settings: &Settings,
        previous: Option<&Snapshot>,
    ) -> Result<Snapshot, YamlError> {
        let (config, limits) = (&settings.config, &settings.config.limits);
        let auditor = config.audit.as_ref().map(|audit| {
            let open =
                previous.and_then(|previous| previous.auditor.as_ref()).map(|auditor| auditor.log.clone());
            let log = open
                .filter(|log| log.path == audit.path)
                .map_or_else(|| AuditLog::open(audit).map(Arc::new), Ok);
            let problem = |error| format!("cannot open {}: {error}", audit.path.display());
            let log = log.map_err(|error| settings.document.error("audit.path", problem(error)))?;
            Ok(Auditor { log, level: audit.level, max_body_bytes: audit.max_body_bytes })
        });
        // Nothing below can fail, so nothing is started for settings that are then refused.
        let auditor = auditor.transpose()?;
        let rate_limit = RateLimit::new(limits).map(|wanted| {
            let current = previous.and_then(|previous| previous.rate_limit.clone());
            current.filter(|current| current.is_same_as(&wanted)).unwrap_or_else(|| Arc::new(wanted))
        });
        let authenticator = config.enabled.then(|| self.authenticator(settings, previous));
        Ok(Snapshot { authenticator, tls: settings.tls.clone(), limits: limits.clone(), rate_limit, auditor })
    }

    fn authenticator(&self, settings: &Settings, previous: Option<&Snapshot>) -> Authenticator {
        let (config, max_cache_age) = (&settings.config, settings.config.limits.max_cache_age);
        let running = previous.and_then(|previous| previous.authenticator.as_ref());
        let cache = running.map(|running| running.tokens.cache.clone()).unwrap_or_else(|| {
            Arc::new(TokenCache::start(
                &self.upstream,
                &config.namespace,
                max_cache_age,
                self.changes.clone(),
            ))
        });
        cache.set_max_age(max_cache_age);
        self.slow_hashes.set_limits(&config.limits);
        Authenticator {
            tokens: RancherTokens { cache, slow_hashes: self.slow_hashes.clone(), max_cache_age },
            issuers: settings.issuers.clone(),
            settings: config.authentication.clone(),
        }
    }
}

pub(super) struct Reloader {
    pub inputs: Inputs,
    pub files: Files,
    pub settings: Settings,
    pub services: Services,
    pub proxy: Arc<Proxy>,
    pub admin: Arc<Admin>,
}

impl Reloader {
    pub(super) async fn run(mut self) {
        let mut tidy = tokio::time::interval(TIDY_INTERVAL);
        loop {
            tokio::select! {
                () = tokio::time::sleep(POLL_INTERVAL) => if self.files.poll_changed() {
                    self.reload();
                },
                _ = tidy.tick() => self.proxy.snapshot().rate_limit.iter().for_each(|limit| limit.forget_idle()),
            }
        }
    }

    fn reload(&mut self) {
        let mut files = Files::default();
        let loaded = Settings::load(&self.inputs, Some(&self.settings), &mut files);
        let refused = loaded.and_then(|settings| self.apply(settings, &mut files)).err();
        if refused.is_some() {
            // Certificates must go on rotating while somebody mends the config file.
            let (config, document) = (self.settings.config.clone(), self.settings.document.clone());
            if let Ok(settings) = Settings::build(config, document, Some(&self.settings), &mut files) {
                let _ = self.apply(settings, &mut files);
            }
        }
        self.files = files;
        let stale_parts = self.settings.stale_parts.iter().map(ToString::to_string);
        let errors: Vec<_> = refused.iter().map(ToString::to_string).chain(stale_parts).collect();
        METRICS.reloaded(RELOAD_SOURCE, errors.is_empty());
        if errors.is_empty() {
            info!("applied the changed settings");
        }
        for error in errors {
            error!(%error, "a change cannot apply; keeping the last good state");
        }
    }

    fn apply(&mut self, settings: Settings, files: &mut Files) -> Result<(), ConfigError> {
        let (old, new) = (&self.settings.config, &settings.config);
        let fixed = [
            ("namespace", old.namespace != new.namespace),
            ("listen", old.listen != new.listen),
            ("admin.listen", old.admin.listen != new.admin.listen),
        ];
        if let Some((key, _)) = fixed.iter().find(|(_, changed)| *changed) {
            return Err(settings.document.error(key, "changing this needs a restart").into());
        }
        let has_moved = ClusterSource::from_config(old) != ClusterSource::from_config(new);
        let cluster = has_moved.then(|| settings.load_cluster(files)).transpose()?;
        new.audit
            .iter()
            .filter_map(|audit| audit.path.parent())
            .for_each(|folder| files.follow_folder(folder));
        self.proxy.replace(self.services.snapshot(&settings, Some(&self.proxy.snapshot()))?);
        if let Some(cluster) = cluster {
            self.services.upstream.switch_to(cluster);
        }
        let previous = std::mem::replace(&mut self.settings, settings);
        self.announce(Some(&previous));
        Ok(())
    }

    /// Tells the rest of the process, the log and the metrics about the settings now in force.
    pub(super) fn announce(&self, previous: Option<&Settings>) {
        let Settings { config, tls, admin_tls, issuers, warnings, .. } = &self.settings;
        self.admin.set_tls(AdminTlsState { mode: config.admin.tls.mode, tls: admin_tls.clone() });
        if previous.is_none_or(|previous| !Arc::ptr_eq(&previous.issuers, issuers)) {
            issuers.start();
        }
        if previous.is_none_or(|previous| previous.config.enabled != config.enabled) {
            info!("ACE is switched {}", if config.enabled { "on" } else { "off" });
        }
        warnings.iter().for_each(|warning| warn!("{warning}"));
        METRICS.enabled.set(config.enabled.into());
        let admin = admin_tls.as_ref();
        METRICS.certificate_expires("serving", Some(tls.expires));
        METRICS.certificate_expires("client_ca", tls.client_ca_expires);
        METRICS.certificate_expires("admin", admin.map(|tls| tls.expires));
        METRICS.certificate_expires("admin_client_ca", admin.and_then(|tls| tls.client_ca_expires));
    }
}
