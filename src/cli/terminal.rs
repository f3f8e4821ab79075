//! Output and arguments for a terminal. Text from other people is escaped, and secrets are never echoed.

use std::ffi::OsStr;

use clap::{builder::TypedValueParser, error::ErrorKind};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    identity::Name,
    locks::MAX_REASON_BYTES,
    util::text::{escaped, printable},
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

/// Formats rows as aligned columns, with one line for each row.
pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let cell = |text: String| printable(&text).chars().take(MAX_CELL_CHARS).collect::<String>();
    let rows: Vec<_> = [header.map(String::from)].into_iter().chain(rows.map(|row| row.map(cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default() + COLUMN_GAP
    });
    let line = |row: &[String; N]| -> String {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect()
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
        value.to_str().ok_or("it is not UTF-8").and_then(self.0).map_err(|problem| {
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
        return Err(format!("it may be at most {MAX_REASON_BYTES} bytes"));
    }
    Ok(text.trim().into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::util::text::is_active;

    const HOSTILE: &str = "[a é研\"\\\\\n\r\t\u{1b}\u{7f}\u{9b}\u{202e}\u{2028}]{0,20}";

    #[test]
    fn columns_line_up_by_character() {
        let rows = [["研", "1"], ["abcd", "2"]].map(|row| row.map(String::from));
        assert_eq!(table(["A", "B"], rows.into_iter()), "A      B\n研      1\nabcd   2\n");
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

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
