//! Following one downstream cluster.

use std::{sync::Arc, time::Duration};

use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use tokio::time::timeout;

use super::{
    inbox::Inbox,
    rancher::RancherFeed,
    watcher::{Followed, Turn, Watcher, keep},
};
use crate::{
    k8s::{Api, ApiError, Presence},
    rancher::{
        ace::crds,
        directory::{ACCESS_NAME, Access, Person},
    },
    sync::{
        clusters::Clusters,
        collection::Collection,
        key::Key,
        reader::Reader,
        record::Heading,
        view::{Downstream, Sides},
    },
};

/// The small collection that goes on being tried while the cluster is away, so that the others need not be.
const SCOUT: Collection = Collection::ConfigMaps;
/// How long the cluster must be away before the others are given up.
const AWAY_GRACE: Duration = Duration::from_secs(3);

/// A token counts as in use if its `lastUsedAt` is this close to now. It allows for clocks that differ.
const RECENT_USE: SignedDuration = SignedDuration::from_mins(5);

/// One cluster's watches, for one position of the switch. It hears Rancher's news until it is dropped.
pub struct DownstreamFeed {
    pub clusters: Clusters,
    pub rancher: Arc<RancherFeed>,
    pub inbox: Arc<Inbox>,
    pub followed: Followed,
    pub on: bool,
    period: Duration,
}

impl DownstreamFeed {
    pub fn new(clusters: Clusters, rancher: Arc<RancherFeed>, on: bool, period: Duration) -> Self {
        let inbox =
            Arc::new(Inbox::new(Sides::new(&clusters.id, rancher.view.clone(), Downstream::default())));
        rancher.subscribe(&inbox);
        Self { clusters, rancher, inbox, followed: Followed::default(), on, period }
    }

    /// Follows the cluster for ever. With ACE on, missing CRDs are installed.
    pub async fn follow(&self) {
        let the_rest = async {
            // The quota depends on how much Rancher has.
            self.inbox
                .until(|| self.clusters.quota.is_none() || self.rancher.view.read().covers_tokens())
                .await;
            loop {
                self.inbox.until(|| self.has_answered()).await;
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
        while !self.may_install_directory() && people.is_served().await == Ok(false) {
            let _ = timeout(self.period, self.inbox.until(|| self.may_install_directory())).await;
        }
        tokio::join!(keep(self, |view| &mut view.people), keep(self, |view| &mut view.access));
    }

    /// Whether there is anything to put in a directory.
    fn may_install_directory(&self) -> bool {
        let view = self.inbox.sides.view();
        view.wants_directory(self.on) && view.rancher.memberships.is_available()
    }

    /// Whether the apiserver itself has answered the scout's last request, if only to refuse it.
    fn has_answered(&self) -> bool {
        match self.followed.problem(SCOUT) {
            None => self.inbox.sides.downstream.read().settings.is_listed(),
            Some(ApiError::Status { code, .. }) => {
                ![StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT]
                    .contains(&code)
            }
            Some(_) => false,
        }
    }

    /// Has a token that is in use, and its user, checked against the datastore of Rancher's cluster.
    fn verify_if_in_use(&self, name: &str) {
        let Some(copy) = self.inbox.sides.downstream.read().tokens.get(name) else { return };
        if copy.last_used.is_some_and(|used| Timestamp::now().duration_since(used).abs() < RECENT_USE) {
            let followed = &self.rancher.followed;
            for of in [Collection::Tokens, Collection::ExtTokens] {
                followed.verify_soon(of, name);
            }
            for of in [Collection::Users, Collection::Attributes] {
                followed.verify_soon(of, &copy.token.user);
            }
        }
    }

    async fn until_away(&self) {
        loop {
            self.inbox.until(|| !self.has_answered()).await;
            if timeout(AWAY_GRACE, self.inbox.until(|| self.has_answered())).await.is_err() {
                return;
            }
        }
    }
}

impl Drop for DownstreamFeed {
    fn drop(&mut self) {
        self.rancher.unsubscribe(&self.inbox);
    }
}

impl Watcher for DownstreamFeed {
    type View = Downstream;

    fn reader(&self) -> &impl Reader {
        &self.clusters
    }

    fn view(&self) -> &RwLock<Downstream> {
        &self.inbox.sides.downstream
    }

    fn followed(&self) -> &Followed {
        &self.followed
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

    fn changed(&self, of: Collection, name: &str, headings: &[Heading<'_>]) {
        let queue = &self.inbox.queue;
        // It may have been a sign of a wrong cluster id, or be one now.
        self.inbox.touch();
        if of == Collection::TokenCopies {
            self.verify_if_in_use(name);
        }
        match of {
            Collection::TokenCopies | Collection::Secrets => {
                queue.push(Key::Token(name.into()));
                for (_, user) in headings {
                    queue.push(Key::User((*user).into()));
                }
            }
            Collection::UserCopies => {
                queue.push(Key::User(name.into()));
                self.inbox.queue_user(name);
            }
            Collection::ConfigMaps => queue.push(Key::Debounce),
            Collection::People => queue.push(Key::Person(name.into())),
            Collection::Access if name == ACCESS_NAME => queue.push(Key::Access),
            _ => {}
        }
    }

    fn turned(&self, of: Collection, turn: Turn) {
        let has_new_tokens = turn == Turn::Listed && of == Collection::TokenCopies;
        if has_new_tokens || turn == Turn::Cleared && !of.is_of_directory() {
            self.inbox.forget_evidence();
        }
        if turn == Turn::Listed { self.inbox.begin_round() } else { self.inbox.touch() }
    }
}
