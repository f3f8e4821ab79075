//! `ace-proxy sync`, from start to stop.

use std::{net::SocketAddr, sync::Arc};

use tracing::info;

use super::{error::AppError, signals::StopSignals, status::export_sources};
use crate::{
    config::Namespace,
    k8s::Client,
    rancher::{ClusterId, ace::AceApi},
    server::{ConnectionErrors, Listener, admin::Admin},
    sync::{Clusters, Controller, Pass},
    telemetry::{Health, Scrape},
    upstream::{Upstream, credential::Cluster},
};

pub struct SyncOptions {
    pub management: Cluster,
    pub downstream: Cluster,
    pub namespace: Namespace,
    pub cluster_id: ClusterId,
    pub always: bool,
    pub allow_reserved: Vec<String>,
}

/// Gets both credentials, for one pass.
pub async fn sync_once(options: SyncOptions, dry_run: bool) -> Pass {
    let SyncOptions { management, downstream, namespace, cluster_id, always, allow_reserved } = options;
    let (management, client) = tokio::join!(Client::connect(management), Client::connect(downstream));
    let clusters = Clusters::new(management, AceApi { client, namespace }, cluster_id);
    Pass { clusters, always, dry_run, allow_reserved }
}

/// Mirrors until a signal says to stop.
pub async fn sync(options: SyncOptions, admin_listen: Option<SocketAddr>) -> Result<(), AppError> {
    let SyncOptions { management, downstream, namespace, cluster_id, always, allow_reserved } = options;
    let mut signals = StopSignals::listen().map_err(AppError::Signals)?;
    info!(management = management.server(), downstream = downstream.server(), %namespace, "starting");
    let management = Upstream::start(management);
    let downstream = Upstream::start(downstream);
    let ace = AceApi { client: Client::new(&downstream), namespace };
    let clusters = Clusters::new(Client::new(&management), ace, cluster_id);
    let controller = Arc::new(Controller::new(clusters, always, allow_reserved));
    if let Some(address) = admin_listen {
        let listener = Listener::bind("admin", address, &ConnectionErrors::default())?;
        Admin::spawn(listener, SyncHealth { controller: controller.clone(), management, downstream });
    }
    tokio::select! {
        () = controller.run() => {}
        _ = signals.next() => info!("stopping; what is mirrored stays"),
    }
    Ok(())
}

struct SyncHealth {
    controller: Arc<Controller>,
    management: Upstream,
    downstream: Upstream,
}

impl Health for SyncHealth {
    fn problems(&self) -> Vec<String> {
        self.controller.problems()
    }

    fn export(&self, scrape: &mut Scrape) {
        export_sources(scrape, &[self.management.status(), self.downstream.status()], None);
        self.controller.export(scrape);
    }
}
