//! Formatting errors and untrusted text as one line that is safe to print.

use std::{borrow::Cow, collections::BTreeSet, error::Error, fmt::Display};

/// Formats an error with all its causes, outermost first.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut line = abridged(&error.to_string()).into_owned();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = abridged(&cause.to_string()).into_owned();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Escapes the control characters in `text`, so that the text cannot end a line or control a terminal.
pub fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().collect())
}

/// Returns whether `character` is a control character, or a character that breaks or reorders a line.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().fold(String::with_capacity(text.len()), |mut safe, character| {
        if is_active(character) {
            safe.push_str(&escape(character));
        } else {
            safe.push(character);
        }
        safe
    })
}

/// Returns at most `limit` bytes of `text`, truncated at a character boundary.
pub fn clipped(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// Returns `text`, or only its start and end if `text` is too long for a message. Both ends are kept because
/// the words around a long value usually explain the problem.
pub fn abridged(text: &str) -> Cow<'_, str> {
    const LONGEST_MESSAGE: usize = 800;
    const END: usize = 150;
    if text.len() <= LONGEST_MESSAGE {
        return text.into();
    }
    format!("{}…{}", clipped(text, END), &text[text.ceil_char_boundary(text.len() - END)..]).into()
}

/// Lists the first ten `names` and counts the rest.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    first_of(names.iter().map(AsRef::as_ref), 10, ", ")
}

/// Returns a clause that lists the `names` similar to `typed`, closest first. The clause is empty if no name
/// is similar.
pub fn similar_names<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_SHOWN: usize = 5;
    const LEAST_SIMILARITY: f64 = 0.7;
    // The scheme is ignored, because people omit it and all principals of a provider share it.
    let normalize = |name: &str| name.rsplit("://").next().unwrap_or_default().to_lowercase();
    let typed = normalize(typed);
    let score = |name: &'a str| {
        let normalized = normalize(name);
        let similarity = strsim::normalized_damerau_levenshtein(&typed, &normalized);
        let is_part = typed.len() >= 3 && normalized.contains(&typed);
        (is_part || similarity >= LEAST_SIMILARITY).then_some((similarity, name))
    };
    let mut close: Vec<_> = BTreeSet::from_iter(names).into_iter().filter_map(score).collect();
    close.sort_by(|a, b| b.0.total_cmp(&a.0));
    let quoted = close.iter().map(|(_, name)| format!("{name:?}"));
    if close.is_empty() {
        String::new()
    } else {
        format!("; similar names: {}", first_of(quoted, MOST_SHOWN, ", "))
    }
}

/// Lists up to `most` of `items` and counts the rest.
pub fn first_of(items: impl ExactSizeIterator<Item = impl Display>, most: usize, separator: &str) -> String {
    let more = items.len().saturating_sub(most);
    let shown = items.take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(separator);
    match more {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Returns an expression that matches a whole text against any of `patterns`. In a pattern, `*` matches any text and
/// no other character is special.
pub fn wildcards(patterns: &[String]) -> Result<regex::Regex, &'static str> {
    let translate = |pattern: &String| pattern.split('*').map(regex::escape).collect::<Vec<_>>().join(".*");
    let alternatives: Vec<_> = patterns.iter().map(translate).collect();
    regex::Regex::new(&format!("^(?s:{})$", alternatives.join("|")))
        .map_err(|_| "there are too many patterns")
}
