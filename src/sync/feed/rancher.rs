//! Watching Rancher, once for all clusters.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{
    router::{ChangeRouter, ClusterWork, Subscribers},
    watcher::{CollectionEvent, WatchHealth, Watcher, keep},
};
use crate::{
    apiserver::client::{Api, ApiError, Presence, USUAL_WATCH},
    sync::{
        collection::Collection, management::Management, reader::Reader, record::IndexKey, view::RancherView,
    },
};

pub struct RancherFeed {
    pub management: Management,
    pub view: Arc<RwLock<RancherView>>,
    pub watches: WatchHealth,
    subscribers: Mutex<Subscribers>,
    /// A channel that is notified after each list or failure, and on any change to a `Cluster`.
    progress: watch::Sender<()>,
}

impl RancherFeed {
    pub fn new(management: Management, omits_directory: bool) -> Self {
        Self {
            management,
            view: RancherView { omits_directory, ..RancherView::default() }.into_shared(),
            watches: WatchHealth::default(),
            subscribers: Mutex::default(),
            progress: watch::Sender::default(),
        }
    }

    pub async fn follow_clusters(&self) {
        let selected = async {
            if self.management.selector().is_some() {
                keep(self, |view| &mut view.selected).await;
            }
        };
        tokio::join!(keep(self, |view| &mut view.clusters), selected);
    }

    pub async fn follow_provisioned(&self) {
        keep(self, |view| &mut view.provisioned).await;
    }

    /// Watches everything that is mirrored.
    pub async fn follow_sources(&self) {
        tokio::join!(
            keep(self, |view| &mut view.version),
            keep(self, |view| &mut view.memberships.providers),
            keep(self, |view| &mut view.settings),
            keep(self, |view| &mut view.max_age),
            self.follow_tokens_and_users(),
            self.follow_memberships(),
        );
    }

    /// Watches the tokens and the users. How they are mirrored depends on the version and the providers, so those
    /// are attempted first. Revocations must not wait for them to succeed.
    async fn follow_tokens_and_users(&self) {
        let optional = [Collection::Version, Collection::Providers];
        self.until(|| optional.into_iter().all(|of| self.watches.was_attempted(of))).await;
        tokio::join!(
            keep(self, |view| &mut view.tokens),
            keep(self, |view| &mut view.ext_tokens),
            keep(self, |view| &mut view.users),
            keep(self, |view| &mut view.attributes),
        );
    }

    async fn follow_memberships(&self) {
        if self.view.read().omits_directory {
            return;
        }
        tokio::join!(
            keep(self, |view| &mut view.memberships.cluster_bindings),
            keep(self, |view| &mut view.memberships.project_bindings),
            keep(self, |view| &mut view.memberships.global_bindings),
            keep(self, |view| &mut view.memberships.global_roles),
        );
    }

    /// Returns a channel that is notified after each list or failure, and on any change to a `Cluster`.
    pub fn progress(&self) -> watch::Receiver<()> {
        self.progress.subscribe()
    }

    /// Waits for a condition on a `Cluster` or on which collections have been listed.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        let mut progress = self.progress();
        while !condition() {
            let _ = progress.changed().await;
        }
    }

    pub(super) fn subscribe(&self, work_queue: &Arc<ClusterWork>) {
        self.subscribers.lock().insert(work_queue.sides.id.as_str().into(), work_queue.clone());
    }

    pub(super) fn unsubscribe(&self, work_queue: &Arc<ClusterWork>) {
        let mut subscribers = self.subscribers.lock();
        let id = work_queue.sides.id.as_str();
        // A newer mirror of the same cluster may have subscribed already.
        if subscribers.get(id).is_some_and(|current| Arc::ptr_eq(current, work_queue)) {
            subscribers.remove(id);
        }
    }
}

impl Watcher for RancherFeed {
    type View = RancherView;

    fn reader(&self) -> &impl Reader {
        &self.management
    }

    fn view(&self) -> &RwLock<RancherView> {
        &self.view
    }

    fn watches(&self) -> &WatchHealth {
        &self.watches
    }

    fn period(&self) -> Duration {
        USUAL_WATCH
    }

    async fn prepare(&self, _: Collection, _: &Api) -> Result<Presence, ApiError> {
        Ok(Presence::Required)
    }

    fn changed(&self, of: Collection, name: &str, index_keys: &[IndexKey<'_>]) {
        if matches!(of, Collection::Clusters | Collection::Selected) {
            return self.progress.send_replace(());
        }
        ChangeRouter { rancher: &self.view.read(), subscribers: &self.subscribers.lock(), name, index_keys }
            .spread(of);
    }

    fn turned(&self, of: Collection, turn: CollectionEvent) {
        self.progress.send_replace(());
        for work_queue in self.subscribers.lock().values() {
            match turn {
                CollectionEvent::Listed => work_queue.begin_round(),
                CollectionEvent::Cleared if !of.is_of_directory() && of != Collection::Providers => {
                    work_queue.reset();
                    work_queue.touch();
                }
                CollectionEvent::Cleared | CollectionEvent::Failed => {}
            }
        }
    }
}
