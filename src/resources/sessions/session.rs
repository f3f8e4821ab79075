//! Reading and writing an `AceSession`.

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    apiserver::client::{Definition, Object, Resource},
    resources::rancher::describe_user,
};

pub const SESSIONS: Resource = Resource::own("AceSession", "acesessions");
pub(super) const RENEWAL_INTERVAL: Duration = Duration::from_secs(8);
/// How long after its last renewal a replica counts as stopped.
pub(super) const SILENCE: Duration = Duration::from_secs(30);

/// The user and the target of a session. The command is omitted, because it may contain a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Session {
    /// The object's name, which is also the request's audit id.
    pub id: String,
    /// `exec`, `attach` or `portforward`.
    pub kind: String,
    /// The user's name. Release 0.1 stored none for a token that was passed through.
    pub user: Option<String>,
    pub login_name: Option<String>,
    pub acting_as: Option<String>,
    pub token_name: Option<String>,
    pub source: String,
    pub namespace: String,
    pub pod: String,
    pub container: Option<String>,
    pub started_at: Timestamp,
    pub replica: String,
    /// The file name of the session's recording.
    pub recording: Option<String>,
}

/// The stored form of a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Published {
    #[serde(rename = "spec")]
    pub session: Session,
    pub renewed_at: Timestamp,
    /// The reason for ending the session, which may be empty. `session end` sets this field.
    pub end: Option<String>,
}

impl Session {
    pub fn definition() -> Definition {
        Definition {
            resource: SESSIONS,
            schema: json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}),
            columns: vec![
                ["User", "string", ".spec.user"],
                ["Login", "string", ".spec.loginName"],
                ["Source", "string", ".spec.source"],
                ["Kind", "string", ".spec.kind"],
                ["Pod", "string", ".spec.pod"],
            ],
        }
    }

    /// Describes the caller by user name and login name.
    pub fn who(&self) -> String {
        self.user
            .as_ref()
            .map_or("a passed-through caller".into(), |user| describe_user(user, self.login_name.as_deref()))
    }
}

impl Published {
    pub fn decode(object: &Object) -> Option<Self> {
        let mut published = object.fields::<Self>()?;
        published.session.id = object.name().into();
        Some(published)
    }

    pub fn encode(session: &Session) -> Value {
        json!(Self { session: session.clone(), renewed_at: Timestamp::now(), end: None })
    }

    pub fn encode_renewal() -> Value {
        json!({"renewedAt": Timestamp::now()})
    }

    pub fn encode_end(reason: &str) -> Value {
        json!({"end": reason})
    }
}

/// Returns the time of each replica's last renewal.
pub(super) fn last_renewals<'a>(all: impl Iterator<Item = &'a Arc<Published>>) -> HashMap<String, Timestamp> {
    let mut latest = HashMap::<String, Timestamp>::new();
    for published in all {
        let known = latest.entry(published.session.replica.clone()).or_insert(published.renewed_at);
        *known = published.renewed_at.max(*known);
    }
    latest
}
