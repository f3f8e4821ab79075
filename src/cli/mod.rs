//! The command line: one file a subcommand.

mod cluster;
mod crds;
mod doctor;
mod kubeconfig;
mod logging;
mod output;
mod sync;
mod token;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::logging::LogFormat;
use crate::text::printable;

/// Serves Rancher's Authorized Cluster Endpoint: kubectl reaches a downstream cluster directly,
/// even while Rancher is down.
#[derive(Parser)]
#[command(name = "ace-proxy", version, after_help = EXAMPLES)]
struct Cli {
    /// How logs are written to stderr; RUST_LOG sets their level
    #[arg(long, global = true, env = "ACE_PROXY_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    #[arg(help_heading = "Logging")]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  ace-proxy serve --config ace-proxy.yaml
  ace-proxy kubeconfig --server https://ace.example.com --ca-file ca.crt --user u-ops > ops.yaml
  ace-proxy doctor --token-name kubeconfig-u-ops

Exit status: 0 success, 1 failure, 2 wrong usage.";

#[derive(Subcommand)]
enum Command {
    Crds(crds::Args),
    Token(token::Args),
    Kubeconfig(kubeconfig::Args),
    Doctor(doctor::Args),
    Sync(sync::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let runs_on = matches!(cli.command, Command::Sync(_));
    logging::init(cli.log_format, if runs_on { "info" } else { "error" });
    run(cli.command).unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&crate::text::chain(error.as_ref())));
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let finished = runtime.block_on(async {
        match command {
            Command::Crds(args) => args.run(),
            Command::Token(args) => args.run().await,
            Command::Kubeconfig(args) => args.run().await,
            Command::Doctor(args) => args.run().await,
            Command::Sync(args) => args.run().await,
        }
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    finished
}
