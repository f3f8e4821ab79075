//! `ace-proxy completions` and `ace-proxy man`.

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Context;
use clap_complete::Shell;

use super::terminal::print;

/// Print a shell's completions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(ace-proxy completions bash)")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut command: clap::Command) -> anyhow::Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "ace-proxy", &mut script);
        // For bash, clap_complete spells a name that has a hyphen in two ways, and then finds none of its
        // subcommands.
        let script = String::from_utf8_lossy(&script);
        print(&if self.shell == Shell::Bash {
            script.replace("ace__subcmd__proxy", "ace__proxy").into()
        } else {
            script
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Write a manual page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ace-proxy man ~/.local/share/man/man1")]
pub struct Man {
    /// The directory for the pages, which is created if it does not exist
    dir: PathBuf,
}

impl Man {
    pub fn run(self, command: clap::Command) -> anyhow::Result<ExitCode> {
        let written =
            fs::create_dir_all(&self.dir).and_then(|()| clap_mangen::generate_to(command, &self.dir));
        written.with_context(|| format!("cannot write to {}", self.dir.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
