//! `ace-proxy webhook`, from start to stop.

use std::{net::SocketAddr, sync::Arc};

use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{
    error::AppError,
    services::Services,
    signals::StopSignals,
    status::{authentication_problems, export_authentication, export_sources},
};
use crate::{
    authn::{Authenticator, TokenCache},
    budget::Budget,
    config::{Authentication, Limits, Namespace},
    server::{
        ConnectionErrors, Listener,
        admin::Admin,
        webhook::{WEBHOOK_CAPACITY, Webhook},
    },
    telemetry::{Health, Scrape},
    upstream::credential::{Cluster, ClusterSource},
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
    let errors = ConnectionErrors::default();
    let listener = Listener::bind("webhook", options.listen, &errors)?;
    let admin_listener =
        options.admin_listen.map(|address| Listener::bind("admin", address, &errors)).transpose()?;

    let limits = Limits::default();
    let services = Services::new(cluster, &limits);
    let tokens = services.tokens(&options.namespace, &limits, None);
    let metrics = services.metrics.clone();
    let budget = Budget::new("webhook", WEBHOOK_CAPACITY);
    if let Some(listener) = admin_listener {
        Admin::spawn(
            listener,
            WebhookHealth { services, cache: tokens.cache.clone(), budget: budget.clone() },
        );
    }
    let authenticator = Authenticator {
        tokens,
        issuers: Arc::default(),
        settings: Authentication { allow_reserved: options.allow_reserved, ..Authentication::default() },
    };
    let stop = CancellationToken::new();
    let served = Arc::new(Webhook { authenticator, metrics, budget }).serve(listener, &stop);
    tokio::join!(served, async {
        signals.next().await;
        stop.cancel();
    });
    info!("stopped");
    Ok(())
}

struct WebhookHealth {
    services: Services,
    cache: Arc<TokenCache>,
    budget: Arc<Budget>,
}

impl Health for WebhookHealth {
    fn problems(&self) -> Vec<String> {
        authentication_problems(&self.services.upstream, &self.cache)
    }

    fn export(&self, scrape: &mut Scrape) {
        export_sources(scrape, &[self.services.upstream.status()], None);
        export_authentication(scrape, &self.services.metrics, Some(&self.cache));
        self.budget.export(scrape);
    }
}
