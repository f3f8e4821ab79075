//! Periodically checking that the proxy still has the permissions that it needs.
//!
//! A standby proxy has no traffic, so a lost permission would otherwise go unnoticed until an outage.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};
use tracing::{debug, error, info};

use super::rights::{Right, missing_rights, rights};
use crate::{authn::jwt::Issuers, config::Config, k8s::Client, telemetry::Scrape};

const INTERVAL: Duration = Duration::from_secs(30);
/// The interval while a permission is missing or a check gets no answer.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct RightsMonitor {
    needed: watch::Sender<Vec<Right>>,
    /// The permissions that were missing at the last successful check.
    missing: Mutex<Vec<Right>>,
}

impl RightsMonitor {
    pub fn start(client: Client) -> Arc<Self> {
        let monitor = Arc::new(Self { needed: watch::Sender::default(), missing: Mutex::default() });
        tokio::spawn(monitor.clone().run(client));
        monitor
    }

    /// Sets the permissions to check to those that `config` and `issuers` need.
    pub fn configure(&self, config: &Config, issuers: &Issuers) {
        self.needed.send_replace(
            rights(config, issuers).into_iter().filter(|right| right.loss.is_fatal(config)).collect(),
        );
    }

    pub fn export(&self, scrape: &mut Scrape) {
        let help = "Rights that the proxy needs to serve callers, and that its credential lacks";
        scrape.gauge("upstream_rights_missing", help, self.missing.lock().len() as i64);
    }

    async fn run(self: Arc<Self>, client: Client) {
        let mut needed = self.needed.subscribe();
        loop {
            let rights = needed.borrow_and_update().clone();
            let checked = missing_rights(&client, rights).await;
            let pause = if checked.as_ref().is_ok_and(Vec::is_empty) { INTERVAL } else { SHORT_INTERVAL };
            match checked {
                Ok(missing) => self.record(missing),
                Err(error) => debug!(%error, "cannot ask what the proxy's credential may do"),
            }
            let _ = timeout(pause, needed.changed()).await;
        }
    }

    fn record(&self, missing: Vec<Right>) {
        let mut recorded = self.missing.lock();
        if *recorded == missing {
            return;
        }
        if missing.is_empty() {
            info!("the proxy's credential has the rights that it needs again");
        } else {
            let rights: Vec<_> = missing.iter().map(|right| right.description.as_str()).collect();
            error!(
                rights = rights.join(", "),
                "the proxy's credential lacks rights that it needs; grant them in RBAC"
            );
        }
        *recorded = missing;
    }
}
