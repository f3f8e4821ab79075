//! Building the snapshot that serves requests from the settings. The ACE switch takes effect here.

use std::sync::Arc;

use tokio::sync::watch;

use super::settings::Settings;
use crate::{
    apiserver::{
        client::Client,
        upstream::{Forwarder, FrontProxy, Upstream, credential::Cluster},
    },
    common::{
        config::{Limits, Namespace},
        identity::GroupSelector,
        telemetry::Metrics,
        util::yaml::YamlError,
    },
    dataplane::{
        audit::Auditor,
        authn::{
            Authenticator, DirectoryCache, LockCache, Passthrough, RancherTokens, SignIn, SlowHashes,
            TokenCache,
        },
        proxy::{RateLimit, Snapshot},
        recording::Recorder,
    },
    resources::rancher::ace::AceApi,
};

/// The services that keep running across reloads.
pub(super) struct Services {
    /// The address of the apiserver that the process started with.
    apiserver: String,
    pub upstream: Upstream,
    pub slow_hashes: Arc<SlowHashes>,
    pub changes: watch::Sender<()>,
    pub metrics: Arc<Metrics>,
}

impl Services {
    pub(super) fn new(cluster: Cluster, limits: &Limits) -> Self {
        Self {
            apiserver: cluster.server(),
            upstream: Upstream::start(cluster),
            slow_hashes: Arc::new(SlowHashes::new(limits)),
            changes: watch::Sender::new(()),
            metrics: Arc::default(),
        }
    }

    /// Returns the authenticator for Rancher's tokens, reusing the `running` cache if there is one.
    pub(super) fn tokens(
        &self,
        namespace: &Namespace,
        limits: &Limits,
        running: Option<Arc<TokenCache>>,
    ) -> RancherTokens {
        let cache = running.unwrap_or_else(|| {
            let ace = self.ace(namespace);
            Arc::new(TokenCache::start(&ace, limits.max_cache_age, self.changes.clone(), &self.metrics))
        });
        cache.watches.set_max_age(limits.max_cache_age);
        self.slow_hashes.set_limits(limits);
        RancherTokens { cache, slow_hashes: self.slow_hashes.clone() }
    }

    /// Returns the lock cache, reusing the `running` watch if there is one.
    pub(super) fn locks(
        &self,
        namespace: &Namespace,
        limits: &Limits,
        is_required: bool,
        running: Option<LockCache>,
    ) -> LockCache {
        let max_age = limits.max_cache_age;
        let mut cache =
            running.unwrap_or_else(|| LockCache::start(&self.ace(namespace), max_age, self.changes.clone()));
        cache.watches.set_max_age(max_age);
        cache.is_required = is_required;
        cache
    }

    pub(super) fn ace(&self, namespace: &Namespace) -> AceApi {
        AceApi { client: Client::new(&self.upstream), namespace: namespace.clone() }
    }

    /// Builds a snapshot. The caches, the rate limit's buckets and the audit file are reused from `previous`
    /// where their settings are unchanged.
    pub(super) fn snapshot(
        &self,
        settings: &Settings,
        previous: Option<&Snapshot>,
    ) -> Result<Snapshot, YamlError> {
        let config = &settings.config;
        let limits = &config.limits;
        let auditor = config.audit.as_ref().map(|audit| {
            let running = previous.and_then(|previous| previous.auditor.as_ref());
            Auditor::new(audit, &self.apiserver, running, &self.metrics.audit_dropped)
        });
        // Nothing below can fail, so nothing is started for settings that are then refused.
        let auditor = auditor.transpose().map_err(|error| settings.document.error("audit.path", error))?;
        let rate_limit = RateLimit::new(limits).map(|wanted| {
            let current = previous.and_then(|previous| previous.rate_limit.clone());
            current.filter(|current| current.is_same_as(&wanted)).unwrap_or_else(|| Arc::new(wanted))
        });
        let authenticator = config.enabled.then(|| self.authenticator(settings, previous));
        let recorder = config.recording.as_ref().map(|recording| {
            Recorder::new(recording, previous.and_then(|previous| previous.recorder.as_ref()), &self.metrics)
        });
        let running = previous.and_then(|previous| previous.front_proxy.as_ref());
        Ok(Snapshot {
            front_proxy: settings.front_proxy.as_ref().map(|pair| FrontProxy::new(pair, running)),
            only_groups: config.upstream.only_groups.clone().map(GroupSelector::new),
            refusal_note: config.refusals.note.clone(),
            authenticator,
            tls: settings.tls.clone(),
            proxy_protocol: config.proxy_protocol.clone(),
            limits: limits.clone(),
            rate_limit,
            auditor,
            recorder,
        })
    }

    fn authenticator(&self, settings: &Settings, previous: Option<&Snapshot>) -> Authenticator {
        let config = &settings.config;
        let running = previous.and_then(|previous| previous.authenticator.as_ref());
        Authenticator {
            tokens: self.tokens(
                &config.namespace,
                &config.limits,
                running.map(|running| running.tokens.cache.clone()),
            ),
            issuers: settings.issuers.clone(),
            sign_in: self.sign_in(settings, running.and_then(|running| running.sign_in.as_ref())),
            passthrough: config.authentication.passthrough.then(|| {
                let start = || Arc::new(Passthrough::new(Forwarder::new(self.upstream.clone())));
                running.and_then(|running| running.passthrough.clone()).unwrap_or_else(start)
            }),
            locks: self.locks(
                &config.namespace,
                &config.limits,
                config.locks.is_required(),
                running.map(|running| running.locks.clone()),
            ),
            settings: config.authentication.clone(),
        }
    }

    /// Returns the sign-in settings if there is a Rancher issuer, reusing the `running` directory if there is
    /// one.
    fn sign_in(&self, settings: &Settings, running: Option<&SignIn>) -> Option<SignIn> {
        let config = &settings.config;
        let listed = Some(&config.authentication.rancher_issuers).filter(|listed| !listed.is_empty())?;
        let max_age = config.limits.max_cache_age;
        let start =
            || Arc::new(DirectoryCache::start(&self.ace(&config.namespace), max_age, self.changes.clone()));
        let directory = running.map_or_else(start, |running| running.directory.clone());
        directory.watches.set_max_age(max_age);
        Some(SignIn::new(listed, &settings.issuers, directory))
    }
}
