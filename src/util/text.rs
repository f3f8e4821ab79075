//! Turning errors and other people's text into one safe line.

use std::{borrow::Cow, collections::BTreeSet, error::Error, fmt::Display};

/// An error with all its causes, outermost first.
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

/// `text` with control characters written as escapes, so that it cannot end a line or drive a terminal.
pub fn printable(text: &str) -> String {
    escaped(text, |character| character.escape_default().collect())
}

/// Controls, and the characters that break a line or reorder it.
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

/// At most `limit` bytes of `text`, cut between characters.
pub fn clipped(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}

/// `text`, or if it is too long for a message, its two ends. The words around a long value say what is wrong with it.
pub fn abridged(text: &str) -> Cow<'_, str> {
    const LONGEST_MESSAGE: usize = 800;
    const END: usize = 150;
    if text.len() <= LONGEST_MESSAGE {
        return text.into();
    }
    format!("{}…{}", clipped(text, END), &text[text.ceil_char_boundary(text.len() - END)..]).into()
}

/// The first few of `names`, and how many more there are.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    first_of(names.iter().map(AsRef::as_ref), 10, ", ")
}

/// A clause that lists the `names` which `typed` may have been meant for, closest first. It is empty if none is close.
pub fn similar_names<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_SHOWN: usize = 5;
    const LEAST_SIMILARITY: f64 = 0.7;
    // People leave out a principal's scheme, and all principals of a provider share it.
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

/// Up to `most` of `items`, and how many more there are.
pub fn first_of(items: impl ExactSizeIterator<Item = impl Display>, most: usize, separator: &str) -> String {
    let more = items.len().saturating_sub(most);
    let shown = items.take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(separator);
    match more {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
