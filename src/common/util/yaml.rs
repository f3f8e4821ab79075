//! Parsing YAML and JSON, with errors that name the file, the line and the key but never quote the file's
//! content.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_saphyr::{
    DuplicateKeyPolicy, Spanned, UserMessageFormatter, with_deserializer_from_str_with_options,
};

use super::text::{abridged, printable};

#[derive(Debug)]
pub struct YamlError {
    file: Option<PathBuf>,
    line: Option<u64>,
    key: String,
    problem: String,
}

impl YamlError {
    /// Returns the dotted path of the key that has the problem.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl std::error::Error for YamlError {}

impl fmt::Display for YamlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, _) => {}
        }
        if !self.key.is_empty() {
            write!(f, "{}: ", printable(&abridged(&self.key)))?;
        }
        f.write_str(&printable(&abridged(&self.problem)))
    }
}

/// The text of a YAML file. The text is kept so that problems found after parsing can also be given a line
/// number.
#[derive(Clone, Default)]
pub struct Document {
    file: Option<PathBuf>,
    text: String,
    allows_repeated_keys: bool,
}

impl Document {
    pub fn new(file: &Path, text: String) -> Self {
        Self { file: Some(file.to_owned()), text, allows_repeated_keys: false }
    }

    /// Reads only the first document in `text`, and lets the last of a repeated key win, as kubectl does.
    pub fn as_kubectl_reads(file: &Path, text: &str) -> Self {
        Self { allows_repeated_keys: true, ..Self::new(file, first_document(text).to_owned()) }
    }

    /// Deserializes the text with `seed`, and returns `None` on any error.
    pub fn visit<S: for<'de> DeserializeSeed<'de, Value = T>, T>(&self, seed: S) -> Option<T> {
        with_deserializer_from_str_with_options(&self.text, self.options(), |yaml| seed.deserialize(yaml))
            .ok()
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, YamlError> {
        let mut track = serde_path_to_error::Track::new();
        let parsed = with_deserializer_from_str_with_options(&self.text, self.options(), |yaml| {
            T::deserialize(serde_path_to_error::Deserializer::new(yaml, &mut track))
        });
        parsed.map_err(|error| {
            let key = track.path().to_string().trim_matches(['.', '?']).to_owned();
            let rendered = error.render_with_formatter(&UserMessageFormatter);
            let problem = rendered.rsplit_once(" at line ").map_or(rendered.as_str(), |(problem, _)| problem);
            let problem = problem.replace("expected mapping start", "expected `key: value` pairs here");
            // The key is not quoted, because a typo can turn a secret into a key.
            let problem =
                if problem.starts_with("duplicate") { "a key is given twice".into() } else { problem };
            let line = self.line_of(&key).or(error.location().map(|location| location.line()));
            YamlError { file: self.file.clone(), line, key, problem }
        })
    }

    /// Returns an error about the value at a dotted `key`, such as `tls.certFile`.
    pub fn error(&self, key: &str, problem: impl fmt::Display) -> YamlError {
        let parents = key.rmatch_indices(['.', '[']).map(|(dot, _)| &key[..dot]);
        let line = [key].into_iter().chain(parents).find_map(|key| self.line_of(key));
        YamlError { file: self.file.clone(), line, key: key.to_owned(), problem: problem.to_string() }
    }

    fn line_of(&self, key: &str) -> Option<u64> {
        let path: Vec<_> = key.split('.').collect();
        self.visit(FindLine(&path)).flatten()
    }

    fn options(&self) -> serde_saphyr::Options {
        let repeats =
            if self.allows_repeated_keys { DuplicateKeyPolicy::LastWins } else { DuplicateKeyPolicy::Error };
        // A snippet could show a neighbouring secret.
        serde_saphyr::options! { with_snippet: false, duplicate_keys: repeats }
    }
}

/// Returns the text before the first `---` marker that follows any content.
fn first_document(text: &str) -> &str {
    let mut length = 0;
    let mut has_begun = false;
    for line in text.split_inclusive('\n') {
        let is_marker = line.starts_with("---") && line.split_whitespace().next() == Some("---");
        if is_marker && has_begun {
            break;
        }
        has_begun |= !line.trim().is_empty() && !line.trim_start().starts_with(['#', '%']);
        length += line.len();
    }
    &text[..length]
}

/// A visitor that follows a path of keys through nested maps, and returns the line of the last key.
struct FindLine<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for FindLine<'_> {
    type Value = Option<u64>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for FindLine<'_> {
    type Value = Option<u64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut line = None;
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            match self.0 {
                [last] if *last == key.value => line = Some(key.referenced.line()),
                [first, rest @ ..] if *first == key.value => {
                    line = map.next_value_seed(FindLine(rest))?;
                    continue;
                }
                _ => {}
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(line)
    }
}

/// Deserializes a key with no value as the default, as Go does. Use this with `#[serde(deserialize_with)]`.
pub fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}
