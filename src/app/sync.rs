//! Starting and stopping `ace-proxy sync`.

use std::{net::SocketAddr, sync::Arc};

use tracing::info;

use super::{error::AppError, signals::StopSignals, status::export_sources};
use crate::{
    apiserver::{
        client::Client,
        upstream::{Upstream, credential::Cluster},
    },
    common::{
        config::Namespace,
        telemetry::{Health, Scrape},
        util::os::raise_open_file_limit,
    },
    dataplane::server::{ConnectionErrors, Listener, admin::Admin},
    resources::rancher::{ClusterId, ace::AceApi},
    sync::{Clusters, Controller, FleetController, FleetOptions, Installation, MirrorOptions, Pass},
};

pub struct SyncOptions {
    pub management: Cluster,
    pub downstream: Cluster,
    pub namespace: Namespace,
    pub cluster_id: ClusterId,
    pub mirror: MirrorOptions,
}

/// Obtains both credentials and prepares a single pass.
pub async fn sync_once(options: SyncOptions, dry_run: bool) -> Pass {
    let SyncOptions { management, downstream, namespace, cluster_id, mirror } = options;
    let (management, client) = tokio::join!(Client::connect(management), Client::connect(downstream));
    Pass::new(Clusters::new(management, AceApi { client, namespace }, cluster_id), mirror, dry_run)
}

/// Mirrors one cluster until a stop signal arrives.
pub async fn sync(options: SyncOptions, admin_listen: Option<SocketAddr>) -> Result<(), AppError> {
    let SyncOptions { management, downstream, namespace, cluster_id, mirror } = options;
    info!(management = management.server(), downstream = downstream.server(), %namespace, "starting");
    let management = Upstream::start(management);
    let downstream = Upstream::start(downstream);
    let ace = AceApi { client: Client::new(&downstream), namespace };
    let controller =
        Arc::new(Controller::new(Clusters::new(Client::new(&management), ace, cluster_id), mirror));
    let health = SyncHealth { controller: controller.clone(), upstreams: vec![management, downstream] };
    let mirroring = async {
        controller.run().await;
        Ok(())
    };
    until_stopped(health, admin_listen, mirroring).await
}

/// Mirrors every cluster until a stop signal arrives.
pub async fn sync_fleet(
    management: Cluster,
    options: FleetOptions,
    admin_listen: Option<SocketAddr>,
) -> Result<(), AppError> {
    let open_files = raise_open_file_limit();
    info!(
        management = management.server(),
        installation = %options.mirror.installation,
        selector = options.selector,
        namespace = %options.namespace,
        open_files,
        "starting"
    );
    let management = Upstream::start(management);
    let controller = Arc::new(FleetController::new(Installation::new(Client::new(&management), options)?));
    let health = SyncHealth { controller: controller.clone(), upstreams: vec![management] };
    until_stopped(health, admin_listen, async { Err(controller.run().await.into()) }).await?;
    controller.remove_probe_tokens().await;
    Ok(())
}

async fn until_stopped(
    health: SyncHealth,
    admin_listen: Option<SocketAddr>,
    mirroring: impl Future<Output = Result<(), AppError>>,
) -> Result<(), AppError> {
    let mut signals = StopSignals::listen().map_err(AppError::Signals)?;
    if let Some(address) = admin_listen {
        Admin::spawn(Listener::bind("admin", address, &ConnectionErrors::default())?, health);
    }
    tokio::select! {
        ended = Box::pin(mirroring) => return ended,
        _ = signals.next() => info!("stopping; what is mirrored stays"),
    }
    Ok(())
}

struct SyncHealth {
    controller: Arc<dyn Health>,
    upstreams: Vec<Upstream>,
}

impl Health for SyncHealth {
    fn problems(&self) -> Vec<String> {
        self.controller.problems()
    }

    fn export(&self, scrape: &mut Scrape) {
        export_sources(scrape, &self.upstreams.iter().map(Upstream::status).collect::<Vec<_>>(), None);
        self.controller.export(scrape);
    }
}
