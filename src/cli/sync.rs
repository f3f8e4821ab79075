//! `ace-proxy sync`, and printing the result of one pass.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::Context;

use super::{
    flags::{ClusterArgs, FleetArgs, ReservedArgs, parse_up_to_an_hour},
    terminal::print,
};
use crate::{
    apiserver::{
        client::Client,
        upstream::credential::{Cluster, ClusterSource},
    },
    app,
    app::SyncOptions,
    common::config::parse_address,
    resources::rancher::ClusterId,
    sync::{Event, Installation, InstallationName, MirrorOptions, UNPROVEN, pass_over_fleet},
};

/// Mirror tokens and the user directory from Rancher into every cluster or into one
///
/// Run this command in the management cluster, because its credential there can read every cluster's tokens.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The kubeconfig of Rancher's management cluster
    #[arg(long, env = "ACE_PROXY_MANAGEMENT_KUBECONFIG", value_name = "FILE")]
    #[arg(required_unless_present = "in_cluster")]
    management_kubeconfig: Option<PathBuf>,
    /// Run in a pod of the management cluster, as its service account
    #[arg(long, conflicts_with_all = ["management_kubeconfig", "management_context"])]
    in_cluster: bool,
    /// The context of --management-kubeconfig to use
    #[arg(long, env = "ACE_PROXY_MANAGEMENT_CONTEXT", value_name = "CONTEXT")]
    management_context: Option<String>,
    /// The downstream cluster's id in Rancher, such as c-m-abc123
    #[arg(long, env = "ACE_PROXY_CLUSTER_ID", value_name = "ID", required_unless_present = "all")]
    cluster_id: Option<ClusterId>,
    /// Mirror even if the cluster's ACE switch is off; Rancher has no such switch for EKS, AKS and GKE
    /// clusters that it manages
    #[arg(long)]
    always: bool,
    /// Do not mirror the user directory for sign-in, and remove an existing one
    #[arg(long)]
    no_directory: bool,
    /// Bring the mirror up to date, print what was written, and exit
    #[arg(long, conflicts_with = "probe")]
    once: bool,
    /// Print what --once would write, and write nothing
    #[arg(long, conflicts_with = "probe")]
    dry_run: bool,
    /// The address at which to serve /healthz, /readyz and /metrics
    #[arg(long, env = "ACE_PROXY_ADMIN_LISTEN", value_name = "ADDRESS", value_parser = parse_address)]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    reserved: ReservedArgs,
    #[command(flatten)]
    fleet: FleetArgs,
    /// How often --probe logs in to each cluster [default: 1m]
    #[arg(long, value_name = "DURATION", requires = "probe", value_parser = parse_up_to_an_hour)]
    probe_interval: Option<Duration>,
    /// The name under which this installation registers in the clusters that it serves [default: "single", "all", or a hash of the selector]
    #[arg(long, env = "ACE_PROXY_INSTALLATION", value_name = "NAME")]
    installation: Option<InstallationName>,
    #[command(flatten)]
    downstream: ClusterArgs,
}

const EXAMPLES: &str = "\
Examples:
  ace-proxy sync --management-kubeconfig rancher.yaml --all --selector env=prod
  ace-proxy sync --management-kubeconfig rancher.yaml --kubeconfig prod.yaml --cluster-id c-m-abc123 --dry-run
  ace-proxy sync --management-kubeconfig rancher.yaml --kubeconfig aks.yaml --cluster-id c-x7k2p --always";

const PROBE_INTERVAL: Duration = Duration::from_mins(1);

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let management = ClusterSource::kubeconfig(self.management_kubeconfig, self.management_context);
        let management = Cluster::load(&management).context("cannot use --management-kubeconfig")?;
        let default_name = match self.cluster_id {
            Some(_) => InstallationName::of_single_cluster(),
            None => InstallationName::of_fleet(self.fleet.selector()),
        };
        let mirror = MirrorOptions {
            installation: self.installation.unwrap_or(default_name),
            always: self.always,
            omits_directory: self.no_directory,
            allow_reserved: self.reserved.allow_reserved,
        };
        let is_one_pass = self.once || self.dry_run;
        let mut summary = PassSummary::new(self.dry_run);
        if let Some(cluster_id) = self.cluster_id {
            let downstream =
                Cluster::load(&self.downstream.source()).context("cannot use the downstream kubeconfig")?;
            let options = SyncOptions {
                management,
                downstream,
                namespace: self.downstream.namespace,
                cluster_id,
                mirror,
            };
            if is_one_pass {
                app::sync_once(options, self.dry_run)
                    .await
                    .run(&mut |event| summary.record(None, event))
                    .await?;
            } else {
                app::sync(options, self.admin_listen).await?;
            }
        } else {
            let probe_interval = self.fleet.probe.then(|| self.probe_interval.unwrap_or(PROBE_INTERVAL));
            let options = self.fleet.into_options(self.downstream.namespace, mirror, probe_interval);
            if is_one_pass {
                let installation = Installation::new(Client::connect(management).await, options)?;
                pass_over_fleet(&installation, self.dry_run, |cluster, event| summary.record(cluster, event))
                    .await?;
            } else {
                app::sync_fleet(management, options, self.admin_listen).await?;
            }
        }
        if is_one_pass {
            summary.finish()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Default)]
pub struct PassSummary {
    dry_run: bool,
    active: usize,
    inactive: usize,
    skipped: usize,
    writes: usize,
    failed: usize,
    print_error: Option<anyhow::Error>,
}

impl PassSummary {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    /// Counts an event and prints its line. The line starts with the cluster's id if there are several
    /// clusters.
    pub fn record(&mut self, cluster: Option<&ClusterId>, event: Event) {
        match event {
            Event::AceIsOff | Event::Remark(_) | Event::Unproven(_) => {}
            Event::Crd(_) | Event::Step(_) => self.writes += 1,
            Event::Active => self.active += 1,
            Event::Inactive => self.inactive += 1,
            Event::Skipped(..) => self.skipped += 1,
            Event::Failed(..) | Event::PassFailed(_) => self.failed += 1,
        }
        if let Some(line) = self.line(event)
            && self.print_error.is_none()
        {
            let prefix = cluster.map(|id| format!("{id}: ")).unwrap_or_default();
            self.print_error = print(&format!("{prefix}{line}\n")).err();
        }
    }

    fn line(&self, event: Event) -> Option<String> {
        let would = if self.dry_run { "would " } else { "" };
        Some(match event {
            Event::AceIsOff => "ACE is off in Rancher, so nothing is mirrored (--always ignores that)".into(),
            Event::Remark(remark) => remark,
            Event::Unproven(count) => {
                format!("leave {count} of Rancher's copies that it can no longer revoke: {UNPROVEN}")
            }
            Event::Crd(kind) => format!("{would}install the CRD for {kind}"),
            Event::Step(step) => format!("{would}{step}"),
            Event::Active | Event::Inactive => return None,
            Event::Skipped(key, reason) => format!("skip {key}: {reason}"),
            Event::Failed(key, error) => format!("failed on {key}: {error}"),
            Event::PassFailed(error) => format!("failed: {error}"),
        })
    }

    /// Prints the totals. A skipped token does not count as a failure, because a retry would not help.
    pub fn finish(self) -> anyhow::Result<()> {
        let Self { dry_run, active, inactive, skipped, writes, failed, print_error } = self;
        if let Some(error) = print_error {
            return Err(error);
        }
        if inactive > 0 {
            print(&format!(
                "mirrored, but refused by the proxy (`ace-proxy token list` says why): {inactive}\n"
            ))?;
        }
        let writes_are = if dry_run { "due" } else { "made" };
        print(&format!("tokens: {active} mirrored, {skipped} skipped; writes: {writes} {writes_are}\n"))?;
        anyhow::ensure!(failed == 0, "the mirror is not up to date: {failed} failed");
        Ok(())
    }
}
