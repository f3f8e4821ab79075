use std::{path::PathBuf, process::ExitCode};

use serde_json::json;

use super::{
    output::{Format, print},
    terminal::{self, SecretParser},
};
use crate::{
    config::Overrides,
    doctor::{self, Case, Finding, Outcome, PastedToken},
    upstream::credential::ClusterSource,
    util::text::printable,
};

/// Explain why a caller gets 401; changes nothing, and needs no running proxy
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy doctor --config ace-proxy.yaml         the proxy's settings and credential
  ace-proxy doctor --token-name kubeconfig-u-ops   one token, with admin access
  ace-proxy doctor --client-kubeconfig prod.yaml   one user's kubeconfig, without

Exits 1 if any finding is a failure.")]
pub struct Args {
    /// Judge the proxy's config file, and the cluster with that file's credential and namespace
    #[arg(long, short, env = "ACE_PROXY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Examine one token: NAME, ext/NAME, or NAME:SECRET to check the secret too
    #[arg(long, value_name = "NAME", value_parser = SecretParser(str::parse::<PastedToken>))]
    token_name: Option<PastedToken>,
    /// Try a user's kubeconfig as that user; by itself, this needs no other access
    #[arg(long, value_name = "FILE")]
    client_kubeconfig: Option<PathBuf>,
    /// Its context to try [default: the ACE ones]
    #[arg(long, value_name = "CONTEXT", requires = "client_kubeconfig")]
    client_context: Option<String>,
    /// Ask Rancher's management cluster why a token is not downstream
    #[arg(long, value_name = "FILE")]
    management_kubeconfig: Option<PathBuf>,
    /// Its context to use
    #[arg(long, value_name = "CONTEXT", requires = "management_kubeconfig")]
    management_context: Option<String>,
    /// Rancher's id for the downstream cluster, such as c-m-4x7k2p9q
    #[arg(long, value_name = "ID", requires = "management_kubeconfig")]
    cluster_id: Option<String>,
    /// One line a finding, or JSON for scripts
    #[arg(long, short, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let findings = doctor::diagnose(Case {
            config_file: self.config,
            overrides: self.overrides,
            token: self.token_name,
            client_kubeconfig: self.client_kubeconfig,
            client_context: self.client_context,
            management: self
                .management_kubeconfig
                .map(|file| ClusterSource::kubeconfig(Some(file), self.management_context)),
            cluster_id: self.cluster_id,
        })
        .await;
        let ok = findings.iter().all(|finding| finding.status != Outcome::Fail);
        print(&match self.output {
            Format::Text => findings.iter().map(line).collect(),
            Format::Json => terminal::json(&json!({"ok": ok, "findings": findings}))?,
        })?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn line(finding: &Finding) -> String {
    let status = match finding.status {
        Outcome::Ok => "ok",
        Outcome::Warn => "warn",
        Outcome::Fail => "FAIL",
    };
    let remedy = finding.remedy.as_ref().map(|remedy| format!(" -> {remedy}")).unwrap_or_default();
    printable(&format!("{status:4}  {}: {}{remedy}", finding.check, finding.message)) + "\n"
}
