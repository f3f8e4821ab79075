//! Parsers for the scalar values that the config file and the command line share.

use std::{
    fmt,
    net::{SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de::Error};

use crate::common::util::text::is_active;

/// The upper bound on timeouts, which keeps clock arithmetic from overflowing.
const LONGEST_TIMEOUT: Duration = Duration::from_hours(365 * 24);

/// A valid Kubernetes namespace name, which is therefore safe in a URL.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Namespace(String);

impl Namespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("cattle-system".into())
    }
}

impl TryFrom<String> for Namespace {
    type Error = InvalidValue;

    fn try_from(name: String) -> Result<Self, InvalidValue> {
        if crate::common::util::names::is_dns_label(&name) {
            return Ok(Self(name));
        }
        Err(InvalidValue::new(&name, "a namespace name", "use at most 63 lower-case letters, digits and '-'"))
    }
}

impl FromStr for Namespace {
    type Err = InvalidValue;

    fn from_str(name: &str) -> Result<Self, InvalidValue> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Parses `IP:PORT`, `localhost:PORT`, or Go's `:PORT` for every interface.
pub fn parse_address(text: &str) -> Result<SocketAddr, InvalidValue> {
    let address = match text.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}").parse().ok(),
        Some(("localhost", _)) => text.to_socket_addrs().ok().and_then(Iterator::min),
        _ => text.parse().ok(),
    };
    address.ok_or_else(|| InvalidValue::new(text, "an address", "write it like 0.0.0.0:8443 or [::]:8443"))
}

/// Parses `500ms`, `10s`, `1h30m`, `7d`, or `0`. A bare number is refused: its unit would be a guess.
pub fn parse_duration(text: &str) -> Result<Duration, InvalidValue> {
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    span.ok()
        .and_then(|signed| signed.try_into().ok())
        .ok_or_else(|| InvalidValue::new(text, "a duration", "write it like 500ms, 10s, 5m, 8h or 7d"))
}

pub(super) fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    parse_address(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// Deserializes a retention period, which unlike a timeout may be longer than a year.
pub(super) fn retention<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

pub(super) fn duration_or_zero<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)? {
        duration if duration > LONGEST_TIMEOUT => Err(D::Error::custom("must be at most 365d")),
        duration => Ok(duration),
    }
}

pub(super) fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    match duration_or_zero(deserializer)? {
        Duration::ZERO => Err(D::Error::custom("must be more than zero")),
        duration => Ok(duration),
    }
}

pub(super) fn within<'de, D: Deserializer<'de>, const MIN: usize, const MAX: usize>(
    deserializer: D,
) -> Result<usize, D::Error> {
    usize::deserialize(deserializer)
        .ok()
        .filter(|number| (MIN..=MAX).contains(number))
        .ok_or_else(|| D::Error::custom(format!("must be a whole number from {MIN} to {MAX}")))
}

/// Deserializes `refusals.note`, which must fit on one line of a header. The text is trimmed because YAML's
/// block scalars end with a line break.
pub(super) fn note<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    const MAX_BYTES: usize = 300;
    let text = Option::<String>::deserialize(deserializer)?.unwrap_or_default();
    match text.trim() {
        line if line.len() > MAX_BYTES => Err(D::Error::custom(format!("must be at most {MAX_BYTES} bytes"))),
        line if line.contains(is_active) => {
            Err(D::Error::custom("must be one line, with no control characters"))
        }
        line => Ok(line.into()),
    }
}

/// Parses one name of `allowReserved`. An empty name, which an empty environment variable produces, allows
/// nothing.
pub fn parse_reserved(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || name.starts_with("system:") && !name.contains('*') {
        return Ok(name.to_owned());
    }
    Err("takes whole names that begin with system:")
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{text:?} is not {what}: {hint}")]
pub struct InvalidValue {
    text: String,
    what: &'static str,
    hint: &'static str,
}

impl InvalidValue {
    /// Creates the error. `what` is what the text should have been, such as "a duration", and `hint` says how
    /// to write a valid value.
    pub fn new(text: &str, what: &'static str, hint: &'static str) -> Self {
        Self { text: text.to_owned(), what, hint }
    }
}
