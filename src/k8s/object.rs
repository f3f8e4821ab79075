//! An object as the apiserver sent it.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error, IgnoredAny},
};
use serde_json::{Value, value::RawValue};

use super::proof::Revision;

/// An object whose metadata has been read. It has no `Debug`, as its JSON can hold a hash.
pub struct Object {
    pub metadata: Metadata,
    json: Box<RawValue>,
}

/// What is read of an object's metadata, which unlike the rest the apiserver has validated.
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

    /// The length of the object as JSON.
    pub fn size(&self) -> usize {
        self.json.get().len()
    }

    /// The object's metadata alone. Its other fields count as unreadable.
    pub fn without_fields(&self) -> Self {
        Self { metadata: self.metadata.clone(), json: RawValue::NULL.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// What tells it from the others of its collection: its name, or across namespaces `NAMESPACE/NAME`.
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

    /// Whether it has been deleted, and only a finalizer keeps it.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn has_owner(&self) -> bool {
        self.metadata.owner_references.is_some()
    }

    /// The `spec` of an object that is not being deleted. `None` too if it is not a `T`.
    pub fn live_spec<T: DeserializeOwned>(&self) -> Option<T> {
        #[derive(Deserialize)]
        struct Fields<T> {
            spec: T,
        }
        if self.is_terminating() { None } else { Some(self.fields::<Fields<T>>()?.spec) }
    }

    /// The fields that `T` names. `None` if they are not of its types, or are nested too deeply to read.
    pub fn fields<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.json.get()).ok()
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(Box::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("it has no metadata"))
    }
}

/// A field as Go reads it: the zero value if missing or null, `None` if of the wrong type.
pub fn field<T: DeserializeOwned + Default>(value: &Value) -> Option<T> {
    Option::<T>::deserialize(value).ok().map(Option::unwrap_or_default)
}

/// The text under one key of a Secret's `data`. `None` if it is missing, or not text.
pub fn secret_text(data: &Value, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(data[key].as_str()?).ok()?).ok()
}
