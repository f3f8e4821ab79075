//! Starting and stopping `ace-proxy serve`.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    error::AppError,
    front_proxy_monitor::monitor_front_proxy,
    impersonation_monitor::monitor_impersonation,
    permissions::PermissionMonitor,
    reload::Reloader,
    services::Services,
    settings::{Inputs, Settings},
    signals::{StopSignal, StopSignals},
    status::{
        ConfigStatus, authentication_problems, export_authentication, export_identity_mode, export_sources,
    },
};
use crate::{
    apiserver::{
        client::{Client, Reviewer},
        upstream::{Forwarder, Upstream},
    },
    common::{
        config::ConfigError,
        telemetry::{Health, Scrape},
        util::{files::Files, os::raise_open_file_limit},
    },
    dataplane::{
        proxy::Proxy,
        server::{ConnectionErrors, Listener, Server, admin::Admin},
    },
    resources::sessions::Publisher,
};

/// How long to wait for the final frames of the ended streams to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to wait for this replica's `AceSession` objects to be deleted.
const WITHDRAWAL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for an audit log that is slow but has not stalled.
const AUDIT_FLUSH_TIMEOUT: Duration = Duration::from_secs(20);

pub async fn serve(inputs: Inputs, workers: NonZeroUsize) -> Result<(), AppError> {
    let mut signals = StopSignals::listen().map_err(AppError::Signals)?;
    let mut files = Files::default();
    let settings = Settings::load(&inputs, None, &mut files).await?;
    let cluster = settings.load_cluster(&mut files).map_err(ConfigError::from)?;
    let config = settings.config.clone();
    let version = env!("CARGO_PKG_VERSION");
    let open_files = raise_open_file_limit();
    info!(version, apiserver = cluster.server(), namespace = %config.namespace, workers, open_files, "starting");
    let errors = ConnectionErrors::default();
    let admin_listener = Listener::bind("admin", config.admin.listen, &errors)?;
    let services = Services::new(cluster, &config.limits);
    let upstream = services.upstream.clone();
    let snapshot = services.snapshot(&settings, None).map_err(ConfigError::from)?;
    let proxy = Proxy::start(
        snapshot,
        Forwarder::new(upstream.clone()),
        Reviewer::new(Client::new(&upstream)),
        services.changes.clone(),
        services.metrics.clone(),
    );
    let server = Server::start(config.listen, workers, proxy.clone(), errors)?;
    let is_stopping = Arc::new(AtomicBool::new(false));
    let status = Arc::new(Mutex::default());
    let permissions = PermissionMonitor::start(Client::new(&upstream), proxy.impersonation.clone());
    let (front_proxy, monitored) = watch::channel(proxy.snapshot().front_proxy.clone());
    tokio::spawn(monitor_impersonation(
        Client::new(&upstream),
        proxy.impersonation.clone(),
        monitored.clone(),
    ));
    tokio::spawn(monitor_front_proxy(upstream.clone(), monitored));
    let publisher = Publisher::new(&services.ace(&config.namespace), proxy.sessions.clone());
    let (is_enabled, switch) = watch::channel(false);
    let stop_publishing = CancellationToken::new();
    let publishing = tokio::spawn(publisher.run(switch, stop_publishing.clone()));
    let health = ServeHealth {
        proxy: proxy.clone(),
        permissions: permissions.clone(),
        upstream,
        config: status.clone(),
        is_stopping: is_stopping.clone(),
    };
    proxy.report_readiness_of(health.clone());
    let admin = Admin::spawn(admin_listener, health);
    let reloader = Reloader {
        inputs,
        files,
        settings,
        services,
        proxy: proxy.clone(),
        admin,
        status,
        permissions,
        front_proxy,
        is_enabled,
        has_untested_certificate: false,
    };
    reloader.announce(None);
    tokio::spawn(reloader.run());

    let stop = signals.next().await;
    is_stopping.store(true, Relaxed);
    tokio::select! {
        () = drain(&server, &proxy, stop) => {}
        _ = signals.next() => warn!("a second signal: stopping at once"),
    }
    let _ = timeout(FLUSH_TIMEOUT, proxy.end_streams()).await;
    stop_publishing.cancel();
    let flushed = async {
        if let Some(auditor) = &proxy.snapshot().auditor {
            auditor.log.flush().await;
        }
    };
    let _ = tokio::join!(timeout(WITHDRAWAL_TIMEOUT, publishing), timeout(AUDIT_FLUSH_TIMEOUT, flushed));
    info!("stopped");
    Ok(())
}

/// Waits for open requests to finish. Authentication, revocations and reloads keep working until the end.
async fn drain(server: &Server, proxy: &Proxy, stop: StopSignal) {
    let limits = proxy.snapshot().limits.clone();
    server.announce_shutdown();
    if stop == StopSignal::Terminate {
        info!(delay = ?limits.shutdown_delay, "stopping: unready, but accepting while load balancers notice");
        sleep(limits.shutdown_delay).await;
    }
    info!(timeout = ?limits.drain_timeout, "stopping: draining open requests and tunnels");
    if timeout(limits.drain_timeout, server.drain()).await.is_err() {
        warn!("limits.drainTimeout has passed: ending what is still open");
    }
}

#[derive(Clone)]
struct ServeHealth {
    proxy: Arc<Proxy>,
    config: Arc<Mutex<ConfigStatus>>,
    upstream: Upstream,
    permissions: Arc<PermissionMonitor>,
    is_stopping: Arc<AtomicBool>,
}

impl Health for ServeHealth {
    /// A proxy that is switched off is still ready, because callers must reach the proxy to be told that it
    /// is off.
    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(self.is_stopping.load(Relaxed).then(|| "shutting down".into()));
        let snapshot = self.proxy.snapshot();
        if let Some(authenticator) = &snapshot.authenticator {
            problems.extend(
                snapshot
                    .front_proxy
                    .as_ref()
                    .and_then(|front| front.problem())
                    .map(|problem| problem.to_string()),
            );
            problems.extend(authentication_problems(&self.upstream, authenticator));
        }
        problems
    }

    fn export(&self, scrape: &mut Scrape) {
        let snapshot = self.proxy.snapshot();
        let mut upstream = self.upstream.status();
        upstream.has_bad_credential |=
            snapshot.front_proxy.as_ref().is_some_and(|front| front.problem().is_some());
        export_sources(scrape, &[upstream], Some(self.config.lock().clone()));
        self.permissions.export(scrape);
        export_identity_mode(scrape, &self.proxy);
        self.proxy.budget.export(scrape);
        let is_stalled = snapshot.auditor.as_ref().is_some_and(|auditor| auditor.log.is_stalled());
        scrape.gauge(
            "audit_stalled",
            "1 while the audit log takes nothing, and requests do not wait for it",
            is_stalled,
        );
        if let Some(recorder) = &snapshot.recorder {
            recorder.export(scrape);
        }
        export_authentication(scrape, &self.proxy.metrics, snapshot.authenticator.as_ref());
    }
}
