//! Running Go's regular expressions with the `regex` crate.
//!
//! The syntax is nearly the same, but the meaning differs. In the crate, `\w` and `\d` match all of Unicode,
//! so `^\w+$` would accept look-alike names that the apiserver refuses.

use std::sync::{Arc, LazyLock};

use moka::sync::Cache;
use regex::{Regex, RegexBuilder};

use super::error::CompileError;

const MAX_COMPILED_BYTES: usize = 2 << 20;

static COMPILED: LazyLock<Cache<String, Arc<Regex>>> = LazyLock::new(|| Cache::new(64));

pub fn compile(pattern: &str) -> Result<Arc<Regex>, CompileError> {
    if let Some(regex) = COMPILED.get(pattern) {
        return Ok(regex);
    }
    let built = RegexBuilder::new(&translate(pattern)).octal(true).size_limit(MAX_COMPILED_BYTES).build();
    let regex = Arc::new(built.map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        CompileError::Unsupported(format!(
            "holds the regular expression {pattern:?}, which cannot be used: {cause}"
        ))
    })?);
    COMPILED.insert(pattern.into(), regex.clone());
    Ok(regex)
}

fn translate(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    let mut in_class = false;
    while let Some(next) = rest.chars().next() {
        let (piece, length) = match next {
            '\\' => escape(rest),
            '[' if !in_class => {
                in_class = true;
                // A `]` at the start of a class is a member of the class.
                let opening =
                    ["[^]", "[]", "[^"].into_iter().find(|start| rest.starts_with(start)).unwrap_or("[");
                (opening.replace(']', r"\]"), opening.len())
            }
            '[' if let Some(end) = rest.find(":]").filter(|_| rest.starts_with("[:")) => {
                (rest[..end + 2].into(), end + 2)
            }
            // In the `regex` crate, these characters nest or combine classes.
            '[' | '&' | '~' if in_class => (format!("\\{next}"), 1),
            '-' if in_class && out.ends_with('-') => (r"\-".into(), 1),
            _ => {
                in_class &= next != ']';
                (next.into(), next.len_utf8())
            }
        };
        out += &piece;
        rest = &rest[length..];
    }
    out
}

/// Translates the escape at the start of `text`, and returns the translation with the escape's length.
fn escape(text: &str) -> (String, usize) {
    let Some(letter) = text.chars().nth(1) else { return (text.into(), 1) };
    let meaning = match letter {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        '<' => "<",
        '>' => ">",
        // Go treats a single digit as a back-reference, which it does not support.
        '1'..='7' if !text[2..].starts_with(|c: char| c.is_digit(8)) => r"\9",
        'Q' => {
            let quoted = text[2..].split(r"\E").next().unwrap_or_default();
            return (regex::escape(quoted), text.len().min(quoted.len() + 4));
        }
        _ => &text[..1 + letter.len_utf8()],
    };
    (meaning.into(), 1 + letter.len_utf8())
}
