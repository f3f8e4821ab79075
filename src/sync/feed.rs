//! Keeps the view current, and queues whatever each change bears on.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{debug, error, warn};

use super::{
    clusters::Clusters,
    collection::{Collection, Side},
    error::SyncError,
    evidence::Verdict,
    key::Key,
    queue::Queue,
    record::Record,
    skip::UNPROVEN,
    view::{Downstream, Table, View},
    wrong_cluster::WrongCluster,
};
use crate::{
    k8s::{Api, ApiError, Decode, Freshness, Presence, Records, Sink, follow},
    rancher::ace::crds,
};

/// How old a watch's last confirmation may be. It sets how often that is asked for.
const MAX_AGE: Duration = Duration::from_secs(300);

/// How often evidence is looked for while there is none.
const SEARCH_INTERVAL: Duration = Duration::from_secs(1);
/// How often a right that `sync` can do without is tried again.
const FORBIDDEN_INTERVAL: Duration = Duration::from_secs(30);

/// How often a wrong cluster id is logged.
const REMINDER_INTERVAL: Duration = Duration::from_secs(300);

pub struct Feeds {
    pub clusters: Clusters,
    pub queue: Queue,
    view: Mutex<View>,
    /// The collections that are being followed.
    followed: Mutex<BTreeMap<Collection, Arc<Freshness>>>,
    /// Counts lists. It is also touched by any change to the switch, or downstream.
    lists: watch::Sender<u64>,
}

impl Feeds {
    pub fn new(clusters: Clusters) -> Self {
        Self {
            clusters,
            queue: Queue::default(),
            view: Mutex::default(),
            followed: Mutex::default(),
            lists: watch::Sender::default(),
        }
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock()
    }

    pub async fn follow_switch(&self) {
        self.follow(|view| &mut view.clusters, Presence::Required).await;
    }

    pub async fn follow_management(&self) {
        tokio::join!(
            self.follow(|view| &mut view.tokens, Presence::Required),
            self.follow(|view| &mut view.ext_tokens, Presence::Required),
            self.follow(|view| &mut view.users, Presence::Required),
            self.follow(|view| &mut view.attributes, Presence::Required),
            self.follow(|view| &mut view.settings, Presence::Required),
            self.follow(|view| &mut view.max_age, Presence::Required),
            self.follow(|view| &mut view.version, Presence::Required),
        );
    }

    /// Follows the downstream cluster. If ACE's `crds` are required, they are installed.
    pub async fn follow_downstream(&self, crds: Presence) {
        tokio::join!(
            self.follow(|view| &mut view.downstream.tokens, crds),
            self.follow(|view| &mut view.downstream.users, crds),
            self.follow(|view| &mut view.downstream.secrets, Presence::Required),
            self.follow(|view| &mut view.downstream.settings, Presence::Required),
        );
    }

    async fn follow<R: Record>(&self, table: fn(&mut View) -> &mut Table<R>, presence: Presence) {
        let freshness = Arc::new(Freshness::default());
        self.followed.lock().insert(R::COLLECTION, freshness.clone());
        let feed = Feed { feeds: self, table, presence };
        let api = self.clusters.api(R::COLLECTION);
        follow(&R::COLLECTION.to_string(), &api, &feed, &freshness, watch::channel(MAX_AGE).1).await
    }

    pub fn forget_downstream(&self) {
        self.view().downstream = Downstream::default();
        self.followed.lock().retain(|collection, _| collection.side() == Side::Management);
    }

    /// Waits for a condition on what is listed, or on the switch.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        let mut lists = self.lists.subscribe();
        while !condition() {
            let _ = lists.changed().await;
        }
    }

    /// Goes over everything after each list: the first, and each that ends an outage.
    pub async fn queue_all(&self, on: bool) {
        loop {
            let lists = *self.lists.borrow();
            self.queue.push_bulk(self.view().keys(on));
            self.until(|| *self.lists.borrow() != lists).await;
        }
    }

    /// Looks for evidence whenever there is none, and has everything gone over when the verdict changes.
    pub async fn seek_evidence(&self, on: bool) {
        let mut reported = 0;
        loop {
            self.until(|| {
                let downstream = &self.view().downstream;
                downstream.tokens.is_listed()
                    && downstream.secrets.is_listed()
                    && downstream.evidence.verdict() != Verdict::Found
            })
            .await;
            // A search that outlasts a move to another cluster ends up in evidence that is no longer used.
            let (evidence, witnesses) = {
                let view = self.view();
                (view.downstream.evidence.clone(), view.witnesses())
            };
            let before = evidence.verdict();
            if let Err(error) = evidence.search(&self.clusters, witnesses).await {
                debug!(%error, "cannot look for a token in common");
            }
            self.lists.send_modify(|lists| *lists += u64::from(evidence.verdict() != before));
            let count = self.view().unproven_leftovers(on);
            if count > std::mem::replace(&mut reported, count) {
                warn!(count, "leaving copies that Rancher can no longer revoke: {UNPROVEN}");
            }
            let _ = timeout(
                SEARCH_INTERVAL,
                self.until(|| !Arc::ptr_eq(&self.view().downstream.evidence, &evidence)),
            )
            .await;
        }
    }

    /// Says when the downstream cluster seems to be another, and has everything gone over once it no longer does.
    pub async fn report_wrong_cluster(&self) {
        loop {
            self.until(|| self.wrong_cluster().is_some()).await;
            while let Some(sign) = self.wrong_cluster() {
                error!("{sign}");
                let _ = timeout(REMINDER_INTERVAL, self.until(|| self.wrong_cluster().is_none())).await;
            }
            self.lists.send_modify(|lists| *lists += 1);
        }
    }

    fn wrong_cluster(&self) -> Option<WrongCluster> {
        self.view().downstream.wrong_cluster(&self.clusters)
    }

    pub fn problems(&self) -> Vec<SyncError> {
        let wrong_cluster = self.wrong_cluster().map(|sign| Box::new(sign).into());
        let followed = self.followed.lock();
        let failures =
            followed.iter().filter_map(|(of, freshness)| Some(SyncError::Read(*of, freshness.problem()?)));
        failures.filter(|error| !error.is_bearable()).chain(wrong_cluster).collect()
    }

    /// The time since the quietest of a side's watches was last known to be current.
    pub fn age(&self, side: Side) -> Duration {
        let forbidden: Vec<_> = self.view().forbidden().collect();
        let followed = self.followed.lock();
        let ages = followed
            .iter()
            .filter(|(of, _)| of.side() == side && !forbidden.contains(of))
            .map(|(_, freshness)| freshness.unconfirmed_for());
        ages.max().unwrap_or_default()
    }
}

/// The sink for one table of the view.
struct Feed<'a, R> {
    feeds: &'a Feeds,
    table: fn(&mut View) -> &mut Table<R>,
    presence: Presence,
}

impl<R: Record> Feed<'_, R> {
    fn changed(&self, view: &View, name: &str, old: Option<&Arc<R>>, new: Option<&Arc<R>>) {
        if old == new {
            return;
        }
        if R::COLLECTION.side() == Side::Downstream {
            // It may have been a sign of a wrong cluster id, or be one now.
            self.feeds.lists.send_modify(|_| {});
        }
        let queue = &self.feeds.queue;
        match R::COLLECTION {
            Collection::Clusters => self.feeds.lists.send_modify(|_| {}),
            Collection::Version => self.feeds.lists.send_modify(|lists| *lists += 1),
            Collection::Settings | Collection::MaxAge | Collection::ConfigMaps => queue.push(Key::Debounce),
            Collection::Tokens | Collection::ExtTokens | Collection::TokenCopies | Collection::Secrets => {
                queue.push(Key::Token(name.into()));
                for user in old.into_iter().chain(new).filter_map(|token| token.owner()) {
                    queue.push(Key::User(user.into()));
                }
            }
            Collection::Users | Collection::Attributes | Collection::UserCopies => {
                queue.push(Key::User(name.into()));
                queue.push_bulk(view.tokens_of(name).map(|token| Key::Token(token.into())));
            }
        }
    }
}

impl<R: Record> Sink for Feed<'_, R> {
    type Record = R;

    fn decoder(&self) -> Arc<Decode<R>> {
        let id = self.feeds.clusters.id.clone();
        Arc::new(move |object| R::read(object, &id))
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        if (self.table)(&mut self.feeds.view()).is_forbidden {
            sleep(FORBIDDEN_INTERVAL).await;
        }
        match self.presence {
            Presence::Required => crds::ensure(api).await,
            Presence::MayBeMissing => Ok(Presence::MayBeMissing),
        }
    }

    fn replace(&self, all: Records<R>) {
        let mut view = self.feeds.view();
        if R::COLLECTION == Collection::TokenCopies {
            view.downstream.evidence = Arc::default();
        }
        if let Some(old) = (self.table)(&mut view).replace(all.clone()) {
            for name in old.keys().chain(all.keys().filter(|name| !old.contains_key(*name))) {
                self.changed(&view, name, old.get(name), all.get(name));
            }
        }
        self.feeds.lists.send_modify(|lists| *lists += 1);
    }

    fn apply(&self, name: &str, record: Option<R>) {
        let mut view = self.feeds.view();
        let new = record.map(Arc::new);
        let old = (self.table)(&mut view).set(name, new.clone());
        self.changed(&view, name, old.as_ref(), new.as_ref());
    }

    fn clear(&self) {
        let mut view = self.feeds.view();
        *(self.table)(&mut view) = Table::default();
        view.downstream.evidence = Arc::default();
        self.feeds.lists.send_modify(|_| {});
    }

    fn failed(&self, error: &ApiError) {
        let Some(cost) = R::COLLECTION.cost_if_forbidden().filter(|_| error.is(StatusCode::FORBIDDEN)) else {
            return self.feeds.clusters.counters.failed(R::COLLECTION.side(), "read");
        };
        let mut view = self.feeds.view();
        let table = (self.table)(&mut view);
        if !table.is_forbidden {
            table.is_forbidden = true;
            warn!("may not read {}, so {cost}; upgrade the chart to grant it", R::COLLECTION);
            self.feeds.lists.send_modify(|lists| *lists += 1);
        }
    }
}
