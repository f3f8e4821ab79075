//! Watching Rancher, once for all clusters.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::{
    router::{Inbox, Inboxes, News},
    watcher::{Followed, Turn, Watcher, keep},
};
use crate::{
    apiserver::client::{Api, ApiError, Presence, USUAL_WATCH},
    sync::{
        collection::Collection, management::Management, reader::Reader, record::Heading, view::RancherView,
    },
};

pub struct RancherFeed {
    pub management: Management,
    pub view: Arc<RwLock<RancherView>>,
    pub followed: Followed,
    inboxes: Mutex<Inboxes>,
    /// A channel that is notified after each list or failure, and on any change to a `Cluster`.
    progress: watch::Sender<()>,
}

impl RancherFeed {
    pub fn new(management: Management, omits_directory: bool) -> Self {
        Self {
            management,
            view: RancherView { omits_directory, ..RancherView::default() }.into_shared(),
            followed: Followed::default(),
            inboxes: Mutex::default(),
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
        self.until(|| optional.into_iter().all(|of| self.followed.was_attempted(of))).await;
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

    pub(super) fn subscribe(&self, inbox: &Arc<Inbox>) {
        self.inboxes.lock().insert(inbox.sides.id.as_str().into(), inbox.clone());
    }

    pub(super) fn unsubscribe(&self, inbox: &Arc<Inbox>) {
        let mut inboxes = self.inboxes.lock();
        let id = inbox.sides.id.as_str();
        // A newer mirror of the same cluster may have subscribed already.
        if inboxes.get(id).is_some_and(|current| Arc::ptr_eq(current, inbox)) {
            inboxes.remove(id);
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

    fn followed(&self) -> &Followed {
        &self.followed
    }

    fn period(&self) -> Duration {
        USUAL_WATCH
    }

    async fn prepare(&self, _: Collection, _: &Api) -> Result<Presence, ApiError> {
        Ok(Presence::Required)
    }

    fn changed(&self, of: Collection, name: &str, headings: &[Heading<'_>]) {
        if matches!(of, Collection::Clusters | Collection::Selected) {
            return self.progress.send_replace(());
        }
        News { rancher: &self.view.read(), inboxes: &self.inboxes.lock(), name, headings }.spread(of);
    }

    fn turned(&self, of: Collection, turn: Turn) {
        self.progress.send_replace(());
        for inbox in self.inboxes.lock().values() {
            match turn {
                Turn::Listed => inbox.begin_round(),
                Turn::Cleared if !of.is_of_directory() && of != Collection::Providers => {
                    inbox.forget_evidence();
                    inbox.touch();
                }
                Turn::Cleared | Turn::Failed => {}
            }
        }
    }
}
