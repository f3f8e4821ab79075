//! `ace-proxy doctor`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use secrecy::SecretString;
use serde_json::json;

use super::{
    contexts::{ContextsArgs, Done},
    flags::FleetArgs,
    terminal,
    terminal::{Format, SecretParser, or_dash, print, token_or_stdin},
};
use crate::{
    apiserver::{
        client::Client,
        kubeconfig::write::parse_token,
        upstream::credential::{Cluster, ClusterSource},
    },
    common::{config::Overrides, util::text::printable},
    doctor,
    doctor::{Case, CheckStatus, ClusterReport, Finding, FleetCase, FleetReport, PastedToken, SignInSubject},
    sync::{Installation, InstallationName, MirrorOptions},
};

/// Explain why a caller is refused; only --probe writes anything
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy doctor --config ace-proxy.yaml         the proxy's settings and credential
  ace-proxy doctor --token-name kubeconfig-u-ops   one token, with admin access
  ace-proxy doctor --client-kubeconfig prod.yaml   one user's kubeconfig, without
  ace-proxy doctor --config ace-proxy.yaml --jwt - one JWT, from standard input
  ace-proxy doctor --management-kubeconfig rancher.yaml --all --probe --user ann@example.com

Exits 1 if any finding is a failure.")]
#[command(mut_group("several_contexts", |group| group.requires("client_kubeconfig").conflicts_with_all([
    "client_context", "token_name", "principal", "user", "jwt", "management_kubeconfig",
])))]
pub struct Args {
    /// Check the proxy's config file, and check the cluster with that file's credential and namespace
    #[arg(long, short, env = "ACE_PROXY_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check one token: NAME, ext/NAME, or NAME:SECRET to check the secret too
    #[arg(long, value_name = "NAME", value_parser = SecretParser(str::parse::<PastedToken>), conflicts_with = "all")]
    token_name: Option<PastedToken>,
    /// Check a user who signs in, given as a login name or as a Rancher principal such as genericoidc_user://SUBJECT
    #[arg(long, conflicts_with_all = ["jwt", "all"])]
    principal: Option<String>,
    /// Say whether a person would get in, and by what; give a login name, a user name or a principal
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Check one JWT against the issuers in --config; - reads the JWT from standard input
    #[arg(long, value_parser = SecretParser(parse_token), conflicts_with = "all")]
    jwt: Option<SecretString>,
    /// Test a user's kubeconfig as that user, which needs no other access
    #[arg(long, value_name = "FILE", conflicts_with = "all")]
    client_kubeconfig: Option<PathBuf>,
    /// The context of --client-kubeconfig to test [default: all ACE contexts]
    #[arg(long, value_name = "CONTEXT", requires = "client_kubeconfig")]
    client_context: Option<String>,
    /// The kubeconfig of Rancher's management cluster, used to explain why a token is not downstream
    #[arg(long, value_name = "FILE", required_if_eq("all", "true"))]
    management_kubeconfig: Option<PathBuf>,
    /// The context of --management-kubeconfig to use
    #[arg(long, value_name = "CONTEXT", requires = "management_kubeconfig")]
    management_context: Option<String>,
    /// Rancher's id for the downstream cluster, such as c-m-4x7k2p9q
    #[arg(long, value_name = "ID", requires = "management_kubeconfig")]
    cluster_id: Option<String>,
    /// Print one line for each finding, or JSON for scripts
    #[arg(long, short, default_value = "text", value_name = "FORMAT")]
    output: Format,
    #[command(flatten)]
    contexts: ContextsArgs,
    #[command(flatten)]
    fleet: FleetArgs,
    #[command(flatten)]
    overrides: Overrides,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.fleet.all {
            return self.run_for_fleet().await;
        }
        if self.contexts.is_given() {
            return self.run_in_each_context().await;
        }
        let jwt = self.jwt.map(token_or_stdin).transpose()?;
        let findings = doctor::diagnose(Case {
            subject: self.principal.map(SignInSubject::Principal).or(jwt.map(SignInSubject::Jwt)),
            user: self.user,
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
        let ok = findings.iter().all(|finding| finding.status != CheckStatus::Fail);
        print(&match self.output {
            Format::Text => findings.iter().map(line).collect(),
            Format::Json => terminal::json(&json!({"ok": ok, "findings": findings}))?,
        })?;
        Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn run_in_each_context(self) -> anyhow::Result<ExitCode> {
        let contexts =
            self.contexts.select_in(self.client_kubeconfig.as_deref(), self.overrides.namespace())?;
        let in_context = async |name: &str| {
            let credential = contexts.credential(name).await?;
            let examine = async { Ok(doctor::examine_context(&contexts.config, name, credential).await) };
            let findings = contexts.in_time(examine).await?;
            // The login comes last, so it is the one that is shown if nothing is worse.
            let worst =
                findings.iter().max_by_key(|finding| finding.status).context("nothing was checked")?;
            let done = Done::saying(describe(worst)).missed_if(worst.status == CheckStatus::Fail);
            Ok(done.with_items(&findings))
        };
        contexts.for_each(in_context).await.finish(self.output)
    }

    async fn run_for_fleet(self) -> anyhow::Result<ExitCode> {
        let source = ClusterSource::kubeconfig(self.management_kubeconfig, self.management_context);
        let management = Cluster::load(&source).context("cannot use --management-kubeconfig")?;
        let mirror = MirrorOptions {
            installation: InstallationName::of_fleet(None),
            always: false,
            omits_directory: true,
            allow_reserved: Vec::new(),
        };
        let case = FleetCase { logs_in: self.fleet.probe, user: self.user };
        let options = self.fleet.into_options(self.overrides.namespace(), mirror, None);
        let installation = Installation::new(Client::connect(management).await, options)?;
        let report = doctor::diagnose_fleet(&installation, &case).await?;
        print(&match self.output {
            Format::Text => fleet_text(&report),
            Format::Json => terminal::json(&json!(report))?,
        })?;
        Ok(if report.ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

/// Returns the table of clusters, followed by the findings that need more than a cell.
fn fleet_text(FleetReport { rancher, clusters, .. }: &FleetReport) -> String {
    let header = ["STATUS", "CLUSTER", "NAME", "SWITCH", "ROUTE", "LAG", "SKIPPED", "MIRROR", "ENDPOINT"];
    let mut details: String = rancher.iter().map(line).collect();
    for cluster in clusters {
        let endpoint = cluster.endpoint.iter().filter(|finding| finding.status != CheckStatus::Ok);
        for finding in endpoint.chain(&cluster.bypass).chain(&cluster.user) {
            details += &line(&Finding {
                message: format!("[{}] {}", cluster.id, finding.message),
                ..finding.clone()
            });
        }
    }
    let table = terminal::table(header, clusters.iter().map(cells));
    if details.is_empty() { table } else { format!("{table}\n{details}") }
}

fn cells(cluster: &ClusterReport) -> [String; 9] {
    [
        status(cluster.status).into(),
        cluster.id.clone(),
        cluster.name.clone(),
        cluster.switch.into(),
        cluster.route.into(),
        or_dash(cluster.lag_seconds.map(|seconds| format!("{seconds}s"))),
        or_dash(cluster.skipped_tokens.map(|count| count.to_string())),
        cluster.mirror.message.clone(),
        or_dash(cluster.endpoint.as_ref().map(|finding| &finding.message)),
    ]
}

fn status(outcome: CheckStatus) -> &'static str {
    match outcome {
        CheckStatus::Ok => "ok",
        CheckStatus::Warn => "warn",
        CheckStatus::Fail => "FAIL",
    }
}

fn line(finding: &Finding) -> String {
    printable(&format!("{:4}  {}", status(finding.status), describe(finding))) + "\n"
}

fn describe(finding: &Finding) -> String {
    let remedy = finding.remedy.as_ref().map(|remedy| format!(" -> {remedy}")).unwrap_or_default();
    format!("{}: {}{remedy}", finding.check, finding.message)
}
