//! One write to either cluster. A write never overwrites or deletes an object that has changed since it was
//! read.

use std::fmt;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    collection::{Collection, Side},
    copy::{KEPT, Manager, Meta},
};
use crate::{
    apiserver::client::{Api, ApiError},
    resources::rancher::{CLUSTER_LABEL, ClusterId, MANAGED_BY, SYNC, ace::ISSUED_AT},
};

/// A planned write. The type does not implement `Debug`, because its fields can contain a hash.
pub struct Step {
    pub(super) collection: Collection,
    pub(super) name: Box<str>,
    pub(super) verb: Verb,
    /// The `resourceVersion` that was read.
    version: Box<str>,
    fields: Value,
    /// Whether omitting the write would change nobody's access.
    is_cosmetic: bool,
    /// The labels to set instead of the usual ones.
    labels: Option<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Create,
    Update,
    /// The write only adds `sync`'s labels.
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
        Self {
            collection,
            name: name.into(),
            verb,
            version: version.into(),
            fields,
            is_cosmetic: false,
            labels: None,
        }
    }

    pub(super) fn create(collection: Collection, name: &str, fields: Value) -> Self {
        Self::new(Verb::Create, collection, name, "", fields)
    }

    /// Returns a write that merges in `fields`, if there are any, and adds `sync`'s labels. Returns `None` if
    /// that would change nothing.
    pub(super) fn amend(
        collection: Collection,
        name: &str,
        meta: &Meta,
        fields: Option<Value>,
    ) -> Option<Self> {
        match fields {
            Some(fields) => Some(Self::new(Verb::Update, collection, name, &meta.version, fields)),
            None if meta.owner == Manager::Sync => None,
            None => Some(Self::new(Verb::Adopt, collection, name, &meta.version, json!({}))),
        }
    }

    /// Returns a write that removes `sync`'s labels and so leaves the object to Rancher's mirror, or `None`
    /// if `sync` does not manage the object.
    pub(super) fn disown(collection: Collection, name: &str, meta: &Meta) -> Option<Self> {
        let step = Self::label(collection, name, Some(meta), json!({MANAGED_BY: null, CLUSTER_LABEL: null}));
        (meta.owner == Manager::Sync).then(|| step.marking_kept(false))
    }

    /// Returns a write that merges `labels` into the object with `meta`, or that creates an empty object with
    /// those labels.
    pub(super) fn label(collection: Collection, name: &str, meta: Option<&Meta>, mut labels: Value) -> Self {
        let step = match meta {
            Some(meta) => Self::new(Verb::Update, collection, name, &meta.version, json!({})),
            None => Self::create(collection, name, json!({})),
        };
        if let (None, Some(labels)) = (meta, labels.as_object_mut()) {
            labels.retain(|_, value| !value.is_null());
        }
        Self { labels: Some(labels), ..step }
    }

    /// Makes the step also set or remove [`KEPT`].
    pub(super) fn marking_kept(mut self, is_kept: bool) -> Self {
        self.fields["metadata"]["annotations"][KEPT] = json!(is_kept.then_some("true"));
        self
    }

    /// Makes the step also record when Rancher made the token.
    pub(super) fn marking_issued_at(mut self, time: Option<Timestamp>) -> Self {
        if let Some(time) = time {
            self.fields["metadata"]["annotations"][ISSUED_AT] = json!(time);
        }
        self
    }

    /// Returns a deletion if `sync` manages the object, and otherwise `None`.
    pub(super) fn delete(collection: Collection, name: &str, meta: &Meta) -> Option<Self> {
        (meta.owner == Manager::Sync && !meta.is_terminating)
            .then(|| Self::new(Verb::Delete, collection, name, &meta.version, Value::Null))
    }

    /// Returns a deletion regardless of who wrote the object. For an object from Rancher's mirror, the caller
    /// must have found a shared token.
    pub(super) fn delete_leftover(collection: Collection, name: &str, meta: &Meta) -> Option<Self> {
        (!meta.is_terminating).then(|| Self::new(Verb::Delete, collection, name, &meta.version, Value::Null))
    }

    pub(super) fn cosmetic(self, is_cosmetic: bool) -> Self {
        Self { is_cosmetic, ..self }
    }

    /// Returns a write that tells Rancher about something that happened downstream.
    pub(super) fn report(collection: Collection, name: &str, version: &str, fields: Value) -> Self {
        Self::new(Verb::Update, collection, name, version, fields)
    }

    pub(super) fn is_report(&self) -> bool {
        self.collection.side() == Side::Management
    }

    /// Returns whether the write changes who can authenticate, or as whom.
    pub fn matters_to_users(&self) -> bool {
        !self.is_report() && self.verb != Verb::Adopt && !self.is_cosmetic
    }

    /// Performs the write. Returns false if the object to be deleted was already gone.
    pub(super) async fn take(&self, api: &Api, id: &ClusterId) -> Result<bool, ApiError> {
        if self.verb == Verb::Delete {
            return api.delete(&self.name, Some(&self.version)).await;
        }
        let mut fields = self.fields.clone();
        if let Some(labels) = &self.labels {
            fields["metadata"]["labels"] = labels.clone();
        } else if !self.is_report() {
            fields["metadata"]["labels"] = json!({MANAGED_BY: SYNC, CLUSTER_LABEL: id.as_str()});
        }
        if self.verb != Verb::Create {
            fields["metadata"]["resourceVersion"] = json!(self.version);
            api.patch(&self.name, fields).await?;
        } else if api.resource.is_optional {
            // The apiserver delays each POST to a new CRD by 2 s, but does not delay an apply.
            api.apply(&self.name, fields).await?;
        } else {
            api.create(&self.name, fields).await?;
        }
        Ok(true)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.labels.is_some() { "relabel" } else { self.verb.label() };
        write!(f, "{verb} {} {}", self.collection.resource().kind, self.name)?;
        if self.is_report() { f.write_str(" in Rancher") } else { Ok(()) }
    }
}
