use std::process::ExitCode;

use super::output::print;
use crate::{locks::Lock, rancher::ace::crds, sessions::Session};

/// Print the CRDs, to apply by hand or by GitOps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ace-proxy crds | kubectl create -f -")]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        for definition in crds::definitions().into_iter().chain([Lock::definition(), Session::definition()]) {
            print(&format!("---\n{}", serde_saphyr::to_string(&definition.to_json())?))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
