//! `ace-proxy lock`.

use std::process::ExitCode;

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    contexts::{ContextsArgs, ContextsOutput, Done, Listed},
    flags::ClusterArgs,
    lock_check::Check,
    lock_create::Create,
    terminal::{Format, SecretParser, note, or_dash, print, time},
};
use crate::{
    common::util::names::is_dns_subdomain,
    resources::{
        locks,
        locks::{KnownNames, Lock, LockDefect, Target, TargetKind},
        rancher::ace::AceApi,
    },
};

/// Block a user, a group or a token, regardless of what Rancher allows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy lock create --user alice@example.com --reason 'has left'
  ace-proxy lock create --user alice@example.com --issued-before now --all-contexts
  ace-proxy lock check --user alice@example.com
  ace-proxy lock list
  ace-proxy lock delete lock-3f9a1c07be52")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a lock and print its name; the lock also ends the target's open streams
    #[command(
        after_help = "Example:\n  ace-proxy lock create --group oidc:contractors --reason 'ticket 4711' --for 24h"
    )]
    Create(Create),
    /// Exit with status 0 only if a lock blocks this user and the user has no open session
    #[command(after_help = "Example:\n  ace-proxy lock check --user alice@example.com")]
    Check(Check),
    /// List the locks
    #[command(after_help = "Example:\n  ace-proxy lock list -o json")]
    List {
        /// Print a table, or JSON for scripts
        #[arg(long, short, default_value = "text", value_name = "FORMAT")]
        output: Format,
        #[command(flatten)]
        contexts: ContextsArgs,
    },
    /// Delete a lock
    #[command(after_help = "Example:\n  ace-proxy lock delete lock-3f9a1c07be52")]
    Delete {
        #[arg(value_parser = SecretParser(parse_lock_name))]
        name: String,
        #[command(flatten)]
        several: ContextsOutput,
    },
}

fn parse_lock_name(text: &str) -> Result<String, &'static str> {
    is_dns_subdomain(text).then(|| text.to_owned()).ok_or("give a name that `ace-proxy lock list` shows")
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let cluster = &self.cluster;
        match self.action {
            Action::Create(create) => create.run(cluster).await,
            Action::Check(check) => check.run(cluster).await,
            Action::List { output, contexts } => list(cluster, &contexts, output).await,
            Action::Delete { name, several } => delete(cluster, &several, &name).await,
        }
    }
}

async fn delete(cluster: &ClusterArgs, several: &ContextsOutput, name: &str) -> anyhow::Result<ExitCode> {
    let Some(contexts) = several.contexts.select(cluster)? else {
        locks::delete(&cluster.connect().await?, name).await?;
        return print(&format!("deleted {name}\n")).map(|()| ExitCode::SUCCESS);
    };
    let in_cluster = async |ace: &AceApi| {
        let existed = locks::lift(ace, name).await?;
        Ok(Done::saying(format!("{} {name}", if existed { "deleted" } else { "has no" })).absent_if(!existed))
    };
    contexts.run(in_cluster).await.expecting(&format!("the lock {name}")).finish(several.output)
}

/// One row of `lock list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    name: String,
    kind: &'static str,
    target: String,
    exact: bool,
    login_name: Option<String>,
    state: &'static str,
    /// `somebody`, `nobody`, or `unknown` if the lookup failed.
    matches: &'static str,
    problem: Option<String>,
    reason: Option<String>,
    expires_at: Option<Timestamp>,
    issued_before: Option<Timestamp>,
    created_at: Option<Timestamp>,
    created_by: Option<String>,
    #[serde(skip)]
    has_unreadable_end: bool,
}

async fn list(cluster: &ClusterArgs, contexts: &ContextsArgs, output: Format) -> anyhow::Result<ExitCode> {
    if let Some(contexts) = contexts.select(cluster)? {
        let in_cluster = async |ace: &AceApi| {
            let rows = rows(ace).await?;
            Ok(Done::saying(format!("locks: {}", rows.len())).with_rows(&rows))
        };
        return contexts.run(in_cluster).await.finish(output);
    }
    let rows = rows(&cluster.connect().await?).await?;
    for row in &rows {
        row.problem.iter().for_each(|problem| note(&format!("{}: {problem}", row.name)));
    }
    Row::print_all(&rows, output).map(|()| ExitCode::SUCCESS)
}

async fn rows(ace: &AceApi) -> anyhow::Result<Vec<Row>> {
    let (locks, known) = tokio::join!(locks::list(ace), KnownNames::read(ace));
    let locks = locks.context("cannot list the locks")?;
    let mut rows = Vec::new();
    for lock in locks.all() {
        rows.push(Row::new(lock, &known).await);
    }
    rows.sort_by(|a, b| (a.created_at, &a.name).cmp(&(b.created_at, &b.name)));
    Ok(rows)
}

impl Row {
    async fn new(lock: &Lock, known: &KnownNames<'_>) -> Self {
        let Target { kind, name: target } = &lock.target;
        let matches = known.matches(&lock.target, lock.is_exact).await;
        let unreadable = matches.as_ref().err().map(|error| format!("cannot tell whom it matches: {error}"));
        Self {
            name: lock.name.to_string(),
            kind: kind.label(),
            target: target.to_string(),
            exact: lock.is_exact,
            login_name: known
                .people
                .login_name(target)
                .filter(|_| *kind == TargetKind::User)
                .map(String::from),
            state: if lock.is_in_force(Timestamp::now()) { "active" } else { "expired" },
            matches: matches.map_or("unknown", |matches| if matches { "somebody" } else { "nobody" }),
            problem: lock.defect.map(|defect| defect.to_string()).or(unreadable),
            reason: Some(lock.reason.to_string()).filter(|reason| !reason.is_empty()),
            expires_at: lock.expires_at,
            issued_before: lock.issued_before,
            created_at: lock.created_at,
            created_by: lock.created_by.as_deref().map(String::from),
            has_unreadable_end: lock.defect == Some(LockDefect::UnreadableEnd),
        }
    }
}

impl Listed<10> for Row {
    const HEADER: [&str; 10] = [
        "NAME",
        "KIND",
        "TARGET",
        "LOGIN",
        "STATE",
        "EXPIRES",
        "MATCHES",
        "ISSUED-BEFORE",
        "CREATED-BY",
        "REASON",
    ];

    fn cells(&self) -> [String; 10] {
        let expires = match self.expires_at {
            Some(_) => time(self.expires_at),
            None if self.has_unreadable_end => "unreadable".into(),
            None => "never".into(),
        };
        [
            self.name.clone(),
            self.kind.into(),
            self.target.clone(),
            or_dash(self.login_name.as_ref()),
            self.state.into(),
            expires,
            self.matches.into(),
            time(self.issued_before),
            or_dash(self.created_by.as_ref()),
            or_dash(self.reason.as_ref()),
        ]
    }
}
