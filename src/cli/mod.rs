//! The command line, with one file for each subcommand.

mod audit;
mod certificate;
mod check_config;
mod contexts;
pub mod crds;
mod doctor;
mod flags;
mod fleet_kubeconfig;
mod kube_api_auth;
mod kubeconfig;
mod lock;
mod lock_check;
mod lock_create;
mod logging;
mod manual;
mod new_token;
mod recording;
mod serve;
mod session;
mod sync;
mod terminal;
mod token;
mod webhook;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::logging::LogFormat;
use crate::common::util::text::{abridged, chain, printable};

/// Serves Rancher's Authorized Cluster Endpoint: kubectl reaches a downstream cluster directly,
/// even while Rancher is down.
#[derive(Parser)]
#[command(name = "ace-proxy", version, after_help = EXAMPLES)]
struct Cli {
    /// The format of the log on standard error; RUST_LOG sets the level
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
    Serve(serve::Args),
    CheckConfig(check_config::Args),
    Crds(crds::Args),
    Certificate(certificate::Args),
    Token(token::Args),
    Lock(lock::Args),
    Session(session::Args),
    Recording(recording::Args),
    Audit(audit::Args),
    Kubeconfig(kubeconfig::Args),
    Doctor(doctor::Args),
    Webhook(webhook::Args),
    Sync(sync::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let (command, log_format, log_level) = match kube_api_auth::parse() {
        Some((args, log_level)) => (Command::Webhook(args), LogFormat::Text, log_level),
        None => {
            let Cli { command, log_format } = Cli::try_parse().unwrap_or_else(|error| exit_for_usage(&error));
            let runs_on = matches!(command, Command::Serve(_) | Command::Webhook(_) | Command::Sync(_));
            (command, log_format, if runs_on { "info" } else { "error" })
        }
    };
    let log = logging::init(log_format, log_level);
    let finished = run(command);
    drop(log);
    finished.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&chain(error.as_ref())));
        ExitCode::FAILURE
    })
}

/// Exits as clap would, but shortens a very long argument in the message.
fn exit_for_usage(error: &clap::Error) -> ! {
    let text = error.to_string();
    if !error.use_stderr() || text.lines().all(|line| abridged(line) == line) {
        error.exit();
    }
    for line in text.lines() {
        eprintln!("{}", printable(&abridged(line)));
    }
    std::process::exit(error.exit_code())
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let serves = matches!(command, Command::Serve(_) | Command::Webhook(_));
    anyhow::ensure!(cfg!(target_os = "linux") || !serves, "serve and webhook run only on Linux");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let finished = runtime.block_on(async {
        match command {
            Command::Serve(args) => args.run().await,
            Command::CheckConfig(args) => args.run().await,
            Command::Webhook(args) => args.run().await,
            Command::Crds(args) => args.run(),
            Command::Certificate(args) => args.run().await,
            Command::Token(args) => args.run().await,
            Command::Lock(args) => args.run().await,
            Command::Session(args) => args.run().await,
            Command::Recording(args) => args.run(),
            Command::Audit(args) => args.run(),
            Command::Kubeconfig(args) => args.run().await,
            Command::Doctor(args) => args.run().await,
            Command::Sync(args) => args.run().await,
            Command::Completions(args) => args.run(Cli::command()),
            Command::Man(args) => args.run(Cli::command()),
        }
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    finished
}
