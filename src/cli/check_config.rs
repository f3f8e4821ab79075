//! `ace-proxy check-config`.

use std::{path::PathBuf, process::ExitCode};

use super::terminal::print;
use crate::{
    app,
    app::Inputs,
    common::{config::Overrides, util::text::printable},
};

/// Validate a config file and the files that it refers to, without contacting any server
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ace-proxy check-config ace-proxy.yaml")]
pub struct Args {
    /// The config file
    file: PathBuf,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let result = format!("{}: ok\n", self.file.display());
        for warning in app::check(&Inputs { file: Some(self.file), overrides: self.overrides }).await? {
            eprintln!("warning: {}", printable(&warning));
        }
        print(&result)?;
        Ok(ExitCode::SUCCESS)
    }
}
