//! `ace-proxy serve`.

use std::{num::NonZeroUsize, path::PathBuf, process::ExitCode};

use crate::{app, app::Inputs, common::config::Overrides};

const MOST_WORKERS_BY_DEFAULT: NonZeroUsize = NonZeroUsize::new(8).expect("not zero");

const EXAMPLES: &str = "\
Examples:
  ace-proxy serve --config ace-proxy.yaml
  ace-proxy serve --tls-cert-file tls.crt --tls-key-file tls.key --kubeconfig proxy.yaml

The config file, and every file that it names, is reloaded when it changes.";

/// Run the proxy
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The config file, in YAML or JSON
    #[arg(long, short, env = "ACE_PROXY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The number of threads that serve callers [default: one for each available CPU, at most 8]
    #[arg(long, env = "ACE_PROXY_WORKERS", value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    workers: Option<u8>,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let cpus = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let workers = self.workers.and_then(|workers| NonZeroUsize::new(workers.into()));
        let inputs = Inputs { file: self.config, overrides: self.overrides };
        app::serve(inputs, workers.unwrap_or(cpus.min(MOST_WORKERS_BY_DEFAULT))).await?;
        Ok(ExitCode::SUCCESS)
    }
}
