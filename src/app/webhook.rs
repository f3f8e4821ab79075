//! `ace-proxy webhook`, from start to stop.

use std::{net::SocketAddr, sync::Arc};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{error::AppError, signals::StopSignals};
use crate::{
    authn::{Authenticator, RancherTokens, SlowHashes, TokenCache},
    config::{Authentication, Limits, Namespace},
    server::{self, Listener, admin::Admin},
    telemetry::{Health, METRICS},
    upstream::{
        Upstream,
        credential::{Cluster, ClusterSource},
    },
};

pub struct WebhookOptions {
    pub source: ClusterSource,
    pub namespace: Namespace,
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    pub allow_reserved: Vec<String>,
}

pub async fn webhook(options: WebhookOptions) -> Result<(), AppError> {
    let mut signals = StopSignals::listen().map_err(AppError::Signals)?;
    let cluster = Cluster::load(&options.source)?;
    info!(version = env!("CARGO_PKG_VERSION"), apiserver = cluster.server(), namespace = %options.namespace, "starting");
    let listener = Listener::bind("webhook", options.listen)?;
    let admin_listener = options.admin_listen.map(|address| Listener::bind("admin", address)).transpose()?;

    let (upstream, limits) = (Upstream::start(cluster), Limits::default());
    let cache = Arc::new(TokenCache::start(
        &upstream,
        &options.namespace,
        limits.max_cache_age,
        watch::Sender::new(()),
    ));
    METRICS.enabled.set(1);
    if let Some(listener) = admin_listener {
        Admin::spawn(listener, METRICS.registry(), Readiness { upstream, cache: cache.clone() });
    }
    let authenticator = Authenticator {
        tokens: RancherTokens {
            cache,
            slow_hashes: Arc::new(SlowHashes::new(&limits)),
            max_cache_age: limits.max_cache_age,
        },
        issuers: Arc::default(),
        settings: Authentication { allow_reserved: options.allow_reserved, ..Authentication::default() },
    };
    let stop = CancellationToken::new();
    let served = server::webhook::serve(listener, Arc::new(authenticator), stop.clone());
    tokio::join!(served, async {
        signals.next().await;
        stop.cancel();
    });
    info!("stopped");
    Ok(())
}

struct Readiness {
    upstream: Upstream,
    cache: Arc<TokenCache>,
}

impl Health for Readiness {
    fn problems(&self) -> Vec<String> {
        self.upstream.problem().into_iter().chain(self.cache.problems()).collect()
    }

    fn update_gauges(&self) {
        self.cache.update_gauges();
    }
}
