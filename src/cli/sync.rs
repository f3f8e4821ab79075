use crate::sync::UNPROVEN;
use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::Context;

use super::{cluster::ClusterArgs, output::print, reserved::ReservedArgs};
use crate::{
    app::{self, SyncOptions},
    config::parse_address,
    rancher::ClusterId,
    sync::{Event, Pass},
    upstream::credential::{Cluster, ClusterSource},
};

/// Mirror one cluster's tokens from Rancher, where Rancher itself does not
///
/// Run it on the management side: its credential there reads every cluster's tokens.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The kubeconfig of Rancher's management cluster
    #[arg(long, env = "ACE_PROXY_MANAGEMENT_KUBECONFIG", value_name = "FILE")]
    management_kubeconfig: PathBuf,
    /// The context to use in it
    #[arg(long, env = "ACE_PROXY_MANAGEMENT_CONTEXT", value_name = "CONTEXT")]
    management_context: Option<String>,
    /// The downstream cluster's id in Rancher, such as c-m-abc123
    #[arg(long, env = "ACE_PROXY_CLUSTER_ID", value_name = "ID")]
    cluster_id: ClusterId,
    /// Mirror whatever the cluster's ACE switch says: Rancher refuses ACE on hosted clusters
    #[arg(long)]
    always: bool,
    /// Bring the mirror up to date, print what was written, and exit
    #[arg(long)]
    once: bool,
    /// Print what --once would write, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, env = "ACE_PROXY_ADMIN_LISTEN", value_name = "ADDRESS", value_parser = parse_address)]
    admin_listen: Option<SocketAddr>,
    #[command(flatten)]
    reserved: ReservedArgs,
    #[command(flatten)]
    downstream: ClusterArgs,
}

const EXAMPLES: &str = "\
Examples:
  ace-proxy sync --management-kubeconfig rancher.yaml --kubeconfig prod.yaml --cluster-id c-m-abc123 --dry-run
  ace-proxy sync --management-kubeconfig rancher.yaml --kubeconfig aks.yaml --cluster-id c-x7k2p --always";

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let management = ClusterSource::kubeconfig(Some(self.management_kubeconfig), self.management_context);
        let options = SyncOptions {
            management: Cluster::load(&management).context("cannot use --management-kubeconfig")?,
            downstream: Cluster::load(&self.downstream.source())
                .context("cannot use the downstream kubeconfig")?,
            namespace: self.downstream.namespace,
            cluster_id: self.cluster_id,
            always: self.always,
            allow_reserved: self.reserved.allow_reserved,
        };
        if self.once || self.dry_run {
            once(app::sync_once(options, self.dry_run).await).await?;
        } else {
            app::sync(options, self.admin_listen).await?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Makes a pass, and prints it. A token that is skipped is no failure: trying again would not help.
async fn once(pass: Pass) -> anyhow::Result<()> {
    let mut tally = Tally::default();
    let mut printed = Ok(());
    let finished = pass.run(|event| {
        if let Some(line) = tally.count(event, pass.dry_run)
            && printed.is_ok()
        {
            printed = print(&format!("{line}\n"));
        }
    });
    finished.await?;
    printed?;

    let Tally { active, inactive, skipped, writes, failed } = tally;
    if inactive > 0 {
        print(&format!(
            "mirrored, but refused by the proxy (`ace-proxy token list` says why): {inactive}\n"
        ))?;
    }
    let writes_are = if pass.dry_run { "due" } else { "made" };
    print(&format!("tokens: {active} mirrored, {skipped} skipped; writes: {writes} {writes_are}\n"))?;
    anyhow::ensure!(failed == 0, "the mirror is not up to date: {failed} failed");
    Ok(())
}

#[derive(Default)]
struct Tally {
    active: usize,
    inactive: usize,
    skipped: usize,
    writes: usize,
    failed: usize,
}

impl Tally {
    /// Counts an event, and gives the line to print for it.
    fn count(&mut self, event: Event, dry_run: bool) -> Option<String> {
        match event {
            Event::AceIsOff | Event::Forbidden(_) | Event::Unproven(_) => {}
            Event::Crd(_) | Event::Step(_) => self.writes += 1,
            Event::Active => self.active += 1,
            Event::Inactive => self.inactive += 1,
            Event::Skipped(..) => self.skipped += 1,
            Event::Failed(..) => self.failed += 1,
        }
        let would = if dry_run { "would " } else { "" };
        match event {
            Event::AceIsOff => {
                Some("ACE is off in Rancher, so nothing is mirrored (--always ignores that)".into())
            }
            Event::Forbidden(what) => Some(format!("may not read {what}")),
            Event::Unproven(count) => {
                Some(format!("leave {count} of Rancher's copies that it can no longer revoke: {UNPROVEN}"))
            }
            Event::Crd(kind) => Some(format!("{would}install the CRD for {kind}")),
            Event::Step(step) => Some(format!("{would}{step}")),
            Event::Active | Event::Inactive => None,
            Event::Skipped(key, reason) => Some(format!("skip {key}: {reason}")),
            Event::Failed(key, error) => Some(format!("failed on {key}: {error}")),
        }
    }
}
