//! `ace-proxy session`.

use std::process::ExitCode;

use super::{
    contexts::{Contexts, ContextsArgs, ContextsOutput, Done, Listed},
    flags::ClusterArgs,
    terminal,
    terminal::{Format, note, or_dash, print, time},
};
use crate::{
    common::util::text::printable,
    resources::{
        rancher::ace::{AceApi, People},
        sessions,
        sessions::{Session, SessionError, SessionListing},
    },
};

const ABANDONED: &str = "not shown, since by this machine's clock their replica has stopped answering";

/// List and end the open execs, attaches and port-forwards of every replica
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy session list
  ace-proxy session end 7c9e6679-7425-40de-944b-e07fc1f90ae7")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open sessions
    #[command(after_help = "Example:\n  ace-proxy session list --user alice@example.com -o json")]
    List {
        /// List only this user's sessions: a user name, a login name or a principal
        #[arg(long)]
        user: Option<String>,
        /// Print a table, or JSON for scripts
        #[arg(long, short, default_value = "text", value_name = "FORMAT")]
        output: Format,
        #[command(flatten)]
        contexts: ContextsArgs,
    },
    /// End a session; only a lock prevents its user from opening another
    #[command(
        after_help = "Example:\n  ace-proxy session end 7c9e6679-7425-40de-944b-e07fc1f90ae7 --reason 'wrong cluster'"
    )]
    End {
        id: String,
        /// The reason, which the user's kubectl prints
        #[arg(long, value_name = "TEXT", value_parser = terminal::parse_note)]
        reason: Option<String>,
        #[command(flatten)]
        several: ContextsOutput,
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let cluster = &self.cluster;
        match self.action {
            Action::List { user, output, contexts } => match contexts.select(cluster)? {
                Some(contexts) => return list_in_each(&contexts, user.as_deref(), output).await,
                None => list(&cluster.connect().await?, user.as_deref(), output).await?,
            },
            Action::End { id, reason, several } => {
                let end = async |ace: &AceApi| {
                    let session = sessions::end(ace, &id, reason.as_deref().unwrap_or_default()).await?;
                    Ok(format!("ended {id} of {}", printable(&session.who())))
                };
                if let Some(contexts) = several.contexts.select(cluster)? {
                    let in_cluster = async |ace: &AceApi| match end(ace).await {
                        Err(SessionError::Unknown(..)) => {
                            Ok(Done::saying("has no such session").absent_if(true))
                        }
                        ended => Ok(Done::saying(ended?)),
                    };
                    return contexts.run(in_cluster).await.expecting("that session").finish(several.output);
                }
                print(&format!("{}\n", end(&cluster.connect().await?).await?))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn list_in_each(contexts: &Contexts, typed: Option<&str>, output: Format) -> anyhow::Result<ExitCode> {
    let in_cluster = async |ace: &AceApi, user: Option<&str>| {
        let SessionListing { mut open, abandoned } = sessions::list(ace).await?;
        open.retain(|session| user.is_none() || session.user.as_deref() == user);
        let hidden = if abandoned > 0 { format!("; {ABANDONED}: {abandoned}") } else { String::new() };
        Ok(Done::saying(format!("sessions: {}{hidden}", open.len())).with_rows(&open))
    };
    let report = match typed {
        Some(typed) => {
            contexts.run_for_user(typed, async |ace, user| in_cluster(ace, Some(user)).await).await
        }
        None => contexts.run(async |ace| in_cluster(ace, None).await).await,
    };
    report.finish(output)
}

async fn list(ace: &AceApi, typed: Option<&str>, output: Format) -> anyhow::Result<()> {
    let SessionListing { mut open, abandoned } = sessions::list(ace).await?;
    let mut not_found = None;
    if let Some(typed) = typed {
        let people = People::list(ace).await;
        let user =
            people.resolve(typed, open.iter().any(|session| session.user.as_deref() == Some(typed)))?;
        not_found = user.is_none().then(|| people.explain_not_found(typed));
        open.retain(|session| user.is_some() && session.user == user);
    }
    if abandoned > 0 {
        note(&format!("{ABANDONED}: {abandoned}"));
    }
    Session::print_all(&open, output)?;
    // An empty list for a misspelled name must not suggest that the user has no sessions.
    not_found.map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))
}

impl Listed<8> for Session {
    const HEADER: [&str; 8] = ["ID", "USER", "LOGIN", "SOURCE", "KIND", "POD", "STARTED", "REPLICA"];

    fn cells(&self) -> [String; 8] {
        [
            self.id.clone(),
            or_dash(self.user.as_ref()),
            or_dash(self.login_name.as_ref()),
            self.source.clone(),
            self.kind.clone(),
            format!("{}/{}", self.namespace, self.pod),
            time(Some(self.started_at)),
            self.replica.clone(),
        ]
    }
}
