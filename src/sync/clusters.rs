//! The clients for the management cluster and one downstream cluster.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::RwLock;

use super::{
    cluster_state::ClusterState,
    collection::{Collection, Side},
    error::{Outcome, SyncError},
    management::{ClusterScope, Management},
    metrics::{Operation, SyncCounters},
    quota::MemoryQuota,
    reader::Reader,
    record::Record,
    step::{Step, Verb},
    view::{Downstream, RancherView, Sides},
};
use crate::{
    apiserver::client::{Api, Client, SizeLimit},
    resources::rancher::{ClusterId, SYNC, ace::AceApi},
};

/// Rancher's management cluster and one downstream cluster.
#[derive(Clone)]
pub struct Clusters {
    pub management: Management,
    pub downstream: AceApi,
    pub id: ClusterId,
    pub(super) counters: Arc<SyncCounters>,
    /// The memory limit for the downstream objects, or `None` if the process serves only this cluster.
    pub(super) quota: Option<Arc<MemoryQuota>>,
}

impl Clusters {
    /// Creates the pair for a process that serves only this cluster.
    pub fn new(management: Client, downstream: AceApi, id: ClusterId) -> Self {
        let management = Management::new(management, ClusterScope::One(id.clone()));
        Self { counters: management.counters.clone(), management, downstream, id, quota: None }
    }

    /// Returns the same clusters with their own downstream connections, which close when the result is
    /// dropped.
    pub(super) fn on_own_connections(&self) -> Self {
        let client = self.downstream.client.with_own_connections();
        Self { downstream: AceApi { client, ..self.downstream.clone() }, ..self.clone() }
    }

    /// Reads from Rancher whether the cluster is served.
    pub async fn state(&self, always: bool) -> Result<ClusterState, SyncError> {
        ClusterState::read(&self.management, &self.id, always).await
    }

    /// Lists both clusters once, and searches for a shared token. With ACE off, Rancher is listed only for
    /// that search.
    pub(super) async fn list_both(&self, on: bool, omits_directory: bool) -> Result<Sides, SyncError> {
        // The downstream cluster is listed first, so that a token that is mirrored in between never looks
        // revoked.
        let downstream = Downstream::list(self).await?;
        let rancher = if on {
            RancherView::list(self, omits_directory).await?
        } else if downstream.tokens.iter().any(|(_, copy)| copy.meta.is_only_ranchers()) {
            RancherView::list_tokens(self).await?
        } else {
            RancherView::default()
        };
        let sides = Sides::new(&self.id, rancher.into_shared(), downstream);
        self.find_shared_token(&sides).await?;
        Ok(sides)
    }

    /// Lists the downstream cluster once, pairs it with the existing view of `rancher`, and searches for a
    /// shared token.
    pub(super) async fn list_beside(&self, rancher: &Arc<RwLock<RancherView>>) -> Result<Sides, SyncError> {
        let sides = Sides::new(&self.id, rancher.clone(), Downstream::list(self).await?);
        self.find_shared_token(&sides).await?;
        Ok(sides)
    }

    /// Searches once for a shared token, and returns the number of candidates. If the route changes meanwhile, the
    /// result is stored in a search that is no longer in use.
    pub(super) async fn find_shared_token(&self, sides: &Sides) -> Result<usize, SyncError> {
        let shared_token = sides.downstream.read().shared_token.clone();
        shared_token.forget_all_but(|token| sides.downstream.read().tokens.get(token).is_some());
        let candidates = sides.view().candidates();
        let count = candidates.len();
        shared_token.search(self, &self.id, candidates).await.map(|()| count)
    }

    /// Performs a step, and returns whether it wrote anything.
    pub(super) async fn write(&self, step: &Step) -> Result<Outcome<bool>, SyncError> {
        let side = step.collection.side();
        match step.take(&self.api(step.collection), &self.id).await {
            Ok(wrote) => {
                if wrote {
                    self.counters.wrote(side, step.verb);
                }
                Ok(Outcome::Done(wrote))
            }
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(Outcome::Stale),
            Err(error) if error.is(StatusCode::NOT_FOUND) && step.verb != Verb::Create => Ok(Outcome::Stale),
            Err(error) => {
                self.counters.failed(side, Operation::Write);
                Err(SyncError::Write(step.to_string(), error))
            }
        }
    }
}

impl Reader for Clusters {
    fn api(&self, collection: Collection) -> Api {
        match collection {
            _ if collection.side() == Side::Management => self.management.api(collection),
            Collection::ConfigMaps => self.downstream.debounce().with_field_manager(SYNC),
            _ => self.downstream.of(collection.resource()).with_field_manager(SYNC),
        }
    }

    fn cluster(&self) -> Option<&ClusterId> {
        Some(&self.id)
    }

    fn counters(&self) -> &SyncCounters {
        &self.counters
    }

    fn size_limit<R: Record>(&self) -> SizeLimit<R> {
        let quota = self.quota.as_ref().filter(|_| R::COLLECTION.side() == Side::Downstream);
        quota.map_or(SizeLimit::NONE, |quota| SizeLimit {
            max_bytes: quota.max_bytes(R::COLLECTION),
            size_of: R::size,
        })
    }
}
