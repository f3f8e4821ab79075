//! The watched cache of the user directory.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::{
    k8s::{Api, ApiError, Decode, Freshness, Presence, Records, Sink, follow, verification_interval},
    rancher::{
        ace::AceApi,
        directory::{ACCESS, ACCESS_NAME, Access, Directory, PEOPLE, Person},
    },
    refusal::{Reason, Refusal},
};

/// The watched directory. The cache exists while a Rancher issuer is configured, and dropping it stops its
/// watches.
pub struct DirectoryCache {
    state: Arc<Watched>,
    max_age: watch::Sender<Duration>,
    _follower: AbortOnDropHandle<()>,
}

struct Watched {
    directory: RwLock<Directory>,
    /// A counter of changes, so that a sign-in result can be reused until the next change.
    version: AtomicU64,
    people: Freshness,
    access: Freshness,
    changes: watch::Sender<()>,
}

impl DirectoryCache {
    /// Installs the CRDs if they are missing and starts watching. Every change is signalled on `changes`.
    pub fn start(ace: &AceApi, max_age: Duration, changes: watch::Sender<()>) -> Self {
        let state = Arc::new(Watched {
            directory: RwLock::default(),
            version: AtomicU64::default(),
            people: Freshness::default(),
            access: Freshness::default(),
            changes,
        });
        let (max_age, period) = watch::channel(max_age);
        let follower = tokio::spawn(keep_current(ace.clone(), state.clone(), period));
        Self { state, max_age, _follower: AbortOnDropHandle::new(follower) }
    }

    pub fn set_max_age(&self, max_age: Duration) {
        self.max_age.send_if_modified(|current| std::mem::replace(current, max_age) != max_age);
    }

    /// Returns a number that changes with the directory. Read the number before reading the directory.
    pub fn version(&self) -> u64 {
        self.state.version.load(Ordering::Acquire)
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Directory> {
        self.state.directory.read()
    }

    /// How much longer the copy may be trusted without word from the apiserver.
    pub fn trusted_for(&self, now: Instant) -> Result<Duration, Refusal> {
        let ages = self.state.people.age(now).zip(self.state.access.age(now));
        let left = ages.and_then(|(people, access)| self.max_age.borrow().checked_sub(people.max(access)));
        left.ok_or_else(|| self.unavailable())
    }

    /// How often the entry of somebody who is signed in is checked against the datastore.
    pub fn verification_interval(&self) -> Duration {
        verification_interval(*self.max_age.borrow())
    }

    /// Queues a user's entry and the access rules to be checked against the datastore. Returns false if the
    /// queue is full.
    pub fn verify_soon(&self, user: &str) -> bool {
        self.state.people.verify_soon(user) && self.state.access.verify_soon(ACCESS_NAME)
    }

    /// Whether the first lists are still under way, and nothing has failed.
    pub fn is_loading(&self) -> bool {
        let Watched { people, access, .. } = &*self.state;
        self.problem().is_none() && people.age(Instant::now()).and(access.age(Instant::now())).is_none()
    }

    fn problem(&self) -> Option<ApiError> {
        self.state.people.problem().or_else(|| self.state.access.problem())
    }

    #[cold]
    fn unavailable(&self) -> Refusal {
        let refusal = |message| Refusal::new(Reason::CacheUnavailable, message);
        if self.is_loading() {
            return refusal("the directory of Rancher's users is still loading").retry_soon();
        }
        let message = "the directory of Rancher's users cannot be read, so nobody can sign in; \
            the proxy's log and `ace-proxy doctor` say why";
        refusal(message).with_detail(self.problem().map_or("it is stale".into(), |error| error.to_string()))
    }
}

async fn keep_current(ace: AceApi, state: Arc<Watched>, max_age: watch::Receiver<Duration>) {
    let people = ace.of(PEOPLE);
    let access = ace.of(ACCESS).only(ACCESS_NAME);
    let people_sink = PeopleSink { state: &state, groups: Arc::default() };
    let access_sink = AccessSink(&state);
    tokio::join!(
        follow(PEOPLE.plural, &people, &people_sink, &state.people, max_age.clone()),
        follow(ACCESS.plural, &access, &access_sink, &state.access, max_age),
    );
}

impl Watched {
    /// Changes the directory. The value that `change` returns is freed outside the lock.
    fn update<T>(&self, change: impl FnOnce(&mut Directory) -> T) {
        let _old = change(&mut self.directory.write());
        self.version.fetch_add(1, Ordering::Release);
        self.changes.send_replace(());
    }
}

struct PeopleSink<'a> {
    state: &'a Watched,
    /// The interned group names, so that all members of a group share one copy.
    groups: Arc<Mutex<HashSet<Arc<str>>>>,
}

impl Sink for PeopleSink<'_> {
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

    fn clear(&self) {
        self.replace(Records::default());
    }

    fn failed(&self, _: &ApiError) {}
}

struct AccessSink<'a>(&'a Watched);

impl Sink for AccessSink<'_> {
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

    fn clear(&self) {
        self.replace(Records::default());
    }

    fn failed(&self, _: &ApiError) {}
}
