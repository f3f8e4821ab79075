//! Terminal input and output. Text from other people is escaped, and secrets are never echoed.

use std::{
    ffi::OsStr,
    io,
    io::{Read, Write},
};

use anyhow::{Context, anyhow};
use clap::{builder::TypedValueParser, error::ErrorKind};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use crate::{
    apiserver::kubeconfig::write,
    common::{
        identity::Name,
        util::text::{escaped, printable},
    },
    resources::locks::MAX_REASON_BYTES,
};

const MAX_CELL_CHARS: usize = 253;
const COLUMN_GAP: usize = 3;

/// Formats `value` as indented JSON that contains no characters that a terminal would interpret.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(inert_json(&serde_json::to_string_pretty(value)?))
}

/// Escapes the characters in a JSON text that a terminal would interpret. The meaning of the JSON is
/// unchanged.
pub fn inert_json(text: &str) -> String {
    text.lines().map(|line| escaped(line, |active| format!("\\u{:04x}", u32::from(active))) + "\n").collect()
}

/// Formats a header and rows as aligned columns, with one line for each row.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    columns([header.map(String::from)].into_iter().chain(rows).map(Vec::from).collect())
}

/// Formats rows of equal length as aligned columns.
pub fn columns(mut rows: Vec<Vec<String>>) -> String {
    for cell in rows.iter_mut().flatten() {
        *cell = printable(cell).chars().take(MAX_CELL_CHARS).collect();
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default();
    let widths: Vec<_> =
        (0..rows.first().map_or(0, Vec::len)).map(|column| width(column) + COLUMN_GAP).collect();
    let line = |row: &Vec<String>| -> String {
        row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect()
    };
    rows.iter().map(|row| format!("{}\n", line(row).trim_end())).collect()
}

/// The parser for an argument that may hold a secret. clap's own parsers would quote a rejected value.
#[derive(Clone)]
pub struct SecretParser<T>(pub fn(&str) -> Result<T, &'static str>);

impl<T: Clone + Send + Sync + 'static> TypedValueParser for SecretParser<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        value.to_str().ok_or("the value is not UTF-8").and_then(self.0).map_err(|problem| {
            let arg = arg.map(ToString::to_string).unwrap_or_default();
            command.clone().error(ErrorKind::ValueValidation, format!("invalid value for '{arg}': {problem}"))
        })
    }
}

/// Formats an optional value for a table.
pub fn or_dash(text: Option<impl Into<String>>) -> String {
    text.map_or_else(|| "-".into(), Into::into)
}

/// Formats a time for a table.
pub fn time(time: Option<Timestamp>) -> String {
    or_dash(time.map(|time| format!("{time:.0}")))
}

/// Parses a user name, a login name or a principal.
pub fn parse_user(text: &str) -> Result<String, &'static str> {
    let name = Name::new("user", text).map(|_| text.to_owned());
    name.map_err(|_| "a user cannot be empty, hold a control character, or begin or end with white space")
}

/// Parses a reason or a description.
pub fn parse_note(text: &str) -> Result<String, String> {
    if text.len() > MAX_REASON_BYTES {
        return Err(format!("the value may be at most {MAX_REASON_BYTES} bytes"));
    }
    Ok(text.trim().into())
}

const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// Returns the token that a flag was given, or reads the token from standard input if the value is `-`.
pub fn token_or_stdin(given: SecretString) -> anyhow::Result<SecretString> {
    if given.expose_secret() == "-" { read_token() } else { Ok(given) }
}

fn read_token() -> anyhow::Result<SecretString> {
    let text =
        io::read_to_string(io::stdin().take(MAX_TOKEN_BYTES + 1)).context("cannot read standard input")?;
    anyhow::ensure!(text.len() as u64 <= MAX_TOKEN_BYTES, "standard input is too long to be a token");
    write::parse_token(&text).map_err(|problem| anyhow!("standard input: {problem}"))
}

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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::common::util::text::is_active;

    const HOSTILE: &str = "[a é研\"\\\\\n\r\t\u{1b}\u{7f}\u{9b}\u{202e}\u{2028}]{0,20}";

    #[test]
    fn columns_line_up_by_character() {
        let rows = [["研", "1"], ["abcd", "2"]].map(|row| row.map(String::from));
        assert_eq!(table(["A", "B"], rows.into_iter()), "A      B\n研      1\nabcd   2\n");
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_row_is_one_inert_line(text in HOSTILE) {
            let shown = table(["A"], [[text]].into_iter());
            prop_assert_eq!(shown.chars().filter(|c| is_active(*c)).collect::<String>(), "\n\n");
        }

        #[test]
        fn json_is_inert_and_loses_nothing(text in HOSTILE) {
            let shown = json(&text).unwrap();
            prop_assert!(!shown.trim_end_matches('\n').contains(is_active));
            prop_assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
        }
    }
}
