//! `ace-proxy token`.

use std::{process::ExitCode, time::Duration};

use anyhow::Context;
use clap::ArgGroup;
use secrecy::ExposeSecret;

use super::{
    contexts::{Contexts, ContextsArgs, ContextsOutput, Done, Listed},
    flags::{ClusterArgs, ReservedArgs},
    new_token::{TokenFlags, issue},
    terminal::{Format, SecretParser, note, or_dash, print, time},
};
use crate::{
    common::{config::parse_duration, util::text::some_of},
    resources::{
        rancher::{TokenName, ace::AceApi},
        tokens,
        tokens::{Filter, RevokeError, TokenList, TokenSummary},
    },
};

const MAY_RETURN: &str = "if a token came from Rancher, delete it there too, or it may be mirrored again; `ace-proxy lock create` holds either way";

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
        #[command(flatten)]
        contexts: ContextsArgs,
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
        #[command(flatten)]
        several: ContextsOutput,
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
            Action::List { user, states, unused_for, reserved, output, contexts } => {
                let filter = Filter { user, states, unused_for };
                if let Some(contexts) = contexts.select(&self.cluster)? {
                    return list_in_each(&contexts, &filter, &reserved.allow_reserved, output).await;
                }
                list(&self.cluster.connect().await?, &filter, &reserved.allow_reserved, output).await?;
            }
            Action::Revoke { name, user, several } => {
                let user = user.unwrap_or_default();
                match (several.contexts.select(&self.cluster)?, name) {
                    (Some(contexts), name) => {
                        return revoke_in_each(&contexts, name, &user, several.output).await;
                    }
                    (None, Some(name)) => revoke(&self.cluster.connect().await?, &[name]).await?,
                    (None, None) => revoke_users(&self.cluster.connect().await?, &user).await?,
                }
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
    doubt(&listing).iter().for_each(|doubt| note(doubt));
    TokenSummary::print_all(&listing.tokens, output)?;
    // An empty list for a misspelled name must not suggest that the user has no tokens.
    listing.unknown_user.map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))
}

async fn list_in_each(
    contexts: &Contexts,
    filter: &Filter,
    allow_reserved: &[String],
    output: Format,
) -> anyhow::Result<ExitCode> {
    let in_cluster = async |ace: &AceApi, user: Option<&str>| {
        let filter = Filter { user: user.map(String::from), states: filter.states.clone(), ..*filter };
        let listing = tokens::list(ace, &filter, allow_reserved).await.context("cannot list the tokens")?;
        let doubt = doubt(&listing).map(|doubt| format!("; {doubt}")).unwrap_or_default();
        Ok(Done::saying(format!("tokens: {}{doubt}", listing.tokens.len())).with_rows(&listing.tokens))
    };
    let report = match &filter.user {
        Some(typed) => {
            contexts.run_for_user(typed, async |ace, user| in_cluster(ace, Some(user)).await).await
        }
        None => contexts.run(async |ace| in_cluster(ace, None).await).await,
    };
    report.finish(output)
}

/// Returns what could not be read to determine the tokens' states.
fn doubt(listing: &TokenList) -> Option<String> {
    let of_locks = |error| format!("an active token may be locked, since the locks cannot be read: {error}");
    let of_all = |error| format!("no token can be said to be active: {error}");
    listing.unreadable.as_ref().map(of_all).or_else(|| listing.unreadable_locks.as_ref().map(of_locks))
}

impl Listed<9> for TokenSummary {
    const HEADER: [&str; 9] =
        ["NAME", "USER", "STATE", "EXPIRES", "LAST-USED", "MANAGED-BY", "LOGIN", "CREATED-BY", "DESCRIPTION"];

    fn cells(&self) -> [String; 9] {
        let is_endless = self.expires_at.is_none() && self.state != "malformed";
        [
            self.name.clone(),
            or_dash(self.user.as_ref()),
            self.state.into(),
            if is_endless { "never".into() } else { time(self.expires_at) },
            time(self.last_used_at),
            or_dash(self.managed_by.as_ref()),
            or_dash(self.login_name.as_ref()),
            or_dash(self.created_by.as_ref()),
            or_dash(self.description.as_ref()),
        ]
    }
}

/// Revokes the token `name` in every cluster, or without a name all tokens of the user `typed`.
async fn revoke_in_each(
    contexts: &Contexts,
    name: Option<TokenName>,
    typed: &str,
    output: Format,
) -> anyhow::Result<ExitCode> {
    let in_cluster = async |ace: &AceApi, names: &[TokenName]| {
        let (mut revoked, mut failures) = (Vec::new(), Vec::new());
        for name in names {
            match tokens::revoke(ace, name).await {
                Ok(_) => revoked.push(name.as_str()),
                Err(RevokeError::Unknown(..)) => {}
                Err(error) => failures.push(error.to_string()),
            }
        }
        let done = Done::saying(match (&failures[..], &revoked[..]) {
            ([], []) => "has nothing to revoke".into(),
            ([], _) => format!("revoked {}", some_of(&revoked)),
            _ => some_of(&failures),
        });
        Ok(done.with_items(&revoked).absent_if(revoked.is_empty()).missed_if(!failures.is_empty()))
    };
    let report = match name {
        Some(name) => {
            let names = [name];
            contexts.run(async |ace| in_cluster(ace, &names).await).await.expecting("that token")
        }
        None => {
            let of_user = async |ace: &AceApi, user: &str| {
                in_cluster(ace, &tokens::of_user_name(ace, user).await?).await
            };
            contexts.run_for_user(typed, of_user).await
        }
    };
    note(MAY_RETURN);
    report.finish(output)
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
        note(MAY_RETURN);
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
