use std::process::ExitCode;

use anyhow::Context;
use clap::error::ErrorKind;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::{
    cluster::ClusterArgs,
    output::{Format, print},
    reserved::ReservedArgs,
    terminal::{self, SecretParser},
};
use crate::{
    config::parse_reserved,
    rancher::ace::AceApi,
    tokens::{self, CreateError, Lifetime, Listing, Summary, TokenName, TokenRequest},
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
        /// Who the token acts as; RBAC decides what that user may do
        #[arg(long, value_parser = SecretParser(tokens::parse_user))]
        user: String,
        #[command(flatten)]
        token_flags: TokenFlags,
    },
    /// List the tokens, without their hashes
    #[command(after_help = "Example:\n  ace-proxy token list --user u-ops -o json")]
    List {
        /// Only this user's tokens
        #[arg(long)]
        user: Option<String>,
        #[command(flatten)]
        reserved: ReservedArgs,
        /// A table, or JSON for scripts
        #[arg(long, short, default_value = "text", value_name = "FORMAT")]
        output: Format,
    },
    /// Delete a token and its Secret, which also ends its open streams
    #[command(after_help = "Example:\n  ace-proxy token revoke ace-3f9a1c07be52")]
    Revoke {
        /// NAME, ext/NAME or a whole NAME:SECRET
        #[arg(value_parser = SecretParser(str::parse::<TokenName>))]
        name: TokenName,
    },
}

/// The flags that shape a new token, here and in `kubeconfig --user`.
#[derive(clap::Args)]
#[group(id = "token_flags")]
pub struct TokenFlags {
    /// A group of the user's; repeat for more [default: the groups that the user has]
    #[arg(long = "group", value_name = "GROUP", value_parser = SecretParser(tokens::parse_group))]
    groups: Vec<String>,
    /// How long the token works: 30m, 8h, 90d or never
    #[arg(long, default_value = "8h", value_name = "DURATION", allow_hyphen_values = true)]
    ttl: Lifetime,
    /// Let --group change an existing user's groups, for all of that user's tokens
    #[arg(long, requires = "groups")]
    replace_groups: bool,
    /// A system: group that the proxy's authentication.allowReserved lists; repeat for more
    #[arg(long, value_name = "GROUP", value_parser = parse_reserved)]
    allow_reserved: Vec<String>,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self.action {
            Action::Create { user, token_flags } => {
                issue(&self.cluster, user, token_flags, |token| Ok(format!("{}\n", token.expose_secret())))
                    .await?;
            }
            Action::List { user, reserved, output } => {
                list(&self.cluster.connect().await?, user, &reserved.allow_reserved, output).await?
            }
            Action::Revoke { name } => revoke(&self.cluster.connect().await?, &name).await?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Creates a token and prints what `present` makes of it. If that fails, the token is taken back.
pub async fn issue(
    cluster: &ClusterArgs,
    user: String,
    token_flags: TokenFlags,
    present: impl FnOnce(&SecretString) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let TokenFlags { mut groups, ttl, replace_groups, allow_reserved } = token_flags;
    groups.sort();
    groups.dedup();
    let request = TokenRequest { user, groups, replace_groups, allow_reserved, lifetime: ttl };
    if let Err(error) = request.admit(&request.groups) {
        clap::Error::raw(ErrorKind::ValueValidation, format!("{}\n", CreateError::Reserved(error))).exit();
    }
    let ace = cluster.connect().await?;
    let issued = tokens::create(&ace, &request).await?;
    if let Err(error) = present(&issued.bearer).and_then(|text| print(&text)) {
        let withdrawn = tokens::withdraw(&ace, &issued).await;
        withdrawn.with_context(|| format!("{error}, and the token {} is left behind", issued.name))?;
        return Err(error);
    }
    let end = issued.expires_at.map_or("never expires".into(), |end| format!("expires at {end}"));
    eprintln!(
        "created the token {} for {} with the groups {:?}; it {end}",
        issued.name, request.user, issued.groups
    );
    if let Some(error) = issued.stale_tokens {
        eprintln!(
            "warning: the user's other tokens go back to their old groups if Rancher deletes the attribute; revoke them, or run this with the rights to list and patch tokens: {error}"
        );
    }
    Ok(())
}

async fn list(
    ace: &AceApi,
    user: Option<String>,
    allow_reserved: &[String],
    output: Format,
) -> anyhow::Result<()> {
    let Listing { tokens: summaries, unreadable } =
        tokens::list(ace, user.as_deref(), allow_reserved).await.context("cannot list the tokens")?;
    if let Some(error) = unreadable {
        eprintln!("note: no token can be said to be active: {error}");
    }
    let header = ["NAME", "USER", "STATE", "EXPIRES", "LAST-USED", "MANAGED-BY"];
    print(&match output {
        Format::Json => terminal::json(&summaries)?,
        Format::Text => terminal::table(header, summaries.into_iter().map(row)),
    })
}

fn row(token: Summary) -> [String; 6] {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.0}"));
    let expires = time(token.expires_at).or_else(|| (token.state != "malformed").then(|| "never".into()));
    [
        token.name,
        or_dash(token.user),
        token.state.into(),
        or_dash(expires),
        or_dash(time(token.last_used_at)),
        or_dash(token.managed_by),
    ]
}

async fn revoke(ace: &AceApi, name: &TokenName) -> anyhow::Result<()> {
    let revoked = tokens::revoke(ace, name).await?;
    print(&format!("revoked {name}\n"))?;
    if revoked.spared_secret {
        eprintln!("note: the Secret {name} holds something other than a token's hash, and was left");
    }
    if revoked.was_mirrored {
        eprintln!("note: if this token came from Rancher, delete it there too, or it may be mirrored again");
    }
    Ok(())
}
