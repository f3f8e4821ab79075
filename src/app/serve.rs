//! `ace-proxy serve`, from start to stop.

use std::{
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{
    error::AppError,
    reload::{RELOAD_SOURCE, Reloader, Services},
    settings::{Inputs, Settings},
    signals::{Stop, StopSignals},
};
use crate::{
    authn::SlowHashes,
    config::ConfigError,
    proxy::Proxy,
    server::{Listener, Server, admin::Admin},
    telemetry::{Health, METRICS},
    upstream::Upstream,
    util::files::Files,
};

/// For the streams' ends to be sent, and again for the audit log to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn serve(inputs: Inputs, workers: NonZeroUsize) -> Result<(), AppError> {
    let mut signals = StopSignals::listen().map_err(AppError::Signals)?;
    let mut files = Files::default();
    let settings = Settings::load(&inputs, None, &mut files)?;
    let cluster = settings.load_cluster(&mut files).map_err(ConfigError::from)?;
    let config = settings.config.clone();
    let (version, open_files) = (env!("CARGO_PKG_VERSION"), raise_open_file_limit());
    info!(version, apiserver = cluster.server(), namespace = %config.namespace, workers, open_files, "starting");
    let admin_listener = Listener::bind("admin", config.admin.listen)?;

    let upstream = Upstream::start(cluster);
    let slow_hashes = Arc::new(SlowHashes::new(&config.limits));
    let services = Services { upstream: upstream.clone(), slow_hashes, changes: watch::Sender::new(()) };
    let snapshot = services.snapshot(&settings, None).map_err(ConfigError::from)?;
    let proxy = Proxy::start(snapshot, upstream.clone(), services.changes.clone());
    let server = Server::start(config.listen, workers, proxy.clone())?;
    let is_stopping = Arc::new(AtomicBool::new(false));
    let readiness = Readiness { proxy: proxy.clone(), upstream, is_stopping: is_stopping.clone() };
    let admin = Admin::spawn(admin_listener, METRICS.registry(), readiness);
    let reloader = Reloader { inputs, files, settings, services, proxy: proxy.clone(), admin };
    METRICS.loaded(RELOAD_SOURCE);
    reloader.announce(None);
    tokio::spawn(reloader.run());

    let stop = signals.next().await;
    is_stopping.store(true, Relaxed);
    tokio::select! {
        () = drain(&server, &proxy, stop) => {}
        _ = signals.next() => warn!("a second signal: stopping at once"),
    }
    let _ = timeout(FLUSH_TIMEOUT, proxy.end_streams()).await;
    if let Some(auditor) = &proxy.snapshot().auditor {
        let _ = timeout(FLUSH_TIMEOUT, auditor.log.flushed()).await;
    }
    info!("stopped");
    Ok(())
}

/// Tokens, revocations and reloads all go on working until the end.
async fn drain(server: &Server, proxy: &Proxy, stop: Stop) {
    let limits = proxy.snapshot().limits.clone();
    server.announce_shutdown();
    if stop == Stop::Terminate {
        info!(delay = ?limits.shutdown_delay, "stopping: unready, but accepting while load balancers notice");
        sleep(limits.shutdown_delay).await;
    }
    info!(timeout = ?limits.drain_timeout, "stopping: draining open requests and tunnels");
    if timeout(limits.drain_timeout, server.drain()).await.is_err() {
        warn!("limits.drainTimeout has passed: ending what is still open");
    }
}

/// Each watch takes two descriptors, and the usual soft limit is 1024.
fn raise_open_file_limit() -> Option<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current
}

struct Readiness {
    proxy: Arc<Proxy>,
    upstream: Upstream,
    is_stopping: Arc<AtomicBool>,
}

impl Health for Readiness {
    /// Switched off is ready: callers must reach the proxy to be told so.
    fn problems(&self) -> Vec<String> {
        let mut problems = Vec::from_iter(self.is_stopping.load(Relaxed).then(|| "shutting down".into()));
        if let Some(authenticator) = &self.proxy.snapshot().authenticator {
            problems.extend(self.upstream.problem());
            problems.extend(authenticator.tokens.cache.problems());
        }
        problems
    }

    fn update_gauges(&self) {
        match &self.proxy.snapshot().authenticator {
            Some(authenticator) => authenticator.tokens.cache.update_gauges(),
            None => {
                METRICS.cache_objects.clear();
                METRICS.cache_age.set(0.0);
            }
        }
    }
}
