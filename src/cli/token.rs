//! `ace-proxy token`.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use clap::ArgGroup;
use secrecy::ExposeSecret;

use super::{
    flags::{ClusterArgs, ReservedArgs},
    new_token::{TokenFlags, issue},
    terminal,
    terminal::{Format, SecretParser, note, or_dash, print, time},
};
use crate::{
    common::{config::parse_duration, util::text::some_of},
    resources::{
        rancher::{TokenName, ace::AceApi},
        tokens,
        tokens::{Filter, TokenSummary},
    },
};

/// Create, list and revoke tokens, with or without Rancher
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy token create --user u-ops --group on-call --ttl 1h
  ace-proxy token list
  ace-proxy token revoke ace-3f9a1c07be52")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a token and print it as NAME:SECRET; only its hash is stored
    #[command(
        after_help = "Example:\n  TOKEN=$(ace-proxy token create --user u-ops --group on-call --ttl 1h)"
    )]
    Create {
        /// The user whom the token authenticates; RBAC decides what that user may do
        #[arg(long, value_parser = SecretParser(tokens::parse_user))]
        user: String,
        #[command(flatten)]
        token_flags: TokenFlags,
    },
    /// List the tokens, without their hashes
    #[command(after_help = "Example:\n  ace-proxy token list --user u-ops -o json")]
    List {
        /// List only this user's tokens: a user name, a login name or a principal
        #[arg(long)]
        user: Option<String>,
        /// List only tokens in this state; may be repeated
        #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = tokens::STATES)]
        states: Vec<String>,
        /// List only tokens that have not been used for this long, such as 30d
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        unused_for: Option<Duration>,
        #[command(flatten)]
        reserved: ReservedArgs,
        /// Print a table, or JSON for scripts
        #[arg(long, short, default_value = "text", value_name = "FORMAT")]
        output: Format,
    },
    /// Delete a token and its Secret, which also ends its open streams
    #[command(
        after_help = "Examples:\n  ace-proxy token revoke ace-3f9a1c07be52\n  ace-proxy token revoke --user alice@example.com"
    )]
    #[command(group = ArgGroup::new("which").required(true))]
    Revoke {
        /// NAME, ext/NAME or a whole NAME:SECRET
        #[arg(group = "which", value_parser = SecretParser(str::parse::<TokenName>))]
        name: Option<TokenName>,
        /// Revoke all of this user's tokens: a user name, a login name or a principal
        #[arg(long, group = "which")]
        user: Option<String>,
    },
    /// Delete the expired tokens that `token create` made
    #[command(after_help = "Example:\n  ace-proxy token prune --dry-run")]
    Prune {
        /// Print the tokens without deleting them
        #[arg(long)]
        dry_run: bool,
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.action {
            Action::Create { user, token_flags } => {
                issue(&self.cluster, user, token_flags, |token| Ok(format!("{}\n", token.expose_secret())))
                    .await?;
            }
            Action::List { user, states, unused_for, reserved, output } => {
                let filter = Filter { user, states, unused_for };
                list(&self.cluster.connect().await?, &filter, &reserved.allow_reserved, output).await?;
            }
            Action::Revoke { name: Some(name), .. } => {
                revoke(&self.cluster.connect().await?, &[name]).await?
            }
            Action::Revoke { user, .. } => {
                revoke_users(&self.cluster.connect().await?, &user.unwrap_or_default()).await?
            }
            Action::Prune { dry_run } => prune(&self.cluster.connect().await?, dry_run).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn list(
    ace: &AceApi,
    filter: &Filter,
    allow_reserved: &[String],
    output: Format,
) -> anyhow::Result<()> {
    let listing = tokens::list(ace, filter, allow_reserved).await.context("cannot list the tokens")?;
    if let Some(error) = listing.unreadable {
        note(&format!("no token can be said to be active: {error}"));
    } else if let Some(error) = listing.unreadable_locks {
        note(&format!("an active token may be locked, since the locks cannot be read: {error}"));
    }
    let header =
        ["NAME", "USER", "STATE", "EXPIRES", "LAST-USED", "MANAGED-BY", "LOGIN", "CREATED-BY", "DESCRIPTION"];
    print(&match output {
        Format::Json => terminal::json(&listing.tokens)?,
        Format::Text => terminal::table(header, listing.tokens.into_iter().map(row)),
    })?;
    // An empty list for a misspelled name must not suggest that the user has no tokens.
    listing.unknown_user.map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))
}

fn row(token: TokenSummary) -> [String; 9] {
    let is_endless = token.expires_at.is_none() && token.state != "malformed";
    [
        token.name,
        or_dash(token.user),
        token.state.into(),
        if is_endless { "never".into() } else { time(token.expires_at) },
        time(token.last_used_at),
        or_dash(token.managed_by),
        or_dash(token.login_name),
        or_dash(token.created_by),
        or_dash(token.description),
    ]
}

/// Revokes each token, and continues with the remaining tokens if one fails.
async fn revoke(ace: &AceApi, names: &[TokenName]) -> anyhow::Result<()> {
    let mut failures = Vec::new();
    let mut was_mirrored = false;
    for name in names {
        match tokens::revoke(ace, name).await {
            Ok(revoked) => {
                print(&format!("revoked {name}\n"))?;
                if revoked.spared_secret {
                    note(&format!(
                        "the Secret {name} holds something other than a token's hash, and was left"
                    ));
                }
                was_mirrored |= revoked.was_mirrored;
            }
            Err(error) => failures.push(error.to_string()),
        }
    }
    if was_mirrored {
        note(
            "if a token came from Rancher, delete it there too, or it may be mirrored again; `ace-proxy lock create` holds either way",
        );
    }
    anyhow::ensure!(failures.is_empty(), "{}", some_of(&failures));
    Ok(())
}

async fn revoke_users(ace: &AceApi, typed: &str) -> anyhow::Result<()> {
    let (user, names) = tokens::of_user(ace, typed).await?;
    note(&format!("tokens of {user}: {}", names.len()));
    note(
        "that does not stop them from signing in; `ace-proxy lock check --user NAME` says whether they are out",
    );
    revoke(ace, &names).await
}

async fn prune(ace: &AceApi, dry_run: bool) -> anyhow::Result<()> {
    let names = tokens::expired_local(ace).await?;
    if names.is_empty() {
        note("no local token has expired");
    }
    if dry_run {
        return print(&names.iter().map(|name| format!("would revoke {name}\n")).collect::<String>());
    }
    revoke(ace, &names).await
}
