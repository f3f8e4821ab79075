//! The ConfigMap that sets how often a user's groups are refreshed. Rancher calls this interval the debounce.

use jiff::SignedDuration;
use serde_json::{Value, json};

use crate::apiserver::client::{Object, field};

pub const DEBOUNCE_NAME: &str = "auth-provider-refresh-debounce-seconds";

/// The ConfigMap's value, as it is stored.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Debounce(pub String);

impl Debounce {
    pub fn decode(object: &Object) -> Self {
        let fields: Value = object.fields().unwrap_or_default();
        Self(field(&fields["data"]["value"]).unwrap_or_default())
    }

    pub fn encode(&self) -> Value {
        json!({"data": {"value": self.0}})
    }

    /// Returns how long after the last refresh a user needs another, or `None` if refreshing is switched off.
    pub fn interval(&self) -> Option<SignedDuration> {
        let seconds: i64 = self.0.trim().parse().ok()?;
        (seconds >= 0).then(|| SignedDuration::from_secs(seconds))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_debounce_is_off_unless_it_is_a_number_of_seconds() {
        let seconds = |value: &str| Debounce(value.into()).interval().map(|interval| interval.as_secs());
        assert_eq!(["300", "0", "-1", "soon", ""].map(seconds), [Some(300), Some(0), None, None, None]);
    }
}
