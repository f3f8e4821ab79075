//! The two apiservers: reading one object, and making one write.

use std::{fmt, str::FromStr, sync::Arc};

use http::Request;
use kube::Client;
use serde_json::Value;

use super::{
    collection::{Collection, Record, Side},
    metrics::SYNC_METRICS,
    source::{Scope, Switch},
    step::{Step, Verb},
};
use crate::{
    config::Namespace,
    rancher::ace::crds::InstallError,
    upstream::describe,
    util::names::{is_dns_label, is_dns_subdomain},
};

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("cannot read {0}: {1}")]
    Read(Collection, String),
    #[error("cannot {0}: {1}")]
    Write(String, String),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("it changed after it was read")]
    Outdated,
    #[error("Rancher has no cluster {0}, or is deleting it: check --cluster-id")]
    NoCluster(ClusterId),
}

/// The name of a `Cluster` in Rancher, such as `c-m-abc123`.
#[derive(Clone, Debug, PartialEq)]
pub struct ClusterId(Arc<str>);

impl ClusterId {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ClusterId {
    type Err = String;

    fn from_str(id: &str) -> Result<Self, String> {
        is_dns_label(id).then(|| Self(id.into())).ok_or_else(|| {
            format!("{id:?} is not a cluster id, such as c-m-abc123: see `kubectl get clusters.management.cattle.io`")
        })
    }
}

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub struct Clusters {
    pub management: Client,
    pub downstream: Client,
    pub namespace: Namespace,
    pub id: ClusterId,
}

impl Clusters {
    pub(super) fn client(&self, side: Side) -> &Client {
        match side {
            Side::Management => &self.management,
            Side::Downstream => &self.downstream,
        }
    }

    /// `None` if Rancher has no such cluster.
    pub async fn switch(&self) -> Result<Option<Switch>, SyncError> {
        Ok(self.get(self.id.as_str()).await?.map(|switch| *switch))
    }

    pub async fn get<R: Record>(&self, name: &str) -> Result<Option<Arc<R>>, SyncError> {
        let object = self.object(R::COLLECTION, name).await?;
        Ok(object.and_then(|object| R::decode(&object, &self.id)).map(Arc::new))
    }

    pub(super) async fn object(
        &self,
        collection: Collection,
        name: &str,
    ) -> Result<Option<Value>, SyncError> {
        read(self.client(collection.side()), collection, &self.namespace, name).await
    }

    /// Whether anything was written: what was to be deleted may be gone already.
    pub(super) async fn write(&self, step: &Step) -> Result<bool, SyncError> {
        let side = step.collection.side();
        let failed = |cause: &str| {
            SYNC_METRICS.failed(side, "write");
            // From there on, the apiserver may quote the object.
            let cause = cause.split_inclusive("Invalid value").next().unwrap_or_default();
            SyncError::Write(step.to_string(), cause.to_owned())
        };
        let request = step.request(self).map_err(|error| failed(&error.to_string()))?;
        let Err(error) = self.client(side).request_text(request).await else {
            SYNC_METRICS.wrote(side, step.verb);
            return Ok(true);
        };
        let code = if let kube::Error::Api(status) = &error { status.code } else { 0 };
        match (code, step.verb) {
            (404, Verb::Delete) => Ok(false),
            (409, _) | (404, Verb::Update | Verb::Adopt) => Err(SyncError::Outdated),
            _ => Err(failed(&describe(&error))),
        }
    }
}

/// The scope of each token of this name, whichever cluster it is for.
pub async fn scopes(management: &Client, name: &str) -> Result<Vec<Scope>, SyncError> {
    let mut scopes = Vec::new();
    for home in [Collection::Tokens, Collection::ExtTokens] {
        let object = read(management, home, &Namespace::default(), name).await?;
        scopes.extend(object.and_then(|object| Scope::of(home, &object)));
    }
    Ok(scopes)
}

async fn read(
    client: &Client,
    collection: Collection,
    namespace: &Namespace,
    name: &str,
) -> Result<Option<Value>, SyncError> {
    if !is_dns_subdomain(name) {
        return Ok(None);
    }
    let request = Request::get(format!("{}/{name}", collection.path(namespace))).body(Vec::new());
    match client.request_text(request.expect("the name is valid")).await {
        Ok(text) => match serde_json::from_str::<Value>(&text) {
            Ok(object) if object["metadata"]["name"] == name => Ok(Some(object)),
            _ => Err(failed_read(collection, "the answer is not the object that was asked for".into())),
        },
        // A 404 that does not name the object is about its CRD, or from something in between.
        Err(kube::Error::Api(status))
            if status.code == 404
                && (collection.is_ace() || status.details.as_ref().is_some_and(|of| of.name == name)) =>
        {
            Ok(None)
        }
        Err(error) => Err(failed_read(collection, describe(&error))),
    }
}

fn failed_read(collection: Collection, cause: String) -> SyncError {
    SYNC_METRICS.failed(collection.side(), "read");
    SyncError::Read(collection, cause)
}
