//! `ace-proxy recording`.

use std::{
    io::{self, BufWriter},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, bail, ensure};

use super::{
    flags::Period,
    terminal,
    terminal::{Format, note, or_dash, print, time},
};
use crate::{
    common::{
        config::{Config, Overrides},
        util::files::Files,
    },
    dataplane::recording::{Archive, ArchiveError, Recorded},
};

/// List and print the recordings of execs and attaches; run this command where their directory is mounted
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  kubectl -n cattle-system exec deploy/ace-proxy -- ace-proxy recording list --user alice@example.com --since 7d
  kubectl -n cattle-system exec deploy/ace-proxy -- ace-proxy recording cat 7c9e6679-7425-40de-944b-e07fc1f90ae7 > a.cast")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The directory of recordings
    #[arg(long, global = true, value_name = "FOLDER", default_value = "/var/lib/ace-proxy/recordings")]
    path: PathBuf,
    /// The proxy's config file, whose recording.path is read in place of --path
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "path")]
    config: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the recorded sessions, oldest first
    #[command(
        after_help = "Example:\n  ace-proxy recording list --pod payments/api-0 --since 2027-01-04 -o json"
    )]
    List(List),
    /// Print a session's files as one asciicast
    #[command(
        after_help = "Example:\n  ace-proxy recording cat 7c9e6679-7425-40de-944b-e07fc1f90ae7 > a.cast"
    )]
    Cat {
        /// The session's id, or the file name in its audit record
        id: String,
    },
}

#[derive(clap::Args)]
struct List {
    /// List only the sessions of this user name or login name, and of callers who impersonated that user
    #[arg(long)]
    user: Option<String>,
    /// List only the sessions in this pod
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pod: Option<String>,
    #[command(flatten)]
    period: Period,
    /// List at most this many of the newest sessions
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    limit: usize,
    /// Print a table, or JSON for scripts
    #[arg(long, short, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let archive = Archive(match &self.config {
            Some(file) => {
                let (config, _) = Config::load(Some(file), &Overrides::default(), &mut Files::default())?;
                config.recording.with_context(|| format!("{} has no recording section", file.display()))?.path
            }
            None => self.path,
        });
        match self.action {
            Action::List(list) => list.run(&archive)?,
            Action::Cat { id } => match archive.join(&id, &mut BufWriter::new(io::stdout().lock())) {
                Err(ArchiveError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => {}
                joined => {
                    let missing = joined?;
                    ensure!(
                        missing.is_empty(),
                        "the recording is not whole: its parts {missing:?} have been deleted"
                    );
                }
            },
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl List {
    fn run(self, archive: &Archive) -> anyhow::Result<()> {
        let listing = archive.list(self.limit, |recorded| self.matches(recorded))?;
        if listing.more > 0 {
            note(&format!(
                "older sessions that match too: {}; narrow the time, or raise --limit",
                listing.more
            ));
        }
        if listing.sessions.is_empty() {
            note(&format!("no recording in {} matches", archive.0.display()));
        }
        let header = ["ID", "STARTED", "USER", "LOGIN", "KIND", "POD", "BYTES", "COMMAND"];
        print(&match self.output {
            Format::Json => terminal::json(&listing.sessions)?,
            Format::Text => terminal::table(header, listing.sessions.into_iter().map(row)),
        })?;
        if let Some((count, error)) = listing.unreadable {
            bail!("the list leaves out {count} unreadable file(s): {error}");
        }
        Ok(())
    }

    fn matches(&self, Recorded { session, last_written_at, .. }: &Recorded) -> bool {
        let names = [&session.user, &session.login_name, &session.acting_as];
        let has_name = |wanted: &str| {
            names.into_iter().flatten().any(|name| name.to_lowercase() == wanted.to_lowercase())
        };
        let is_in =
            |pod: &str| pod == session.pod || pod.split_once('/') == Some((&session.namespace, &session.pod));
        self.user.as_deref().is_none_or(has_name)
            && self.pod.as_deref().is_none_or(is_in)
            && self.period.overlaps(session.started_at, *last_written_at)
    }
}

fn row(Recorded { session, command, bytes, .. }: Recorded) -> [String; 8] {
    [
        session.id,
        time(Some(session.started_at)),
        or_dash(session.user),
        or_dash(session.login_name),
        session.kind,
        format!("{}/{}", session.namespace, session.pod),
        bytes.to_string(),
        or_dash((!command.is_empty()).then(|| command.join(" "))),
    ]
}
