//! `ace-proxy certificate`.

use std::process::ExitCode;

use super::{flags::ClusterArgs, terminal::print};
use crate::{
    apiserver::client::SECRETS,
    resources::{
        certificate,
        certificate::{CertificateRequest, RotationState, RotationStep},
    },
};

/// Create a CA once, and keep a serving certificate from it in a Secret; the Helm chart runs this command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ace-proxy certificate --name ace.example.com --name 10.0.0.5")]
pub struct Args {
    /// A DNS name or an IP address for the serving certificate; may be repeated
    #[arg(long = "name", value_name = "NAME", required = true)]
    names: Vec<String>,
    /// The Secret that holds the CA
    #[arg(long, value_name = "NAME", default_value = "ace-proxy-ca")]
    ca_secret: String,
    /// The Secret that holds the serving certificate, and the CAs to hand out as ca.crt
    #[arg(long, value_name = "NAME", default_value = "ace-proxy-tls")]
    tls_secret: String,
    /// The number of the CA to move to; the first is 1
    #[arg(long, value_name = "NUMBER", requires = "step", value_parser = clap::value_parser!(u32).range(1..))]
    generation: Option<u32>,
    /// The step of the rotation to take [default: the CA stays as it is]
    #[arg(long, requires = "generation")]
    step: Option<RotationStep>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { names, ca_secret, tls_secret, generation, step, cluster } = self;
        let rotation = generation.zip(step).map(|(generation, step)| RotationState { generation, step });
        let request = CertificateRequest { ca_secret, tls_secret, names, rotation };
        let state = certificate::ensure(&cluster.connect().await?.of(SECRETS), &request).await?;
        print(&format!("the Secrets {} and {} are at {state}\n", request.ca_secret, request.tls_secret))?;
        Ok(ExitCode::SUCCESS)
    }
}
