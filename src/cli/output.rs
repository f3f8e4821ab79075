//! Standard output.

use std::io::{self, Write};

use anyhow::Context;

use crate::util::text::printable;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

/// Writes to standard output. Unlike `print!`, this function does not panic when a reader such as `head`
/// closes the pipe.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a note for the operator on standard error, so that the note is not part of the command's output.
pub fn note(text: &str) {
    eprintln!("note: {}", printable(text));
}
