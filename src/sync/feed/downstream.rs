//! Watching one downstream cluster.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use tokio::time::timeout;

use super::{
    rancher::RancherFeed,
    router::ClusterWork,
    watcher::{CollectionEvent, WatchHealth, Watcher, keep},
};
use crate::{
    apiserver::client::{Api, ApiError, Presence},
    resources::rancher::{
        ace::crds,
        directory::{ACCESS_NAME, Access, Person},
    },
    sync::{
        clusters::Clusters,
        collection::Collection,
        key::Key,
        reader::Reader,
        record::IndexKey,
        registration::Registration,
        view::{Downstream, Sides},
    },
};

/// The small collection that is still retried while the cluster is unreachable, so that the other watches can
/// stop.
const SCOUT: Collection = Collection::ConfigMaps;
/// How long the cluster must be unreachable before the other watches stop.
const AWAY_GRACE: Duration = Duration::from_secs(3);

/// How close to now a token's `lastUsedAt` must be for the token to count as in use. The margin allows for
/// clock skew.
const RECENT_USE: SignedDuration = SignedDuration::from_mins(5);

/// The watches of one cluster in one state. The feed receives Rancher's changes until it is dropped.
pub struct DownstreamFeed {
    pub clusters: Clusters,
    pub rancher: Arc<RancherFeed>,
    pub work_queue: Arc<ClusterWork>,
    pub watches: WatchHealth,
    pub on: bool,
    period: Duration,
}

impl DownstreamFeed {
    pub fn new(clusters: Clusters, rancher: Arc<RancherFeed>, on: bool, period: Duration) -> Self {
        let work_queue =
            Arc::new(ClusterWork::new(Sides::new(&clusters.id, rancher.view.clone(), Downstream::default())));
        rancher.subscribe(&work_queue);
        Self { clusters, rancher, work_queue, watches: WatchHealth::default(), on, period }
    }

    /// Watches the cluster until the future is dropped. With ACE on, missing CRDs are installed.
    pub async fn follow(&self) {
        let the_rest = async {
            // The memory quota depends on how many objects Rancher has, so Rancher must be listed first.
            self.work_queue
                .until(|| self.clusters.quota.is_none() || self.rancher.view.read().covers_tokens())
                .await;
            loop {
                self.work_queue.until(|| self.has_answered()).await;
                tokio::select! {
                    () = Box::pin(self.follow_the_rest()) => {}
                    () = self.until_away() => {}
                }
            }
        };
        tokio::join!(keep(self, |view| &mut view.settings), the_rest);
    }

    async fn follow_the_rest(&self) {
        tokio::join!(
            keep(self, |view| &mut view.tokens),
            keep(self, |view| &mut view.users),
            keep(self, |view| &mut view.secrets),
            self.follow_directory(),
        );
    }

    async fn follow_directory(&self) {
        let people = self.clusters.api(Collection::People);
        while !self.may_install_directory() && people.is_discovered().await == Ok(false) {
            let _ = timeout(self.period, self.work_queue.until(|| self.may_install_directory())).await;
        }
        tokio::join!(keep(self, |view| &mut view.people), keep(self, |view| &mut view.access));
    }

    /// Returns whether a directory is wanted and its sources have been listed.
    fn may_install_directory(&self) -> bool {
        let view = self.work_queue.sides.view();
        view.wants_directory(self.on) && view.rancher.memberships.is_available()
    }

    /// Returns whether the apiserver itself answered the last request for [`SCOUT`], even if it answered with
    /// an error.
    fn has_answered(&self) -> bool {
        match self.watches.problem(SCOUT) {
            None => self.work_queue.sides.downstream.read().settings.is_listed(),
            Some(ApiError::Status { code, .. }) => {
                ![StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT]
                    .contains(&code)
            }
            Some(_) => false,
        }
    }

    /// If the token is in use, queues it and its user to be checked against the datastore of Rancher's
    /// cluster.
    fn verify_if_in_use(&self, name: &str) {
        let Some(copy) = self.work_queue.sides.downstream.read().tokens.get(name) else { return };
        if copy.last_used.is_some_and(|used| Timestamp::now().duration_since(used).abs() < RECENT_USE) {
            let watches = &self.rancher.watches;
            for of in [Collection::Tokens, Collection::ExtTokens] {
                watches.verify_soon(of, name);
            }
            for of in [Collection::Users, Collection::Attributes] {
                watches.verify_soon(of, &copy.token.user);
            }
        }
    }

    async fn until_away(&self) {
        loop {
            self.work_queue.until(|| !self.has_answered()).await;
            if timeout(AWAY_GRACE, self.work_queue.until(|| self.has_answered())).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for DownstreamFeed {
    fn drop(&mut self) {
        self.rancher.unsubscribe(&self.work_queue);
    }
}

impl Watcher for DownstreamFeed {
    type View = Downstream;

    fn reader(&self) -> &impl Reader {
        &self.clusters
    }

    fn view(&self) -> &RwLock<Downstream> {
        &self.work_queue.sides.downstream
    }

    fn watches(&self) -> &WatchHealth {
        &self.watches
    }

    fn period(&self) -> Duration {
        self.period
    }

    async fn prepare(&self, of: Collection, api: &Api) -> Result<Presence, ApiError> {
        match of {
            Collection::TokenCopies | Collection::UserCopies if !self.on => {
                return Ok(Presence::MayBeMissing);
            }
            Collection::TokenCopies | Collection::UserCopies => crds::install_one(api).await?,
            Collection::People if self.may_install_directory() => Person::definition().install(api).await?,
            Collection::Access if self.may_install_directory() => Access::definition().install(api).await?,
            _ => {}
        }
        Ok(Presence::Required)
    }

    fn changed(&self, of: Collection, name: &str, index_keys: &[IndexKey<'_>]) {
        let queue = &self.work_queue.queue;
        // The change may add or remove a sign of a wrong cluster id, so waiting tasks must look again.
        self.work_queue.touch();
        if of == Collection::TokenCopies {
            self.verify_if_in_use(name);
        }
        match of {
            // Whether the tokens may be removed depends on which installations are registered.
            Collection::Secrets if !self.on && Registration::is_secret(name) => self.work_queue.begin_round(),
            Collection::TokenCopies | Collection::Secrets => {
                queue.push(Key::Token(name.into()));
                for (_, user) in index_keys {
                    queue.push(Key::User((*user).into()));
                }
            }
            Collection::UserCopies => {
                queue.push(Key::User(name.into()));
                self.work_queue.queue_user(name);
            }
            Collection::ConfigMaps => queue.push(Key::Debounce),
            Collection::People => queue.push(Key::Person(name.into())),
            Collection::Access if name == ACCESS_NAME => queue.push(Key::Access),
            _ => {}
        }
    }

    fn turned(&self, of: Collection, turn: CollectionEvent) {
        let has_new_tokens = turn == CollectionEvent::Listed && of == Collection::TokenCopies;
        if has_new_tokens || turn == CollectionEvent::Cleared && !of.is_of_directory() {
            self.work_queue.reset();
        }
        if turn == CollectionEvent::Listed { self.work_queue.begin_round() } else { self.work_queue.touch() }
    }
}
