//! kube-api-auth's command line, for when the binary is started under that name.

use std::{ffi::OsString, path::Path};

use clap::{Parser, Subcommand};

use super::{flags::ClusterArgs, webhook};

const NAME: &str = "kube-api-auth";

/// ace-proxy's webhook, with kube-api-auth's command line
#[derive(Parser)]
#[command(name = NAME, version, after_help = "Example:\n  kube-api-auth --debug serve --listen 127.0.0.1:6440")]
struct KubeApiAuthCli {
    /// Log in more detail
    #[arg(long, global = true, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    debug: Option<bool>,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(subcommand)]
    command: KubeApiAuthCommand,
}

#[derive(Subcommand)]
enum KubeApiAuthCommand {
    /// Answer the apiserver's TokenReviews
    Serve(webhook::Options),
}

/// Returns the webhook's arguments and the log level, or `None` if the binary was started under another
/// name.
pub fn parse() -> Option<(webhook::Args, &'static str)> {
    std::env::args_os().next().filter(|program| Path::new(program).file_name() == Some(NAME.as_ref()))?;
    let KubeApiAuthCli { debug, cluster, command: KubeApiAuthCommand::Serve(options) } =
        KubeApiAuthCli::parse_from(std::env::args_os().map(two_dashes));
    Some((webhook::Args { options, cluster }, if debug == Some(true) { "debug" } else { "info" }))
}

/// Rewrites `-flag` as `--flag`, because Go's flag parser accepts both.
fn two_dashes(argument: OsString) -> OsString {
    let flag = argument.to_str().and_then(|text| text.strip_prefix('-'));
    match flag.filter(|flag| {
        matches!(flag.split('=').next(), Some("debug" | "kubeconfig" | "namespace" | "listen"))
    }) {
        Some(flag) => format!("--{flag}").into(),
        None => argument,
    }
}
