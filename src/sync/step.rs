//! One write. None can overwrite or delete an object that someone else has changed since it was read.

use std::fmt;

use http::Request;
use serde_json::{Value, json};

use super::{
    clusters::Clusters,
    collection::{Collection, Side},
    copy::{KEPT, Meta, Owner, labels},
};

/// It has no `Debug`, as its fields can hold a hash.
pub struct Step {
    pub(super) collection: Collection,
    name: Box<str>,
    pub(super) verb: Verb,
    /// The `resourceVersion` that was read.
    version: Box<str>,
    fields: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Update,
    /// Only adds the labels.
    Adopt,
    Delete,
}

impl Verb {
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Adopt, Self::Delete];

    pub fn label(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Adopt => "adopt",
            Self::Delete => "delete",
        }
    }
}

impl Step {
    fn new(verb: Verb, collection: Collection, name: &str, version: &str, fields: Value) -> Self {
        Self { collection, name: name.into(), verb, version: version.into(), fields }
    }

    pub(super) fn create(collection: Collection, name: &str, mut fields: Value) -> Self {
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        Self::new(Verb::Create, collection, name, "", fields)
    }

    /// Merges in `fields` if there are any, and labels the object. `None` if that changes nothing.
    pub(super) fn amend(
        collection: Collection,
        name: &str,
        meta: &Meta,
        fields: Option<Value>,
    ) -> Option<Self> {
        match fields {
            Some(fields) => Some(Self::new(Verb::Update, collection, name, &meta.version, fields)),
            None if meta.owner == Owner::Sync => None,
            None => Some(Self::new(Verb::Adopt, collection, name, &meta.version, json!({}))),
        }
    }

    /// Also sets or removes [`KEPT`].
    pub(super) fn marking_kept(mut self, is_kept: bool) -> Self {
        self.fields["metadata"]["annotations"][KEPT] = json!(is_kept.then_some("true"));
        self
    }

    /// The only way to delete: `None` unless the object bears our label.
    pub(super) fn delete(collection: Collection, name: &str, meta: &Meta) -> Option<Self> {
        (meta.owner == Owner::Sync && !meta.is_being_deleted)
            .then(|| Self::new(Verb::Delete, collection, name, &meta.version, Value::Null))
    }

    /// Tells Rancher of something that happened downstream.
    pub(super) fn report(collection: Collection, name: &str, version: &str, fields: Value) -> Self {
        Self::new(Verb::Update, collection, name, version, fields)
    }

    pub(super) fn is_report(&self) -> bool {
        self.collection.side() == Side::Management
    }

    /// Whether it changes who gets in, or as whom.
    pub fn matters_to_users(&self) -> bool {
        !self.is_report() && self.verb != Verb::Adopt
    }

    pub(super) fn request(&self, clusters: &Clusters) -> Result<Request<Vec<u8>>, http::Error> {
        let (resource, collection) = (self.collection.resource(), self.collection.path(&clusters.namespace));
        let object = format!("{collection}/{}?fieldManager=ace-proxy-sync", self.name);
        let mut body = self.fields.clone();
        let (request, content_type) = match self.verb {
            Verb::Create => {
                body["apiVersion"] = resource.api_version().into();
                body["kind"] = resource.kind.into();
                body["metadata"] = json!({"name": self.name, "labels": labels(&clusters.id)});
                if self.collection.is_ace() {
                    // The apiserver holds each POST to a new CRD for 2 s. An apply that is not forced
                    // goes through at once, and conflicts with any object that has other values.
                    (Request::patch(object), "application/apply-patch+yaml")
                } else {
                    (Request::post(format!("{collection}?fieldManager=ace-proxy-sync")), "application/json")
                }
            }
            Verb::Update | Verb::Adopt => {
                body["metadata"]["resourceVersion"] = json!(self.version);
                if !self.is_report() {
                    body["metadata"]["labels"] = labels(&clusters.id);
                }
                (Request::patch(object), "application/merge-patch+json")
            }
            Verb::Delete => {
                body = json!({"preconditions": {"resourceVersion": self.version}});
                (Request::delete(format!("{collection}/{}", self.name)), "application/json")
            }
        };
        request.header("content-type", content_type).body(ascii_json(&body).into_bytes())
    }
}

/// An apply is read as YAML, which refuses or folds some characters that JSON leaves bare.
fn ascii_json(body: &Value) -> String {
    let mut text = String::new();
    for character in body.to_string().chars() {
        match character {
            '\u{7f}'..='\u{ffff}' => text.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.verb.label(), self.collection.resource().kind, self.name)?;
        if self.is_report() { f.write_str(" in Rancher") } else { Ok(()) }
    }
}
