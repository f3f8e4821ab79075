//! `ace-proxy lock create`.

use std::process::ExitCode;

use anyhow::bail;
use jiff::Timestamp;

use super::{
    contexts::{Contexts, ContextsOutput, Done},
    flags::{ClusterArgs, parse_moment},
    terminal,
    terminal::{SecretParser, note, parse_user, print},
};
use crate::{
    common::{identity::AUTHENTICATED_GROUP, util::names::random_hex},
    resources::{
        locks,
        locks::{Ensured, KnownNames, Lock, Target, TargetKind},
        rancher::{
            TokenName,
            ace::{AceApi, TOKENS},
        },
        tokens,
        tokens::Lifetime,
    },
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Create {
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
    /// Stop only the tokens, certificates and sign-ins from before this time, and let a new login in: now, an
    /// age such as 2h, or an RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_issue_time, conflicts_with = "token")]
    issued_before: Option<Timestamp>,
    #[command(flatten)]
    several: ContextsOutput,
}

fn parse_issue_time(text: &str) -> Result<Timestamp, &'static str> {
    let time = if text.eq_ignore_ascii_case("now") { Ok(Timestamp::now()) } else { parse_moment(text) };
    let whole_seconds = time.ok().and_then(|time| Timestamp::from_second(time.as_second()).ok());
    whole_seconds.ok_or("write now, an age such as 2h, or a time such as 2027-01-04T09:30:00Z")
}

/// The result of looking up the name that is to be locked.
enum NameCheck {
    /// The name is known, or the operator passed `--exact`. The string is an optional note for the operator.
    Accepted(Option<String>),
    /// The lock may match nobody, for the given reason.
    Unconfirmed(String),
}

impl Create {
    pub async fn run(self, cluster: &ClusterArgs) -> anyhow::Result<ExitCode> {
        match self.several.contexts.select(cluster)? {
            Some(contexts) => self.run_in_each(&contexts).await,
            None => self.run_in(&cluster.connect().await?).await.map(|()| ExitCode::SUCCESS),
        }
    }

    /// Returns the target as it was typed.
    fn target(&self) -> Target {
        match (&self.token, &self.group) {
            (Some(token), _) => Target { kind: TargetKind::Token, name: token.as_str().into() },
            (_, Some(group)) => Target { kind: TargetKind::Group, name: group.as_str().into() },
            _ => Target { kind: TargetKind::User, name: self.user.as_deref().unwrap_or_default().into() },
        }
    }

    /// Returns the lock to write in this cluster.
    async fn lock_on(&self, ace: &AceApi, target: Target, now: Timestamp) -> Lock {
        Lock {
            name: format!("lock-{}", random_hex::<6>()).into(),
            is_exact: self.exact && target.kind == TargetKind::User,
            target,
            defect: None,
            reason: self.reason.as_deref().unwrap_or_default().into(),
            expires_at: self.lifetime.and_then(|lifetime| lifetime.end(now)),
            issued_before: self.issued_before,
            created_at: None,
            // A lock is urgent, so the lock is written even if its creator cannot be determined.
            created_by: ace.client.whoami().await.ok().flatten().map(Box::from),
        }
    }

    async fn run_in_each(&self, contexts: &Contexts) -> anyhow::Result<ExitCode> {
        let now = Timestamp::now();
        let write = async |ace: &AceApi, target: Target| {
            let lock = self.lock_on(ace, target, now).await.with_stable_name();
            let verb = match locks::ensure(ace, &lock).await? {
                Ensured::Created => "created",
                Ensured::Unchanged => "already has",
                Ensured::Replaced => "extended",
            };
            anyhow::Ok(Done::saying(format!("{verb} {}", lock.name)).with_items(&[lock.name]))
        };
        let target = self.target();
        let report = if target.kind == TargetKind::User && !self.exact {
            let on_user = |user: &str| Target { kind: TargetKind::User, name: user.into() };
            contexts.run_for_user(&target.name, async |ace, user| write(ace, on_user(user)).await).await
        } else {
            let in_cluster = async |ace: &AceApi| {
                let (done, looked_up) = tokio::join!(write(ace, self.target()), self.look_up(ace));
                Ok(done?.absent_if(!matches!(looked_up, Ok((_, NameCheck::Accepted(_))))))
            };
            contexts.run(in_cluster).await.expecting(&target.to_string())
        };
        if let Some(time) = self.issued_before {
            note(&format!("to run this again without stopping newer logins, pass --issued-before {time}"));
        }
        report.finish(self.several.output)
    }

    async fn run_in(&self, ace: &AceApi) -> anyhow::Result<()> {
        let (looked_up, lock) =
            tokio::join!(self.look_up(ace), self.lock_on(ace, self.target(), Timestamp::now()));
        let (target, lookup) = looked_up?;
        let lock = Lock { target, ..lock };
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
        let target = self.target();
        if let Some(token) = &self.token {
            let is_unknown = matches!(ace.of(TOKENS).get(token.as_str()).await, Ok(None));
            let remark = is_unknown
                .then(|| format!("the token {token} is unknown here; it is locked in case it comes"));
            return Ok((target, NameCheck::Accepted(remark)));
        }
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
