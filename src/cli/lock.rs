use std::process::ExitCode;

use anyhow::Context;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    cluster::ClusterArgs,
    output::{Format, note, print},
    terminal::{self, SecretParser, or_dash, time},
};
use crate::{
    identity::{AUTHENTICATED_GROUP, Name},
    locks::{self, Lock, Target, TargetKind},
    rancher::{
        TokenName,
        ace::{AceApi, People, TOKENS},
    },
    tokens::{self, Lifetime},
    util::names::{is_dns_subdomain, random_hex},
};

/// Shut out a user, a group or a token, whatever Rancher says
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy lock create --user alice@example.com --reason 'has left'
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
    /// Create a lock and print its name; it also ends their open streams
    #[command(
        after_help = "Example:\n  ace-proxy lock create --group oidc:contractors --reason 'ticket 4711' --for 24h"
    )]
    Create(Create),
    /// List the locks
    #[command(after_help = "Example:\n  ace-proxy lock list -o json")]
    List {
        /// A table, or JSON for scripts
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
    /// A user name, a login name or a principal; an unknown one is locked as typed
    #[arg(long, group = "target", value_parser = SecretParser(parse_user))]
    user: Option<String>,
    /// A group, as RBAC knows it
    #[arg(long, group = "target", value_parser = SecretParser(tokens::parse_group))]
    group: Option<String>,
    /// One token: NAME, ext/NAME or a whole NAME:SECRET
    #[arg(long, group = "target", value_name = "NAME", value_parser = SecretParser(str::parse::<TokenName>))]
    token: Option<TokenName>,
    /// Lock --user as typed, even if it is somebody's login name
    #[arg(long, conflicts_with_all = ["group", "token"])]
    exact: bool,
    /// Why; whoever is refused is shown it
    #[arg(long, value_name = "TEXT", value_parser = terminal::parse_note)]
    reason: Option<String>,
    /// How long the lock holds, such as 24h [default: until it is deleted]
    #[arg(long = "for", value_name = "DURATION", allow_hyphen_values = true)]
    lifetime: Option<Lifetime>,
}

fn parse_user(text: &str) -> Result<String, &'static str> {
    let name = Name::new("user", text).map(|_| text.to_owned());
    name.map_err(|_| "a user cannot be empty, hold a control character, or begin or end with white space")
}

fn parse_lock_name(text: &str) -> Result<String, &'static str> {
    is_dns_subdomain(text).then(|| text.to_owned()).ok_or("give a name that `ace-proxy lock list` shows")
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let ace = self.cluster.connect().await?;
        match self.action {
            Action::Create(create) => create.run(&ace).await?,
            Action::List { output } => list(&ace, output).await?,
            Action::Delete { name } => {
                locks::delete(&ace, &name).await?;
                print(&format!("deleted {name}\n"))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Create {
    async fn run(self, ace: &AceApi) -> anyhow::Result<()> {
        let (target, remark) = self.target(ace).await?;
        let lock = Lock {
            name: format!("lock-{}", random_hex::<6>()).into(),
            target,
            reason: self.reason.unwrap_or_default().into(),
            expires_at: self.lifetime.and_then(|lifetime| lifetime.end(Timestamp::now())),
            created_at: None,
        };
        locks::create(ace, &lock).await?;
        if let Some(remark) = remark {
            note(&remark);
        }
        note(&lock.to_string());
        print(&format!("{}\n", lock.name))
    }

    /// Whom to lock, and what to say of that choice.
    async fn target(&self, ace: &AceApi) -> anyhow::Result<(Target, Option<String>)> {
        let target = |kind, name: &str| Target { kind, name: name.into() };
        if let Some(group) = &self.group {
            let remark = (group == AUTHENTICATED_GROUP).then(|| "everybody is in that group".into());
            return Ok((target(TargetKind::Group, group), remark));
        }
        if let Some(token) = &self.token {
            let is_unknown = matches!(ace.of(TOKENS).get(token.as_str()).await, Ok(None));
            let remark = is_unknown
                .then(|| format!("the token {token} is unknown here; it is locked in case it comes"));
            return Ok((target(TargetKind::Token, token.as_str()), remark));
        }
        let typed = self.user.as_deref().unwrap_or_default();
        if self.exact {
            return Ok((target(TargetKind::User, typed), None));
        }
        let people = People::list(ace).await;
        Ok(match people.look_up(ace, typed).await? {
            Some(user) => {
                (target(TargetKind::User, &user), Some(format!("that is {}", people.describe(&user))))
            }
            None => {
                let remark = format!(
                    "{}; it is locked as typed, which is right for a JWT or certificate user",
                    people.unknown(typed)
                );
                (target(TargetKind::User, typed), Some(remark))
            }
        })
    }
}

/// One row of `lock list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    name: &'a str,
    kind: &'static str,
    target: &'a str,
    login_name: Option<&'a str>,
    state: &'static str,
    reason: Option<&'a str>,
    expires_at: Option<Timestamp>,
    created_at: Option<Timestamp>,
}

async fn list(ace: &AceApi, output: Format) -> anyhow::Result<()> {
    let (locks, people) = tokio::join!(locks::list(ace), People::list(ace));
    let locks = locks.context("cannot list the locks")?;
    let now = Timestamp::now();
    let mut rows: Vec<_> = locks.all().map(|lock| Row::new(lock, &people, now)).collect();
    rows.sort_by_key(|row| (row.created_at, row.name));
    let header = ["NAME", "KIND", "TARGET", "LOGIN", "STATE", "EXPIRES", "REASON"];
    print(&match output {
        Format::Json => terminal::json(&rows)?,
        Format::Text => terminal::table(header, rows.iter().map(Row::cells)),
    })
}

impl<'a> Row<'a> {
    fn new(lock: &'a Lock, people: &'a People, now: Timestamp) -> Self {
        let Target { kind, name: target } = &lock.target;
        Self {
            name: &lock.name,
            kind: kind.label(),
            target,
            login_name: people.login_name(target).filter(|_| *kind == TargetKind::User),
            state: if lock.is_in_force(now) { "active" } else { "expired" },
            reason: Some(&*lock.reason).filter(|reason| !reason.is_empty()),
            expires_at: lock.expires_at,
            created_at: lock.created_at,
        }
    }

    fn cells(&self) -> [String; 7] {
        [
            self.name.into(),
            self.kind.into(),
            self.target.into(),
            or_dash(self.login_name),
            self.state.into(),
            if self.expires_at.is_some() { time(self.expires_at) } else { "never".into() },
            or_dash(self.reason),
        ]
    }
}
