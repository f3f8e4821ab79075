//! The two apiservers: reading from them, and making one write.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::RwLock;

use super::{
    collection::{Collection, Side},
    error::SyncError,
    management::{Management, Remit},
    metrics::{Operation, SyncCounters},
    quota::MemoryQuota,
    reader::Reader,
    record::Record,
    step::{Step, Verb},
    view::{Downstream, RancherView, Sides},
};
use crate::{
    k8s::{Api, Client, SizeLimit},
    rancher::{ClusterId, SYNC, Switch, ace::AceApi},
};

/// Rancher's cluster, and one downstream cluster.
#[derive(Clone)]
pub struct Clusters {
    pub management: Management,
    pub downstream: AceApi,
    pub id: ClusterId,
    pub(super) counters: Arc<SyncCounters>,
    /// `None` where the process serves no other cluster.
    pub(super) quota: Option<Arc<MemoryQuota>>,
}

impl Clusters {
    /// The clusters of a process that is concerned with no other.
    pub fn new(management: Client, downstream: AceApi, id: ClusterId) -> Self {
        let management = Management::new(management, Remit::One(id.clone()));
        Self { counters: management.counters.clone(), management, downstream, id, quota: None }
    }

    /// The same clusters, with downstream connections that close when it is dropped.
    pub(super) fn on_own_connections(&self) -> Self {
        let client = self.downstream.client.with_own_connections();
        Self { downstream: AceApi { client, ..self.downstream.clone() }, ..self.clone() }
    }

    /// Reads the ACE switch. `None` if Rancher has no such cluster.
    pub async fn switch(&self) -> Result<Option<Switch>, SyncError> {
        Ok(self.get(self.id.as_str()).await?.map(|switch| *switch))
    }

    /// Lists both clusters once, and looks for evidence. With ACE off, Rancher is listed only for that.
    pub(super) async fn list_both(&self, on: bool) -> Result<Sides, SyncError> {
        // Downstream first, so that a token that is mirrored meanwhile never looks revoked.
        let downstream = Downstream::list(self).await?;
        let rancher = if on {
            RancherView::list(self).await?
        } else if downstream.tokens.iter().any(|(_, copy)| copy.meta.is_only_ranchers()) {
            RancherView::list_tokens(self).await?
        } else {
            RancherView::default()
        };
        let sides = Sides::new(&self.id, rancher.into_shared(), downstream);
        self.seek_evidence(&sides).await?;
        Ok(sides)
    }

    /// Lists the downstream cluster once, beside what is already known of `rancher`, and looks for evidence.
    pub(super) async fn list_beside(&self, rancher: &Arc<RwLock<RancherView>>) -> Result<Sides, SyncError> {
        let sides = Sides::new(&self.id, rancher.clone(), Downstream::list(self).await?);
        self.seek_evidence(&sides).await?;
        Ok(sides)
    }

    /// Searches once. If that outlasts a move to another cluster, it ends up in evidence that is no longer used.
    pub(super) async fn seek_evidence(&self, sides: &Sides) -> Result<(), SyncError> {
        let evidence = sides.downstream.read().evidence.clone();
        evidence.forget_all_but(|token| sides.downstream.read().tokens.get(token).is_some());
        let witnesses = sides.view().witnesses();
        evidence.search(self, &self.id, witnesses).await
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
