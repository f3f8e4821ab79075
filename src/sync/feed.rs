//! Keeps the view current, and queues whatever each change bears on.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use kube::Client;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch::Sender;
use tracing::{info, warn};

use super::{
    clusters::{Clusters, SyncError},
    collection::{Collection, Record, Side},
    metrics::SYNC_METRICS,
    plan::Key,
    queue::Queue,
    view::{Downstream, Table, View},
};
use crate::{
    k8s::{Decoder, Query, Records, Sink, WATCH_PERIOD, WatchError, follow},
    rancher::ace::crds,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Crds {
    Install,
    /// A missing CRD reads as an empty list.
    MayBeMissing,
}

pub struct Feeds {
    pub clusters: Clusters,
    pub queue: Queue,
    view: Mutex<View>,
    contacts: Mutex<BTreeMap<Collection, Contact>>,
    /// Counts lists. It is also touched by a failure, and by any change to the switch.
    lists: Sender<u64>,
}

struct Contact {
    last: Instant,
    problem: Option<String>,
}

impl Feeds {
    pub fn new(clusters: Clusters) -> Arc<Self> {
        let (queue, view, contacts, lists) = Default::default();
        Arc::new(Self { clusters, queue, view, contacts, lists })
    }

    pub fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock()
    }

    pub async fn follow_switch(self: &Arc<Self>) {
        self.follow(|view| &mut view.clusters, None).await;
    }

    pub async fn follow_management(self: &Arc<Self>) {
        tokio::join!(
            self.follow(|view| &mut view.tokens, None),
            self.follow(|view| &mut view.ext_tokens, None),
            self.follow(|view| &mut view.users, None),
            self.follow(|view| &mut view.attributes, None),
            self.follow(|view| &mut view.settings, None),
        );
    }

    pub async fn follow_downstream(self: &Arc<Self>, crds: Crds) {
        tokio::join!(
            self.follow(|view| &mut view.downstream.tokens, Some(crds)),
            self.follow(|view| &mut view.downstream.users, Some(crds)),
            self.follow(|view| &mut view.downstream.secrets, None),
            self.follow(|view| &mut view.downstream.settings, None),
        );
    }

    async fn follow<R: Record>(self: &Arc<Self>, table: fn(&mut View) -> &mut Table<R>, crds: Option<Crds>) {
        let query = Query {
            path: R::COLLECTION.path(&self.clusters.namespace),
            field_selector: R::COLLECTION.field_selector(&self.clusters.id),
            label_selector: R::COLLECTION.label_selector(),
            period: WATCH_PERIOD,
        };
        let feed = Feed { feeds: self.clone(), table, crds };
        feed.confirmed();
        follow(self.clusters.client(R::COLLECTION.side()), &query, &feed).await
    }

    pub fn forget_downstream(&self) {
        self.view().downstream = Downstream::default();
        self.contacts.lock().retain(|collection, _| collection.side() == Side::Management);
    }

    /// Lists once, and gives up at the first failure.
    pub async fn list_downstream(self: &Arc<Self>) -> Result<(), SyncError> {
        self.forget_downstream();
        self.list(self.follow_downstream(Crds::MayBeMissing), false).await
    }

    /// After [`Self::list_downstream`].
    pub async fn list_management(self: &Arc<Self>) -> Result<(), SyncError> {
        self.list(self.follow_management(), true).await
    }

    async fn list(&self, following: impl Future<Output = ()>, on: bool) -> Result<(), SyncError> {
        tokio::select! {
            () = following => {}
            () = self.until(|| self.view().covers_all(on) || !self.problems().is_empty()) => {}
        }
        self.problems().into_iter().next().map_or(Ok(()), Err)
    }

    /// For a condition on what is listed, on problems, or on the switch.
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

    pub fn problems(&self) -> Vec<SyncError> {
        let contacts = self.contacts.lock();
        contacts
            .iter()
            .filter_map(|(of, contact)| Some(SyncError::Read(*of, contact.problem.clone()?)))
            .collect()
    }

    /// Since the quietest of a side's watches was last known to be current.
    pub fn age(&self, side: Side) -> Duration {
        let contacts = self.contacts.lock();
        let ages =
            contacts.iter().filter(|(of, _)| of.side() == side).map(|(_, contact)| contact.last.elapsed());
        ages.max().unwrap_or_default()
    }
}

struct Feed<R> {
    feeds: Arc<Feeds>,
    table: fn(&mut View) -> &mut Table<R>,
    crds: Option<Crds>,
}

impl<R: Record> Feed<R> {
    fn changed(&self, view: &View, name: &str, old: Option<&Arc<R>>, new: Option<&Arc<R>>) {
        if old == new {
            return;
        }
        let queue = &self.feeds.queue;
        match R::COLLECTION {
            Collection::Clusters => self.feeds.lists.send_modify(|_| {}),
            Collection::Settings | Collection::ConfigMaps => queue.push(Key::Debounce),
            Collection::Tokens | Collection::ExtTokens | Collection::TokenCopies | Collection::Secrets => {
                queue.push(Key::Token(name.into()));
                for user in old.into_iter().chain(new).filter_map(|token| token.user()) {
                    queue.push(Key::User(user.into()));
                }
            }
            Collection::Users | Collection::Attributes | Collection::UserCopies => {
                queue.push(Key::User(name.into()));
                queue.push_bulk(view.tokens_of(name).map(|token| Key::Token(token.into())));
            }
        }
    }

    /// Whether that is news.
    fn set_problem(&self, problem: Option<String>) -> bool {
        let mut contacts = self.feeds.contacts.lock();
        let Some(contact) = contacts.get_mut(&R::COLLECTION) else { return false };
        std::mem::replace(&mut contact.problem, problem) != contact.problem
    }
}

impl<R: Record> Sink for Feed<R> {
    type Record = R;

    fn decoder(&self) -> Decoder<R> {
        let cluster = self.feeds.clusters.id.clone();
        Box::new(move |_, json| R::decode(&serde_json::from_slice(json).ok()?, &cluster))
    }

    async fn prepare(&self, client: &Client) -> Result<(), WatchError> {
        if self.crds != Some(Crds::Install) {
            return Ok(());
        }
        let installed =
            crds::install_one(client, &self.feeds.clusters.namespace, R::COLLECTION.resource()).await;
        installed.map_err(|error| WatchError::Failed(error.to_string()))
    }

    fn replace(&self, all: Records<R>) {
        if self.set_problem(None) {
            info!("can read {} again", R::COLLECTION);
        }
        let mut view = self.feeds.view();
        if let Some(old) = (self.table)(&mut view).replace(all.clone()) {
            for name in old.keys().chain(all.keys().filter(|name| !old.contains_key(*name))) {
                self.changed(&view, name, old.get(name), all.get(name));
            }
        }
        self.feeds.lists.send_modify(|lists| *lists += 1);
    }

    fn apply(&self, name: &str, record: Option<R>) {
        let (mut view, new) = (self.feeds.view(), record.map(Arc::new));
        let old = (self.table)(&mut view).set(name, new.clone());
        self.changed(&view, name, old.as_ref(), new.as_ref());
    }

    fn confirmed(&self) {
        let (mut contacts, last) = (self.feeds.contacts.lock(), Instant::now());
        contacts.entry(R::COLLECTION).or_insert(Contact { last, problem: None }).last = last;
    }

    fn failed(&self, error: &WatchError) {
        if self.crds == Some(Crds::MayBeMissing) && error.is(StatusCode::NOT_FOUND) {
            self.replace(Records::default());
            return self.confirmed();
        }
        // Routine: the apiserver has forgotten where the watch was, and a new list follows.
        if error.is(StatusCode::GONE) {
            return;
        }
        SYNC_METRICS.failed(R::COLLECTION.side(), "read");
        if self.set_problem(Some(error.to_string())) {
            warn!(%error, "cannot read {}", R::COLLECTION);
        }
        self.feeds.lists.send_modify(|_| {});
    }
}
