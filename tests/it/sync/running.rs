//! `ace-proxy sync` as a process.

use std::process::Command;

use super::{downstream::Downstream, rancher::Rancher};
use crate::support::{Endpoint, Finished, Process, Report, Space, doctor, eventually_eq, free_port, run};

pub struct Sync {
    pub process: Process,
    pub admin: Endpoint,
}

impl Sync {
    pub fn command(rancher: &Rancher, space: &Space) -> Command {
        let mut command = space.ace_proxy();
        command
            .args(["sync", "--cluster-id", &rancher.id, "--management-kubeconfig"])
            .arg(&rancher.kubeconfig);
        command
    }

    /// Runs `doctor` on both clusters.
    pub fn doctor(rancher: &Rancher, space: &Space, flags: &[&str]) -> Report {
        let both =
            ["--management-kubeconfig", rancher.kubeconfig.to_str().unwrap(), "--cluster-id", &rancher.id];
        doctor(space.ace_proxy(), &[&both, flags].concat())
    }

    pub fn once(rancher: &Rancher, space: &Space, flags: &[&str]) -> Finished {
        run(Self::command(rancher, space).args(flags), "")
    }

    /// Starts `sync`, and waits until it has nothing left to do.
    #[track_caller]
    pub fn start(rancher: &Rancher, space: &Space) -> Self {
        let sync = Self::spawn(&mut Self::command(rancher, space), space);
        sync.await_rest();
        sync
    }

    pub fn spawn(command: &mut Command, space: &Space) -> Self {
        let port = free_port();
        command.arg(format!("--admin-listen=127.0.0.1:{port}")).env("RUST_LOG", "trace");
        Self { process: Process::spawn(command, space.cluster.folder()), admin: Endpoint::plain(port) }
    }

    pub fn readiness(&self) -> String {
        self.admin.get("/readyz", "").text
    }

    #[track_caller]
    pub fn await_problem(&self, text: &str) {
        let problem = || Some(self.readiness()).filter(|readiness| !readiness.contains(text));
        eventually_eq(&format!("/readyz says {text:?}"), problem, None);
    }

    #[track_caller]
    pub fn await_rest(&self) {
        eventually_eq("sync is ready", || self.readiness(), "ok\n");
        self.await_metric("lag_seconds", 0);
    }

    /// Passes a new token through, and so everything that Rancher did before it.
    #[track_caller]
    pub fn catch_up(&self, rancher: &Rancher, space: &Space) {
        space.await_token(&rancher.login().name);
        self.await_rest();
    }

    /// The value of one series. `series` is what follows `ace_proxy_sync_`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.admin.metric(&format!("ace_proxy_sync_{series}"))
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: u32) {
        eventually_eq(series, || self.metric(series), Some(f64::from(value)));
    }

    #[track_caller]
    pub fn await_skipped(&self, reason: &str, count: u32) {
        self.await_metric(&format!("tokens_skipped{{reason=\"{reason}\"}}"), count);
    }

    pub fn writes(&self, side: &str, verb: &str) -> f64 {
        self.metric(&format!("writes_total{{side=\"{side}\",verb=\"{verb}\"}}")).unwrap()
    }
}
