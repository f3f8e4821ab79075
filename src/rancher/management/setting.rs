//! Rancher's `Setting`s.

use super::api::live_fields;
use crate::k8s::{Object, field};

/// The value of a `Setting`.
#[derive(Debug, PartialEq, Hash)]
pub struct Setting {
    pub value: String,
}

impl Setting {
    pub fn decode(object: &Object) -> Option<Self> {
        Some(Self { value: field(&live_fields(object)?["value"]).unwrap_or_default() })
    }
}
