//! `ace-proxy webhook`.

use std::{net::SocketAddr, process::ExitCode};

use super::flags::{ClusterArgs, ReservedArgs};
use crate::{app, app::WebhookOptions, common::config::parse_address};

const EXAMPLES: &str = "\
Examples:
  ace-proxy webhook
  ace-proxy webhook --kubeconfig /etc/rancher/rke2/rke2.yaml --admin-listen 127.0.0.1:9090

Under the name kube-api-auth, the binary takes that program's command line.";

/// Answer the apiserver's TokenReviews, as a replacement for kube-api-auth
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub options: Options,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct Options {
    /// The address to which the apiserver connects, in plain HTTP
    #[arg(long, short, default_value = "127.0.0.1:6440", value_name = "ADDRESS", value_parser = parse_address)]
    listen: SocketAddr,
    /// The address at which to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    admin_listen: Option<SocketAddr>,
    /// Refuse all tokens while the credential is not allowed to read the locks
    #[arg(long, env = "ACE_PROXY_REQUIRE_LOCKS", value_name = "BOOL", action = clap::ArgAction::Set)]
    #[arg(default_value = "true", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    require_locks: bool,
    #[command(flatten)]
    reserved: ReservedArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Options { listen, admin_listen, require_locks, reserved: ReservedArgs { allow_reserved } } =
            self.options;
        let source = self.cluster.source();
        let namespace = self.cluster.namespace;
        app::webhook(WebhookOptions {
            source,
            namespace,
            listen,
            admin_listen,
            allow_reserved,
            require_locks,
        })
        .await?;
        Ok(ExitCode::SUCCESS)
    }
}
