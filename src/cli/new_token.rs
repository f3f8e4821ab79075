//! Creating a token, for `token create` and `kubeconfig --user`.

use anyhow::Context;
use clap::error::ErrorKind;
use secrecy::SecretString;

use super::{
    flags::ClusterArgs,
    terminal,
    terminal::{SecretParser, note, print},
};
use crate::{
    common::{config::parse_reserved, util::text::printable},
    resources::{
        rancher::{ace::People, describe_user},
        tokens,
        tokens::{CreateError, Lifetime, TokenRequest},
    },
};

/// The flags that describe a new token.
#[derive(clap::Args)]
#[group(id = "token_flags")]
pub struct TokenFlags {
    /// One of the user's groups; may be repeated [default: the groups that the user has]
    #[arg(long = "group", value_name = "GROUP", value_parser = SecretParser(tokens::parse_group))]
    groups: Vec<String>,
    /// How long the token works: 30m, 8h, 90d or never
    #[arg(long, default_value = "8h", value_name = "DURATION", allow_hyphen_values = true)]
    ttl: Lifetime,
    /// What the token is for, as `token list` shows it
    #[arg(long, value_name = "TEXT", value_parser = terminal::parse_note)]
    description: Option<String>,
    /// Let --group change an existing user's groups, for all of that user's tokens
    #[arg(long, requires = "groups")]
    replace_groups: bool,
    /// A system: group that the proxy's authentication.allowReserved lists; may be repeated
    #[arg(long, value_name = "GROUP", value_parser = parse_reserved)]
    allow_reserved: Vec<String>,
}

/// Creates a token and prints the output of `present`. If printing fails, the token is revoked.
pub async fn issue(
    cluster: &ClusterArgs,
    user: String,
    token_flags: TokenFlags,
    present: impl FnOnce(&SecretString) -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let TokenFlags { mut groups, ttl, description, replace_groups, allow_reserved } = token_flags;
    groups.sort();
    groups.dedup();
    let request = TokenRequest { user, groups, replace_groups, allow_reserved, lifetime: ttl, description };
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
        issued.name,
        printable(&describe_user(&request.user, issued.login_name.as_deref())),
        issued.groups
    );
    if let Some(user) = &issued.new_user {
        let people = People::list(&ace).await;
        if let Some(namesake) = people.known_as(user).first() {
            note(&format!(
                "{user} is a new user, and not {}; a token is made only for an exact user name",
                people.describe(namesake)
            ));
        }
    }
    if let Some(error) = issued.stale_tokens {
        eprintln!(
            "warning: the user's other tokens go back to their old groups if Rancher deletes the attribute; revoke them, or run this with permission to list and patch tokens: {error}"
        );
    }
    Ok(())
}
