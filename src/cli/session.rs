//! `ace-proxy session`.

use std::process::ExitCode;

use super::{
    flags::ClusterArgs,
    terminal,
    terminal::{Format, note, or_dash, print, time},
};
use crate::{
    common::util::text::printable,
    resources::{
        rancher::ace::{AceApi, People},
        sessions,
        sessions::{Session, SessionListing},
    },
};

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
    },
}

impl Args {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let ace = self.cluster.connect().await?;
        match self.action {
            Action::List { user, output } => list(&ace, user.as_deref(), output).await?,
            Action::End { id, reason } => {
                let session = sessions::end(&ace, &id, &reason.unwrap_or_default()).await?;
                print(&format!("ended {id} of {}\n", printable(&session.who())))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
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
        note(&format!(
            "not shown, since by this machine's clock their replica has stopped answering: {abandoned}"
        ));
    }
    let header = ["ID", "USER", "LOGIN", "SOURCE", "KIND", "POD", "STARTED", "REPLICA"];
    print(&match output {
        Format::Json => terminal::json(&open)?,
        Format::Text => terminal::table(header, open.into_iter().map(row)),
    })?;
    // An empty list for a misspelled name must not suggest that the user has no sessions.
    not_found.map_or(Ok(()), |why| Err(anyhow::anyhow!(why)))
}

fn row(session: Session) -> [String; 8] {
    [
        session.id,
        or_dash(session.user),
        or_dash(session.login_name),
        session.source,
        session.kind,
        format!("{}/{}", session.namespace, session.pod),
        time(Some(session.started_at)),
        session.replica,
    ]
}
