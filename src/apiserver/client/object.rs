//! A Kubernetes object as the apiserver sent it.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use super::tracker::Revision;

/// An object whose metadata has been parsed. The type does not implement `Debug`, because the JSON can
/// contain a token's hash.
pub struct Object {
    pub metadata: Metadata,
    json: Box<RawValue>,
}

/// The parsed fields of an object's metadata. Unlike the other fields, the metadata has been validated by the
/// apiserver.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    owner_references: Option<IgnoredAny>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
}

impl Object {
    pub(super) fn new(json: Box<RawValue>) -> Option<Self> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        let head: Head = serde_json::from_str(json.get()).ok()?;
        Some(Self { metadata: head.metadata, json })
    }

    #[cfg(any(test, feature = "bench"))]
    pub fn named(name: &str, mut fields: Value) -> Self {
        fields["metadata"]["name"] = name.into();
        serde_json::from_str(&fields.to_string()).expect("it has metadata")
    }

    /// Returns the length of the object as JSON.
    pub fn size(&self) -> usize {
        self.json.get().len()
    }

    /// Returns an object with the same metadata, whose other fields cannot be read.
    pub fn without_fields(&self) -> Self {
        Self { metadata: self.metadata.clone(), json: RawValue::NULL.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Returns the object's key in its collection: the name, or `NAMESPACE/NAME` across namespaces.
    pub(super) fn key(&self, spans_namespaces: bool) -> Cow<'_, str> {
        if spans_namespaces {
            format!("{}/{}", self.metadata.namespace, self.name()).into()
        } else {
            self.name().into()
        }
    }

    pub(super) fn revision(&self) -> Option<Revision> {
        self.metadata.resource_version.parse().ok()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// Returns whether the object has been deleted and only a finalizer keeps it.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_owner(&self) -> bool {
        self.metadata.owner_references.is_some()
    }

    /// Returns the object's `spec`, or `None` if the object is terminating or the `spec` is not a valid `T`.
    pub fn live_spec<T: DeserializeOwned>(&self) -> Option<T> {
        #[derive(Deserialize)]
        struct Fields<T> {
            spec: T,
        }
        if self.is_terminating() { None } else { Some(self.fields::<Fields<T>>()?.spec) }
    }

    /// Deserializes the fields that `T` names. Returns `None` if a field has the wrong type or is nested too
    /// deeply.
    pub fn fields<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.json.get()).ok()
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Box::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("it has no metadata"))
    }
}

/// Reads a field as Go does: a missing or null field is the zero value. Returns `None` if the field has the
/// wrong type.
pub fn field<T: DeserializeOwned + Default>(value: &Value) -> Option<T> {
    Option::<T>::deserialize(value).ok().map(Option::unwrap_or_default)
}

/// Returns the text under one key of a Secret's `data`, or `None` if the value is missing or is not text.
pub fn secret_text(data: &Value, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(data[key].as_str()?).ok()?).ok()
}
