//! `ace-proxy lock check`, which fails unless it has observed that a user is blocked.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;

use super::{
    contexts::{ContextsOutput, Done},
    flags::ClusterArgs,
    terminal::{SecretParser, parse_user, print},
};
use crate::{
    common::{
        identity::Claims,
        util::text::{printable, some_of},
    },
    resources::{
        locks,
        locks::{CredentialFacts, KnownNames},
        rancher::ace::{AceApi, People},
        sessions, tokens,
        tokens::Filter,
    },
};

#[derive(clap::Args)]
pub struct Check {
    /// A user name, a login name or a principal
    #[arg(long, value_parser = SecretParser(parse_user))]
    user: String,
    /// Treat --user as a user name, even if this cluster does not know the user
    #[arg(long)]
    exact: bool,
    /// Check that the user stays blocked when the locks are deleted: no token works, and sign-in is refused
    #[arg(long)]
    without_locks: bool,
    #[command(flatten)]
    several: ContextsOutput,
}

impl Check {
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<ExitCode> {
        let Some(contexts) = self.several.contexts.select(cluster)? else {
            return self.run_in(&cluster.connect().await?).await.map(|()| ExitCode::SUCCESS);
        };
        let in_cluster = async |ace: &AceApi, user: &str| {
            self.check(ace, &People::list(ace).await, user).await.map(Done::saying)
        };
        let report = match self.exact {
            true => contexts.run(async |ace| in_cluster(ace, &self.user).await).await,
            false => contexts.run_for_user(&self.user, in_cluster).await,
        };
        report.finish(self.several.output)
    }

    async fn run_in(&self, ace: &AceApi) -> anyhow::Result<()> {
        let known = KnownNames::read(ace).await;
        let user = if self.exact { Some(self.user.clone()) } else { known.resolve_user(&self.user).await? };
        let Some(user) = user else {
            bail!("{}. If that is a user name, pass --exact", known.people.explain_not_found(&self.user));
        };
        print(&format!("{}\n", printable(&self.check(ace, &known.people, &user).await?)))
    }

    /// Returns a sentence that says why the user is out.
    async fn check(&self, ace: &AceApi, people: &People, user: &str) -> anyhow::Result<String> {
        let described = people.describe(user);
        let why_out = if self.without_locks {
            check_no_way_in(ace, people, user).await
        } else {
            check_locked(ace, people, user).await
        };
        let why_out = why_out.with_context(|| format!("{described} may still get in"))?;
        check_no_sessions(ace, user).await.with_context(|| format!("{described} may still be connected"))?;
        Ok(format!("{described} is out: {why_out}, and no session is open"))
    }
}

async fn check_locked(ace: &AceApi, people: &People, user: &str) -> anyhow::Result<String> {
    let locks = locks::list(ace).await.context("cannot list the locks")?;
    let claims = Claims::new(user, [""; 0])?;
    let find = |credential| locks.find(&claims, credential, |user| people.records(user), Timestamp::now());
    let lock = find(CredentialFacts::FUTURE).with_context(|| match find(CredentialFacts::default()) {
        Some(lock) => format!("the lock {} stops only their older credentials", lock.name),
        None => "no lock in force is on them, or on a group of theirs".into(),
    })?;
    let end = lock.expires_at.map(|end| format!(" until {end:.0}")).unwrap_or_default();
    Ok(format!("the lock {} stops them{end}", lock.name))
}

async fn check_no_way_in(ace: &AceApi, people: &People, user: &str) -> anyhow::Result<String> {
    if let Some(error) = &people.unreadable {
        bail!("{error}");
    }
    // A token that claims a reserved name works wherever the proxy allows that name.
    let states = ["active", "locked", "reserved", "unknown"].map(String::from).into();
    let listing =
        tokens::list(ace, &Filter { user: Some(user.into()), states, unused_for: None }, &[]).await?;
    let theirs = listing.tokens.iter().filter(|token| token.user.as_deref() == Some(user));
    let working: Vec<_> = theirs.map(|token| &token.name).collect();
    ensure!(
        working.is_empty(),
        "they have tokens that are neither revoked nor disabled: {}",
        some_of(&working)
    );
    let records = people.records(user);
    let may_sign_in =
        records.entry.is_some_and(|entry| entry.enabled) && records.attribute.is_none_or(|user| user.enabled);
    ensure!(!may_sign_in, "the directory has them as an active member; deactivate them in Rancher");
    Ok("they have no token that works, and cannot sign in as a Rancher user".into())
}

async fn check_no_sessions(ace: &AceApi, user: &str) -> anyhow::Result<()> {
    let open = sessions::list(ace).await?.open;
    let theirs = open.iter().filter(|session| session.user.as_deref() == Some(user));
    let ids: Vec<_> = theirs.map(|session| &session.id).collect();
    ensure!(ids.is_empty(), "they have open sessions, which `ace-proxy session end` ends: {}", some_of(&ids));
    Ok(())
}
