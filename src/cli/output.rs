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

/// Writes to standard output. Unlike `print!`, it takes a reader that has seen enough, such as `head`, in its
/// stride.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Tells the person at the terminal something, beside the command's output.
pub fn note(text: &str) {
    eprintln!("note: {}", printable(text));
}
