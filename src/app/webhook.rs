//! Starting and stopping `ace-proxy webhook`.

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
    apiserver::upstream::{
        Upstream,
        credential::{Cluster, ClusterSource},
    },
    common::{
        config::{Authentication, Limits, Namespace},
        telemetry::{Health, Scrape},
    },
    dataplane::{
        authn::Authenticator,
        server::{
            ConnectionErrors, Listener,
            admin::Admin,
            webhook::{WEBHOOK_CAPACITY, Webhook},
        },
    },
    net::budget::Budget,
};

pub struct WebhookOptions {
    pub source: ClusterSource,
    pub namespace: Namespace,
    pub listen: SocketAddr,
    pub admin_listen: Option<SocketAddr>,
    pub allow_reserved: Vec<String>,
    pub require_locks: bool,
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
    let authenticator = Authenticator {
        tokens: services.tokens(&options.namespace, &limits, None),
        issuers: Arc::default(),
        sign_in: None,
        passthrough: None,
        locks: services.locks(&options.namespace, &limits, options.require_locks, None),
        settings: Authentication { allow_reserved: options.allow_reserved, ..Authentication::default() },
    };
    let budget = Budget::new("webhook", WEBHOOK_CAPACITY);
    let webhook = Arc::new(Webhook { authenticator, metrics: services.metrics, budget });
    if let Some(listener) = admin_listener {
        Admin::spawn(listener, WebhookHealth { upstream: services.upstream, webhook: webhook.clone() });
    }
    let stop = CancellationToken::new();
    let served = webhook.serve(listener, &stop);
    tokio::join!(served, async {
        signals.next().await;
        stop.cancel();
    });
    info!("stopped");
    Ok(())
}

struct WebhookHealth {
    upstream: Upstream,
    webhook: Arc<Webhook>,
}

impl Health for WebhookHealth {
    fn problems(&self) -> Vec<String> {
        authentication_problems(&self.upstream, &self.webhook.authenticator)
    }

    fn export(&self, scrape: &mut Scrape) {
        export_sources(scrape, &[self.upstream.status()], None);
        export_authentication(scrape, &self.webhook.metrics, Some(&self.webhook.authenticator));
        self.webhook.budget.export(scrape);
    }
}
