//! The metrics and readiness checks that several long-running commands share.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::time::Instant;

use super::settings::CertificateInUse;
use crate::{
    apiserver::upstream::{Upstream, UpstreamStatus},
    common::{
        identity::ImpersonationMode,
        telemetry::{Counters, Labels, Metrics, Reloads, Scrape},
    },
    dataplane::{
        authn::{Authenticator, LockCache, SignIn, TokenCache},
        proxy::Proxy,
    },
};

/// The maximum number of tokens whose expiry is exported.
const MAX_TOKEN_SERIES: usize = 100;

/// The state of the config file that the metrics report.
#[derive(Clone, Default)]
pub(super) struct ConfigStatus {
    pub reloads: Reloads,
    pub certificates: Vec<CertificateInUse>,
}

/// Exports the state of a command's files and credentials. With several upstreams, the worst state is
/// reported.
pub(super) fn export_sources(
    scrape: &mut Scrape,
    upstreams: &[UpstreamStatus],
    config: Option<ConfigStatus>,
) {
    let has_bad_credential = upstreams.iter().any(|upstream| upstream.has_bad_credential);
    let help = "1 while an apiserver refuses our own credential, or none can be had";
    scrape.gauge("upstream_credential_refused", help, has_bad_credential);

    let own = upstreams.iter().filter_map(|upstream| upstream.certificate_expiry).min();
    let configured = config.iter().flat_map(|config| &config.certificates);
    let ends = configured
        .map(|certificate| (certificate.label, certificate.expires))
        .chain(own.map(|end| ("upstream_client", end)));
    let ends = ends.map(|(certificate, end)| (certificate, end.as_second()));
    scrape.gauges(
        "certificate_expiry_timestamp_seconds",
        "When a certificate in use expires",
        "certificate",
        ends,
    );

    let attempts = Counters::new(["source", "result"]);
    let mut successful = BTreeMap::new();
    let sources = upstreams.iter().map(|upstream| ("upstream", upstream.reloads));
    for (source, reloads) in sources.chain(config.map(|config| ("config", config.reloads))) {
        attempts.add([source, "success"], reloads.succeeded);
        attempts.add([source, "failure"], reloads.failed);
        *successful.entry(source).or_insert(1) &= i64::from(!reloads.is_failing);
    }
    scrape.counters("reloads", "Attempts to apply changed files", &attempts);
    scrape.gauges("last_reload_successful", "0 while a change cannot apply", "source", successful);
}

/// Exports the metrics that `serve` and `webhook` have in common. `authenticator` is `None` while ACE is
/// switched off.
pub(super) fn export_authentication(
    scrape: &mut Scrape,
    metrics: &Metrics,
    authenticator: Option<&Authenticator>,
) {
    metrics.export(scrape);
    LockCache::export(authenticator.map(|authenticator| &authenticator.locks), scrape);
    if let Some(authenticator) = authenticator {
        authenticator.issuers.export(scrape);
    }
    if let Some(SignIn { directory, .. }) =
        authenticator.and_then(|authenticator| authenticator.sign_in.as_ref())
    {
        let is_available = directory.watches.trusted_for(Instant::now()).is_ok();
        let directory = directory.read();
        scrape.gauge("directory_people", "People in the directory", directory.len() as i64);
        let now = Timestamp::now();
        let is_in_date = directory.access.as_ref().is_some_and(|access| now < access.expires_at());
        let help = "1 while there is a directory that has not expired, and the proxy's copy of it is fresh";
        scrape.gauge("directory_available", help, is_available && is_in_date);
        if let Some(mark) = directory.access.as_ref().and_then(|access| access.synced_at) {
            let age = now.duration_since(mark).try_into().unwrap_or_default();
            scrape.seconds("directory_age_seconds", "Time since sync marked the directory as current", age);
        }
    }
    let cache = authenticator.map(|authenticator| &*authenticator.tokens.cache);
    scrape.gauge("enabled", "1 if ACE is switched on", cache.is_some());
    let sizes = cache.into_iter().flat_map(TokenCache::sizes).map(|(resource, size)| (resource, size as i64));
    scrape.gauges("cache_objects", "Objects in the token cache", "resource", sizes);
    let break_glass = cache.into_iter().flat_map(TokenCache::break_glass_tokens).take(MAX_TOKEN_SERIES);
    let ends = break_glass
        .filter_map(|token| Some((Labels::of("token", token.name.as_str()), token.expires_at?.as_second())));
    let help = "When a local token that was made for 14 days or more expires";
    scrape.labelled_gauges("local_token_expiry_timestamp_seconds", help, ends);
    let age = cache.and_then(|cache| cache.watches.age(Instant::now())).unwrap_or_default();
    scrape.seconds("cache_age_seconds", "Time since the cache was confirmed fresh", age);
}

/// Exports the mode in which the proxy tells the apiserver who a caller is. No mode is 1 until the apiserver has
/// answered the first check.
pub(super) fn export_identity_mode(scrape: &mut Scrape, proxy: &Proxy) {
    const FRONT_PROXY: &str = "front_proxy";
    let impersonation = [ImpersonationMode::Legacy, ImpersonationMode::Constrained];
    let current = match proxy.snapshot().front_proxy {
        Some(_) => Some(FRONT_PROXY),
        None => proxy.impersonation.support().map(|support| support.mode().label()),
    };
    let modes = impersonation.map(ImpersonationMode::label).into_iter().chain([FRONT_PROXY]);
    let help = "1 for the mode in which the proxy identifies callers to the apiserver";
    scrape.gauges("upstream_mode", help, "mode", modes.map(|mode| (mode, (current == Some(mode)).into())));
    let counts = impersonation
        .map(|mode| (Labels::of("mode", mode.label()), proxy.metrics.impersonated[mode as usize].get()));
    scrape.labelled_counters(
        "impersonated_requests",
        "Impersonated requests that the apiserver answered",
        counts,
    );
}

/// Returns the reasons why tokens cannot be checked.
pub(super) fn authentication_problems(upstream: &Upstream, authenticator: &Authenticator) -> Vec<String> {
    let caches =
        authenticator.tokens.cache.watches.problems().into_iter().chain(authenticator.locks.problems());
    // An unreadable directory affects only sign-in, and must not make the proxy unready for tokens too.
    let loading = authenticator.sign_in.iter().filter(|sign_in| sign_in.directory.watches.is_loading());
    let directory = loading.map(|_| "the directory is still loading".into());
    upstream.problem().into_iter().chain(caches).chain(directory).collect()
}
