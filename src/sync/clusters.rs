//! The two apiservers: reading from them, and making one write.

use std::sync::Arc;

use http::StatusCode;

use super::{
    collection::Collection,
    error::SyncError,
    metrics::SyncCounters,
    record::Record,
    step::{Step, Verb},
};
use crate::{
    k8s::{Api, ApiError, Client, Object, Records},
    rancher::{
        ClusterId, RANCHER_TOKENS, SERVER_VERSION, SYNC, Scope, Switch, TokenKind, USER_MAX_AGE,
        ace::{AceApi, DEBOUNCE_NAME},
        ext_token_secrets,
    },
};

/// Rancher's cluster, and one downstream cluster.
#[derive(Clone)]
pub struct Clusters {
    management: Client,
    pub downstream: AceApi,
    pub id: ClusterId,
    pub(super) counters: Arc<SyncCounters>,
}

impl Clusters {
    pub fn new(management: Client, downstream: AceApi, id: ClusterId) -> Self {
        Self { management, downstream, id, counters: Arc::default() }
    }

    pub(super) fn api(&self, collection: Collection) -> Api {
        let in_rancher = || Api::new(&self.management, collection.resource(), None);
        let api = match collection {
            Collection::Clusters => in_rancher().only(self.id.as_str()),
            Collection::Settings => in_rancher().only(DEBOUNCE_NAME),
            Collection::MaxAge => in_rancher().only(USER_MAX_AGE),
            Collection::Version => in_rancher().only(SERVER_VERSION),
            Collection::Tokens | Collection::Users | Collection::Attributes => in_rancher(),
            Collection::ExtTokens => ext_token_secrets(&self.management),
            Collection::ConfigMaps => self.downstream.debounce(),
            Collection::TokenCopies | Collection::Secrets | Collection::UserCopies => {
                self.downstream.of(collection.resource())
            }
        };
        api.with_field_manager(SYNC)
    }

    /// Reads the ACE switch. `None` if Rancher has no such cluster.
    pub async fn switch(&self) -> Result<Option<Switch>, SyncError> {
        Ok(self.get(self.id.as_str()).await?.map(|switch| *switch))
    }

    pub(super) async fn get<R: Record>(&self, name: &str) -> Result<Option<Arc<R>>, SyncError> {
        let object = self.object(R::COLLECTION, name).await?;
        Ok(object.and_then(|object| R::read(&object, &self.id)).map(Arc::new))
    }

    pub(super) async fn object(
        &self,
        collection: Collection,
        name: &str,
    ) -> Result<Option<Object>, SyncError> {
        self.api(collection).get(name).await.map_err(|error| self.failed_read(collection, error))
    }

    /// Lists once. A missing CRD of ACE's reads as an empty list.
    pub(super) async fn list<R: Record>(&self) -> Result<Records<R>, SyncError> {
        let api = self.api(R::COLLECTION);
        let id = self.id.clone();
        match api.list(move |object| R::read(object, &id)).await {
            Ok(listed) => Ok(listed.records),
            Err(error) if error.is(StatusCode::NOT_FOUND) && api.resource.is_optional => {
                Ok(Records::default())
            }
            Err(error) => Err(self.failed_read(R::COLLECTION, error)),
        }
    }

    /// Takes a step, and says whether that wrote anything.
    pub(super) async fn write(&self, step: &Step) -> Result<bool, SyncError> {
        let side = step.collection.side();
        match step.take(&self.api(step.collection), &self.id).await {
            Ok(false) => Ok(false),
            Ok(true) => {
                self.counters.wrote(side, step.verb);
                Ok(true)
            }
            Err(error) if error.is(StatusCode::CONFLICT) => Err(SyncError::Outdated),
            Err(error) if error.is(StatusCode::NOT_FOUND) && step.verb != Verb::Create => {
                Err(SyncError::Outdated)
            }
            Err(error) => {
                self.counters.failed(side, "write");
                Err(SyncError::Write(step.to_string(), error))
            }
        }
    }

    fn failed_read(&self, collection: Collection, error: ApiError) -> SyncError {
        let error = SyncError::Read(collection, error);
        if !error.is_bearable() {
            self.counters.failed(collection.side(), "read");
        }
        error
    }
}

/// The scope of each token of this name, whichever cluster it is for.
pub async fn scopes(management: &Client, name: &str) -> Result<Vec<Scope>, SyncError> {
    let homes = [
        (TokenKind::Classic, Api::new(management, RANCHER_TOKENS, None)),
        (TokenKind::Ext, ext_token_secrets(management)),
    ];
    let mut scopes = Vec::new();
    for (kind, api) in homes {
        let object = api.get(name).await.map_err(|error| SyncError::Read(kind.into(), error))?;
        scopes.extend(object.and_then(|object| Scope::of(kind, &object)));
    }
    Ok(scopes)
}
