//! `ace-proxy lock`.

use std::process::ExitCode;

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::{
    flags::ClusterArgs,
    lock_check::Check,
    terminal,
    terminal::{Format, SecretParser, note, or_dash, parse_user, print, time},
};
use crate::{
    common::{
        identity::AUTHENTICATED_GROUP,
        util::names::{is_dns_subdomain, random_hex},
    },
    resources::{
        locks,
        locks::{KnownNames, Lock, LockDefect, Target, TargetKind},
        rancher::{
            TokenName,
            ace::{AceApi, TOKENS},
        },
        tokens,
        tokens::Lifetime,
    },
};

/// Block a user, a group or a token, regardless of what Rancher allows
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy lock create --user alice@example.com --reason 'has left'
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
    },
    /// Delete a lock
    #[command(after_help = "Example:\n  ace-proxy lock delete lock-3f9a1c07be52")]
    Delete {
        #[arg(value_parser = SecretParser(parse_lock_name))]
        name: String,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
struct Create {
    /// A user name, a login name or a principal; if this cluster does not know the user, the lock is written
    /// and the exit status is 1
    #[arg(long, group = "target", value_parser = SecretParser(parse_user))]
    user: Option<String>,
    /// A group name, as RBAC uses it
    #[arg(long, group = "target", value_parser = SecretParser(tokens::parse_group))]
    group: Option<String>,
    /// One token: NAME, ext/NAME or a whole NAME:SECRET
    #[arg(long, group = "target", value_name = "NAME", value_parser = SecretParser(str::parse::<TokenName>))]
    token: Option<TokenName>,
    /// Accept a user or group that this cluster does not know; a user is then matched only by that exact
    /// user name
    #[arg(long, conflicts_with = "token")]
    exact: bool,
    /// The reason for the lock, which refused callers are shown
    #[arg(long, value_name = "TEXT", value_parser = terminal::parse_note)]
    reason: Option<String>,
    /// How long the lock applies, such as 24h [default: until the lock is deleted]
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
    lifetime: Option<Lifetime>,
}

fn parse_lock_name(text: &str) -> Result<String, &'static str> {
    is_dns_subdomain(text).then(|| text.to_owned()).ok_or("give a name that `ace-proxy lock list` shows")
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let ace = self.cluster.connect().await?;
        match self.action {
            Action::Create(create) => create.run(&ace).await?,
            Action::Check(check) => check.run(&ace).await?,
            Action::List { output } => list(&ace, output).await?,
            Action::Delete { name } => {
                locks::delete(&ace, &name).await?;
                print(&format!("deleted {name}\n"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The result of looking up the name that is to be locked.
enum NameCheck {
    /// The name is known, or the operator passed `--exact`. The string is an optional note for the operator.
    Accepted(Option<String>),
    /// The lock may match nobody, for the given reason.
    Unconfirmed(String),
}

impl Create {
    async fn run(self, ace: &AceApi) -> anyhow::Result<()> {
        let (looked_up, creator) = tokio::join!(self.look_up(ace), ace.client.whoami());
        let (target, lookup) = looked_up?;
        let lock = Lock {
            name: format!("lock-{}", random_hex::<6>()).into(),
            is_exact: self.exact && target.kind == TargetKind::User,
            target,
            defect: None,
            reason: self.reason.unwrap_or_default().into(),
            expires_at: self.lifetime.and_then(|lifetime| lifetime.end(Timestamp::now())),
            created_at: None,
            // A lock is urgent, so the lock is written even if its creator cannot be determined.
            created_by: creator.ok().flatten().map(Box::from),
        };
        locks::create(ace, &lock).await?;
        print(&format!("{}\n", lock.name))?;
        match lookup {
            NameCheck::Accepted(remark) => {
                remark.iter().for_each(|remark| note(remark));
                note(&lock.to_string());
                Ok(())
            }
            NameCheck::Unconfirmed(why) => bail!(
                "{why}. The lock {} was written, and holds for whoever comes to have that name, but it may stop \
                 nobody now. If the name is right, as for a JWT's or a certificate's user, pass --exact",
                lock.name
            ),
        }
    }

    async fn look_up(&self, ace: &AceApi) -> anyhow::Result<(Target, NameCheck)> {
        if let Some(token) = &self.token {
            let is_unknown = matches!(ace.of(TOKENS).get(token.as_str()).await, Ok(None));
            let remark = is_unknown
                .then(|| format!("the token {token} is unknown here; it is locked in case it comes"));
            return Ok((
                Target { kind: TargetKind::Token, name: token.as_str().into() },
                NameCheck::Accepted(remark),
            ));
        }
        let target = match &self.group {
            Some(group) => Target { kind: TargetKind::Group, name: group.as_str().into() },
            None => Target { kind: TargetKind::User, name: self.user.as_deref().unwrap_or_default().into() },
        };
        if self.group.as_deref() == Some(AUTHENTICATED_GROUP) {
            return Ok((target, NameCheck::Accepted(Some("everybody is in that group".into()))));
        }
        if self.exact {
            return Ok((target, NameCheck::Accepted(None)));
        }
        let known = KnownNames::read(ace).await;
        if target.kind == TargetKind::User
            && let Some(user) = known.resolve_user(&target.name).await?
        {
            let remark = format!("that is {}", known.people.describe(&user));
            return Ok((Target { name: user.into(), ..target }, NameCheck::Accepted(Some(remark))));
        }
        let lookup = match known.matches(&target, false).await {
            Ok(true) => NameCheck::Accepted(None),
            Ok(false) => NameCheck::Unconfirmed(known.explain_unknown(&target)),
            Err(error) => {
                let similar = known.similar_to(&target);
                NameCheck::Unconfirmed(format!("cannot tell whether {target} exists: {error}{similar}"))
            }
        };
        Ok((target, lookup))
    }
}

/// One row of `lock list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    kind: &'static str,
    target: &'a str,
    exact: bool,
    login_name: Option<&'a str>,
    state: &'static str,
    /// `somebody`, `nobody`, or `unknown` if the lookup failed.
    matches: &'static str,
    problem: Option<String>,
    reason: Option<&'a str>,
    expires_at: Option<Timestamp>,
    created_at: Option<Timestamp>,
    created_by: Option<&'a str>,
    #[serde(skip)]
    has_unreadable_end: bool,
}

async fn list(ace: &AceApi, output: Format) -> anyhow::Result<()> {
    let (locks, known) = tokio::join!(locks::list(ace), KnownNames::read(ace));
    let locks = locks.context("cannot list the locks")?;
    let mut rows = Vec::new();
    for lock in locks.all() {
        rows.push(Row::new(lock, &known).await);
    }
    rows.sort_by_key(|row| (row.created_at, row.name));
    for row in &rows {
        row.problem.iter().for_each(|problem| note(&format!("{}: {problem}", row.name)));
    }
    let header = ["NAME", "KIND", "TARGET", "LOGIN", "STATE", "EXPIRES", "MATCHES", "CREATED-BY", "REASON"];
    print(&match output {
        Format::Json => terminal::json(&rows)?,
        Format::Text => terminal::table(header, rows.iter().map(Row::cells)),
    })
}

impl<'a> Row<'a> {
    async fn new(lock: &'a Lock, known: &'a KnownNames<'_>) -> Self {
        let Target { kind, name: target } = &lock.target;
        let matches = known.matches(&lock.target, lock.is_exact).await;
        let unreadable = matches.as_ref().err().map(|error| format!("cannot tell whom it matches: {error}"));
        Self {
            name: &lock.name,
            kind: kind.label(),
            target,
            exact: lock.is_exact,
            login_name: known.people.login_name(target).filter(|_| *kind == TargetKind::User),
            state: if lock.is_in_force(Timestamp::now()) { "active" } else { "expired" },
            matches: matches.map_or("unknown", |matches| if matches { "somebody" } else { "nobody" }),
            problem: lock.defect.map(|defect| defect.to_string()).or(unreadable),
            reason: Some(&*lock.reason).filter(|reason| !reason.is_empty()),
            expires_at: lock.expires_at,
            created_at: lock.created_at,
            created_by: lock.created_by.as_deref(),
            has_unreadable_end: lock.defect == Some(LockDefect::UnreadableEnd),
        }
    }

    fn cells(&self) -> [String; 9] {
        let expires = match self.expires_at {
            Some(_) => time(self.expires_at),
            None if self.has_unreadable_end => "unreadable".into(),
            None => "never".into(),
        };
        [
            self.name.into(),
            self.kind.into(),
            self.target.into(),
            or_dash(self.login_name),
            self.state.into(),
            expires,
            self.matches.into(),
            or_dash(self.created_by),
            or_dash(self.reason),
        ]
    }
}
