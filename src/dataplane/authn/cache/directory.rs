//! The watched cache of the user directory.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tracing::info;

use super::watched::WatchedCache;
use crate::{
    apiserver::client::{Api, ApiError, Decode, Presence, Records, Sink},
    resources::rancher::{
        ace::AceApi,
        directory::{ACCESS, ACCESS_NAME, Access, Directory, PEOPLE, Person},
    },
};

/// The watched directory. The cache exists while a Rancher issuer is configured, and dropping it stops its
/// watches.
pub struct DirectoryCache {
    state: Arc<DirectoryState>,
    pub watches: WatchedCache,
}

struct DirectoryState {
    directory: RwLock<Directory>,
    /// A counter of changes, so that a sign-in result can be reused until the next change.
    version: AtomicU64,
    changes: watch::Sender<()>,
}

impl DirectoryCache {
    /// Installs the CRDs if they are missing and starts watching. Every change is signalled on `changes`.
    pub fn start(ace: &AceApi, max_age: Duration, changes: watch::Sender<()>) -> Self {
        let state = Arc::new(DirectoryState { directory: RwLock::default(), version: 0.into(), changes });
        let watches = WatchedCache::new("the directory of Rancher's users", max_age)
            .watch(ace.of(PEOPLE), Arc::new(UserSink { state: state.clone(), groups: Arc::default() }))
            .watch(ace.of(ACCESS).only(ACCESS_NAME), Arc::new(AccessSink(state.clone())));
        Self { state, watches }
    }

    /// Returns a number that changes with the directory. Read the number before reading the directory.
    pub fn version(&self) -> u64 {
        self.state.version.load(Ordering::Acquire)
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Directory> {
        self.state.directory.read()
    }

    /// Queues a user's entry and the access rules to be checked against the datastore. Returns false if the
    /// queue is full.
    pub fn verify_soon(&self, user: &str) -> bool {
        self.watches.verify_soon(PEOPLE, user) && self.watches.verify_soon(ACCESS, ACCESS_NAME)
    }
}

impl DirectoryState {
    /// Changes the directory. The value that `change` returns is freed outside the lock.
    fn update<T>(&self, change: impl FnOnce(&mut Directory) -> T) {
        let _old = change(&mut self.directory.write());
        self.version.fetch_add(1, Ordering::Release);
        self.changes.send_replace(());
    }
}

struct UserSink {
    state: Arc<DirectoryState>,
    /// The interned group names, so that all members of a group share one copy.
    groups: Arc<Mutex<HashSet<Arc<str>>>>,
}

impl Sink for UserSink {
    type Record = Person;

    fn decoder(&self) -> Arc<Decode<Person>> {
        let groups = self.groups.clone();
        groups.lock().retain(|group| Arc::strong_count(group) > 1);
        Arc::new(move |object| {
            let mut person = Person::decode(object)?;
            let mut groups = groups.lock();
            for name in person.groups.iter_mut().chain(&mut person.allowed_by) {
                match groups.get(name) {
                    Some(shared) => *name = shared.clone(),
                    None => drop(groups.insert(name.clone())),
                }
            }
            for name in &mut person.bound_as {
                *name = groups.get(name).unwrap_or(name).clone();
            }
            Some(person)
        })
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        Person::definition().install_if_possible(api).await
    }

    fn replace(&self, all: Records<Person>) {
        if !all.is_empty() {
            info!(resource = PEOPLE.plural, count = all.len(), "loaded the cache");
        }
        let mut new = Directory::new(None, all);
        self.state.update(|directory| {
            new.access = directory.access.take();
            std::mem::replace(directory, new)
        });
    }

    fn apply(&self, name: &str, person: Option<Person>) {
        self.state.update(|directory| directory.set(name, person));
    }
}

struct AccessSink(Arc<DirectoryState>);

impl Sink for AccessSink {
    type Record = Access;

    fn decoder(&self) -> Arc<Decode<Access>> {
        Arc::new(Access::decode)
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        Access::definition().install_if_possible(api).await
    }

    fn replace(&self, mut all: Records<Access>) {
        self.0.update(|directory| directory.access = all.remove(ACCESS_NAME));
    }

    fn apply(&self, _: &str, access: Option<Access>) {
        self.0.update(|directory| directory.access = access.map(Arc::new));
    }
}
