use std::{net::SocketAddr, path::PathBuf, process::ExitCode};

use anyhow::Context;
use tracing::info;

use super::{cluster::ClusterArgs, output::print};
use crate::{
    app::StopSignals,
    config::parse_address,
    server::{Listener, admin::Admin},
    sync::{ClusterId, Clusters, Controller, Event, Pass},
    upstream::{
        Upstream,
        credential::{Cluster, ClusterSource},
    },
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
    downstream: ClusterArgs,
}

const EXAMPLES: &str = "\
Examples:
  ace-proxy sync --management-kubeconfig rancher.yaml --kubeconfig prod.yaml --cluster-id c-m-abc123 --dry-run
  ace-proxy sync --management-kubeconfig rancher.yaml --kubeconfig aks.yaml --cluster-id c-x7k2p --always";

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let management = ClusterSource::kubeconfig(
            Some(self.management_kubeconfig.clone()),
            self.management_context.clone(),
        );
        let management = Cluster::load(&management).context("cannot use --management-kubeconfig")?;
        let downstream =
            Cluster::load(&self.downstream.source()).context("cannot use the downstream kubeconfig")?;
        let servers = (management.server(), downstream.server());
        let (management, downstream) = (Upstream::start(management), Upstream::start(downstream));
        let clusters = Clusters {
            management: management.client(),
            downstream: downstream.client(),
            namespace: self.downstream.namespace.clone(),
            id: self.cluster_id.clone(),
        };
        if self.once || self.dry_run {
            tokio::join!(management.started(), downstream.started());
            return once(Pass { clusters, always: self.always, dry_run: self.dry_run }).await;
        }
        let mut signals = StopSignals::listen().context("cannot listen for signals")?;
        info!(management = servers.0, downstream = servers.1, namespace = %clusters.namespace, "starting");
        let controller = Controller::new(clusters, self.always);
        if let Some(address) = self.admin_listen {
            Admin::spawn(Listener::bind("admin", address)?, Controller::registry(), controller.clone());
        }
        tokio::select! {
            () = controller.run() => {}
            _ = signals.next() => info!("stopping; what is mirrored stays"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// A token that is skipped is no failure: trying again would not help.
async fn once(pass: Pass) -> anyhow::Result<ExitCode> {
    let would = if pass.dry_run { "would " } else { "" };
    let (mut mirrored, mut skipped, mut writes, mut failed) = (0, 0, 0, 0);
    let mut printed = Ok(());
    let finished = pass.run(|event| {
        let (count, line) = match event {
            Event::AceIsOff => {
                (&mut 0, "ACE is off in Rancher, so nothing is mirrored (--always ignores that)\n".into())
            }
            Event::Crd(kind) => (&mut writes, format!("{would}install the CRD for {kind}\n")),
            Event::Step(step) => (&mut writes, format!("{would}{step}\n")),
            Event::Mirrored => (&mut mirrored, String::new()),
            Event::Skipped(key, reason) => (&mut skipped, format!("skip {key}: {reason}\n")),
            Event::Failed(key, error) => (&mut failed, format!("failed on {key}: {error}\n")),
        };
        *count += 1;
        if printed.is_ok() {
            printed = print(&line);
        }
    });
    finished.await?;
    printed?;
    let writes_are = if pass.dry_run { "due" } else { "made" };
    print(&format!("tokens: {mirrored} mirrored, {skipped} skipped; writes: {writes} {writes_are}\n"))?;
    anyhow::ensure!(failed == 0, "the mirror is not up to date: {failed} failed");
    Ok(ExitCode::SUCCESS)
}
