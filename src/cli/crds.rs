//! `ace-proxy crds`.

use std::process::ExitCode;

use super::terminal::print;
use crate::resources::{
    locks::Lock,
    rancher::{
        ace::crds,
        directory::{Access, Person},
    },
    sessions::Session,
};

/// Print the CRDs, to apply by hand or by GitOps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ace-proxy crds | kubectl create -f -")]
pub struct Args {}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let own = [Lock::definition(), Session::definition(), Person::definition(), Access::definition()];
        for definition in crds::definitions().into_iter().chain(own) {
            print(&format!("---\n{}", serde_saphyr::to_string(&definition.to_json())?))?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
