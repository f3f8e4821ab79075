//! A token's claims, parsed as the apiserver parses them: `null` counts as an empty string, a time may be
//! quoted, and the names of standard claims are case-insensitive.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    error::{ClaimsError, invalid},
    file::IssuerSpec,
    token,
};
use crate::common::refusal::{Reason, Refusal};

/// How far an issuer's clock may be ahead of the proxy's.
const NOT_BEFORE_LEEWAY_SECONDS: i64 = 60;

type Shape = fn(&Value) -> bool;

const STANDARD_CLAIMS: [(&str, Shape); 10] = [
    ("iss", |value| as_text(value).is_some()),
    ("sub", |value| as_text(value).is_some()),
    ("nonce", |value| as_text(value).is_some()),
    ("at_hash", |value| as_text(value).is_some()),
    ("aud", |value| as_texts(value).is_some()),
    ("exp", |value| as_seconds(value).is_some()),
    ("iat", |value| as_seconds(value).is_some()),
    ("nbf", |value| value.is_null() || as_seconds(value).is_some()),
    ("_claim_names", |value| value.is_null() || value.is_object()),
    ("_claim_sources", |value| value.is_null() || value.is_object()),
];

/// A JSON object whose standard claims have their standard types.
pub struct Payload(Value);

impl Payload {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let json = serde_json::from_slice(bytes).ok().filter(Value::is_object);
        let payload = Self(json.ok_or_else(|| invalid("its payload is not a readable JSON object"))?);
        for (name, is_sound) in STANDARD_CLAIMS {
            if !payload.spellings(name).all(is_sound) {
                return Err(invalid(format!("its claim {name:?} has the wrong type")));
            }
        }
        let sources = payload.standard("_claim_sources");
        let has_source = |source: &Value| source.as_str().and_then(|source| sources.get(source)).is_some();
        if !entries(payload.standard("_claim_names")).all(|(_, source)| has_source(source)) {
            return Err(invalid("the token names a source of distributed claims that it does not describe"));
        }
        Ok(payload)
    }

    fn spellings(&self, name: &str) -> impl Iterator<Item = &Value> {
        entries(&self.0).filter(move |(key, _)| token::is_spelling_of(name, key)).map(|(_, value)| value)
    }

    fn standard(&self, name: &str) -> &Value {
        self.spellings(name).last().unwrap_or(&Value::Null)
    }

    pub fn valid_until(&self, now: Timestamp) -> Result<Timestamp, Refusal> {
        let end = as_seconds(self.standard("exp")).ok_or_else(|| invalid("the token has no expiry (exp)"))?;
        if to_time(end) <= now {
            return Err(Refusal::new(Reason::Expired, format!("the JWT expired at {}", to_time(end))));
        }
        match as_seconds(self.standard("nbf")) {
            Some(start) if start > now.as_second() + NOT_BEFORE_LEEWAY_SECONDS => {
                Err(invalid(format!("the token is not valid before {}", to_time(start))))
            }
            _ => Ok(to_time(end)),
        }
    }

    /// Returns `auth_time`. A time after the token's own expiry is malformed, as one in milliseconds would be.
    pub fn authenticated_at(&self) -> Option<Timestamp> {
        let seconds = as_seconds(self.get("auth_time")?)?;
        (seconds <= as_seconds(self.standard("exp"))?).then(|| to_time(seconds))
    }

    /// Checks the token's issuer and audience.
    pub fn check_parties(&self, issuer: &IssuerSpec) -> Result<(), Refusal> {
        if self.standard("iss").as_str().map(token::canonical) != Some(&issuer.url) {
            return Err(invalid(format!("its issuer is not plainly {}", issuer.url)));
        }
        let audiences = as_texts(self.standard("aud")).unwrap_or_default();
        if !issuer.audiences.iter().any(|ours| audiences.contains(&ours.as_str())) {
            return Err(invalid(format!("its audience is {audiences:?}, not one of {:?}", issuer.audiences)));
        }
        Ok(())
    }

    pub fn claims(&self) -> &Value {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.get(name)
    }

    pub fn text(&self, name: &str) -> Result<&str, ClaimsError> {
        let value = self.get(name).ok_or_else(|| ClaimsError::Missing(name.into()))?;
        as_text(value).ok_or_else(|| ClaimsError::WrongType(name.into(), "a string"))
    }

    /// Returns the names of the distributed claims, which the token refers to but does not contain (OpenID
    /// Connect Core, section 5.6.2).
    pub fn distributed(&self) -> impl Iterator<Item = &str> {
        let names = entries(self.standard("_claim_names")).map(|(name, _)| name.as_str());
        names.filter(|name| self.get(name).is_none())
    }
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

pub fn as_text(value: &Value) -> Option<&str> {
    if value.is_null() { Some("") } else { value.as_str() }
}

pub fn as_texts(value: &Value) -> Option<Vec<&str>> {
    match value {
        Value::Null => Some(Vec::new()),
        Value::Array(values) => values.iter().map(as_text).collect(),
        single => Some(vec![single.as_str()?]),
    }
}

fn as_seconds(value: &Value) -> Option<i64> {
    let seconds = value.as_f64().or_else(|| value.as_str()?.parse::<serde_json::Number>().ok()?.as_f64())?;
    // Go's time arithmetic overflows beyond this value.
    (seconds.abs() < 9e18).then_some(seconds as i64)
}

fn to_time(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or(if seconds < 0 { Timestamp::MIN } else { Timestamp::MAX })
}
