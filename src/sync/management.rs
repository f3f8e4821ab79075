//! The client for Rancher's management cluster.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::{
    collection::Collection, error::SyncError, metrics::SyncCounters, reader::Reader, view::Memberships,
};
use crate::{
    apiserver::client::{Api, Client},
    common::util::names::is_dns_subdomain,
    resources::rancher::{
        AuthProvider, ClusterId, SERVER_VERSION, SYNC, Scope, TokenKind, USER_MAX_AGE, ace::DEBOUNCE_NAME,
        ext_token_secrets,
    },
};

/// How long one list of the memberships is reused, so that many repairs do not each need their own list.
const MEMBERSHIPS_MAX_AGE: Duration = Duration::from_secs(1);

/// The clusters that a process is responsible for.
#[derive(Clone)]
pub enum ClusterScope {
    One(ClusterId),
    /// All clusters, of which the process serves those that the label selector matches.
    Fleet {
        selector: Option<Arc<str>>,
    },
}

/// A list of the memberships, and the time until which it may be reused.
type RecentList = Option<(Arc<Memberships>, Instant)>;

#[derive(Clone)]
pub struct Management {
    pub client: Client,
    pub scope: ClusterScope,
    pub(super) counters: Arc<SyncCounters>,
    recent: Arc<Mutex<RecentList>>,
}

impl Management {
    pub fn new(client: Client, scope: ClusterScope) -> Self {
        Self { client, scope, counters: Arc::default(), recent: Arc::default() }
    }

    pub fn selector(&self) -> Option<&str> {
        match &self.scope {
            ClusterScope::Fleet { selector } => selector.as_deref(),
            ClusterScope::One(_) => None,
        }
    }

    /// Returns a list of the memberships that is at most a moment old. A list is needed because no GET can
    /// show that a binding does not exist.
    pub(super) async fn recent_memberships(&self) -> Result<Arc<Memberships>, SyncError> {
        let mut recent = self.recent.lock().await;
        if let Some((memberships, _)) = recent.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(memberships.clone());
        }
        let began = Instant::now();
        let memberships = Arc::new(Memberships::list(self).await?);
        // A slow list is reused for longer, so that these lists never keep Rancher's apiserver busy.
        *recent = Some((memberships.clone(), Instant::now() + MEMBERSHIPS_MAX_AGE.max(began.elapsed() * 4)));
        Ok(memberships)
    }

    /// Reads whether an auth provider is disabled or missing. This lists by name, which needs no permission
    /// to `get`.
    pub(super) async fn is_provider_disabled(&self, name: &str) -> Result<bool, SyncError> {
        if !is_dns_subdomain(name) {
            return Ok(true);
        }
        let found = self.api(Collection::Providers).only(name).sample(1).await;
        let found = found.map_err(|error| self.failed_read(Collection::Providers, error))?;
        Ok(found.first().and_then(AuthProvider::decode).is_none())
    }

    /// Returns the scope of each token with this name, for whichever cluster.
    pub async fn scopes(&self, name: &str) -> Result<Vec<Scope>, SyncError> {
        let mut scopes = Vec::new();
        for kind in [TokenKind::Classic, TokenKind::Ext] {
            scopes.extend(self.object(kind.into(), name).await?.and_then(|object| Scope::of(kind, &object)));
        }
        Ok(scopes)
    }
}

impl Reader for Management {
    fn api(&self, collection: Collection) -> Api {
        let all = || Api::new(&self.client, collection.resource(), None);
        let api = match (collection, &self.scope) {
            (Collection::Clusters, ClusterScope::One(id)) => all().only(id.as_str()),
            (Collection::Selected, ClusterScope::Fleet { selector: Some(selector) }) => {
                all().with_labels(selector)
            }
            (Collection::Settings, _) => all().only(DEBOUNCE_NAME),
            (Collection::MaxAge, _) => all().only(USER_MAX_AGE),
            (Collection::Version, _) => all().only(SERVER_VERSION),
            (Collection::ExtTokens, _) => ext_token_secrets(&self.client),
            (Collection::ClusterBindings | Collection::ProjectBindings | Collection::Provisioned, _) => {
                Api::across_namespaces(&self.client, collection.resource())
            }
            _ => all(),
        };
        api.with_field_manager(SYNC)
    }

    fn cluster(&self) -> Option<&ClusterId> {
        match &self.scope {
            ClusterScope::One(id) => Some(id),
            ClusterScope::Fleet { .. } => None,
        }
    }

    fn counters(&self) -> &SyncCounters {
        &self.counters
    }
}
