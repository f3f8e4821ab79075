//! `ace-proxy audit`.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use jiff::Timestamp;

use super::{
    flags::Period,
    terminal,
    terminal::{Format, note, print, time},
};
use crate::{
    common::util::text::printable,
    dataplane::audit::{Line, LoggedRequest, SummaryKind},
};

/// Show what users did, from an audit log in either format
///
/// The command shows writes, reads of Secrets, execs, attaches, port-forwards and proxied requests, in the
/// order of the input.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ace-proxy audit --user alice@example.com --since 7d /var/log/ace-proxy
  kubectl -n cattle-system logs -l app.kubernetes.io/component=proxy --tail=-1 | ace-proxy audit --user u-abc123")]
pub struct Args {
    /// Log files or directories of log files; - is standard input. Lines that are not audit records are
    /// skipped
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Show only the requests of this user name, login name or principal, and of callers who impersonated
    /// that user
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Also show all other reads
    #[arg(long)]
    all: bool,
    /// Print a line of text for each request, or the whole record as a line of JSON
    #[arg(long, short, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut oldest = Timestamp::MAX;
        for path in &self.files {
            self.read(path, &mut oldest).with_context(|| format!("cannot read {}", path.display()))?;
        }
        // An empty result from the wrong input must not suggest that the user did nothing.
        ensure!(oldest != Timestamp::MAX, "the input holds no audit record; is the audit log switched on?");
        note(&format!("the oldest record in the input is from {}", time(Some(oldest))));
        Ok(ExitCode::SUCCESS)
    }

    fn read(&self, path: &Path, oldest: &mut Timestamp) -> anyhow::Result<()> {
        if path.is_dir() {
            let mut files =
                fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
            files.retain(|file| file.is_file());
            files.sort();
            return files
                .iter()
                .try_for_each(|file| self.read(file, oldest).context(file.display().to_string()));
        }
        let reader: Box<dyn BufRead> = if path == "-" {
            Box::new(io::stdin().lock())
        } else {
            Box::new(BufReader::new(File::open(path)?))
        };
        for line in reader.split(b'\n') {
            match Line::parse(&line?) {
                Some(Line::Request(request)) => {
                    *oldest = request.time.min(*oldest);
                    if self.matches(&request) {
                        print(&self.show(&request))?;
                    }
                }
                Some(Line::Omitted(SummaryKind::Gap, lost)) if self.period.overlaps(lost.from, lost.to) => {
                    let [from, to] = [lost.from, lost.to].map(|moment| time(Some(moment)));
                    note(&format!(
                        "the log has a gap: {} records from {from} to {to} were lost",
                        lost.records
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn matches(&self, request: &LoggedRequest) -> bool {
        let has_name =
            |wanted: &str| request.names().any(|name| name.to_lowercase() == wanted.to_lowercase());
        self.period.overlaps(request.time, request.time)
            && self.user.as_deref().is_none_or(has_name)
            && (self.all || !request.is_plain_read() && !request.ends_a_stream())
    }

    fn show(&self, request: &LoggedRequest) -> String {
        if self.output == Format::Json {
            return terminal::inert_json(&request.json.to_string());
        }
        let acting_as = request.acting_as().map(|user| format!(" as {user}")).unwrap_or_default();
        let status = request.status().map_or("-".into(), |status| status.to_string());
        let recording = request.recording().map(|file| format!("  recording {file}")).unwrap_or_default();
        let line = format!(
            "{}  {}{acting_as}  {status}  {}  {}{recording}",
            time(Some(request.time)),
            request.user().unwrap_or("-"),
            request.verb(),
            request.target()
        );
        format!("{}\n", printable(&line))
    }
}
