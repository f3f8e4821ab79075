//! Checking individual cached objects against the datastore.
//!
//! An apiserver's watch cache can lose an event permanently (etcd-io/etcd#18089). The apiserver's watches and
//! lists then agree with each other, and both are wrong. Only a GET of one object always reaches the
//! datastore. The owner of a cache therefore queues the objects that are in use, and the result of each GET
//! overrides the watch until the watch catches up.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tracing::warn;

use super::{
    api::Api,
    events::Change,
    list::Listed,
    object::Object,
    rest::within,
    sink::Sink,
    tracker::{FreshnessTracker, Revision},
};
use crate::common::telemetry::LogThrottle;

const MAX_QUEUED: usize = 4096;
const READS_IN_FLIGHT: usize = 4;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

static FAILURES: LogThrottle = LogThrottle::per_second(1);

/// The names of the objects that are waiting to be verified.
#[derive(Default)]
pub(super) struct VerificationQueue {
    names: Mutex<HashSet<Box<str>>>,
    added: Notify,
}

impl VerificationQueue {
    /// Adds a name, and returns false if the queue is full.
    pub fn push(&self, name: &str) -> bool {
        let mut names = self.names.lock();
        if names.len() >= MAX_QUEUED {
            return false;
        }
        names.insert(name.into());
        self.added.notify_one();
        true
    }

    async fn take_all(&self) -> HashSet<Box<str>> {
        while self.names.lock().is_empty() {
            self.added.notified().await;
        }
        std::mem::take(&mut self.names.lock())
    }
}

/// The objects for which the datastore is ahead of the watch. Corrections survive a new list, which may be
/// just as stale.
pub(super) struct Corrections<R>(Mutex<HashMap<Box<str>, Correction<R>>>);

struct Correction<R> {
    /// The revision that the watch and the lists show.
    stale_revision: Revision,
    /// The revision in the datastore, or `None` if the object is deleted.
    stored_revision: Option<Revision>,
    record: Option<Arc<R>>,
    /// The time at which the difference was found, or `None` once the difference has been logged.
    unreported_since: Option<Instant>,
}

impl<R> Default for Corrections<R> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<R> Corrections<R> {
    /// Returns whether an event is older than the correction of its object. Any other event removes that
    /// correction.
    pub fn supersede(&self, name: &str, change: &Change, revision: Revision) -> bool {
        let mut corrections = self.0.lock();
        let Some(correction) = corrections.get_mut(name) else { return false };
        let is_older =
            *change == Change::Modified && correction.stored_revision.is_none_or(|stored| revision < stored);
        if is_older {
            correction.stale_revision = revision;
        } else {
            corrections.remove(name);
        }
        is_older
    }

    /// Corrects the records that a new list still shows at their stale revisions.
    pub fn apply_to(&self, list: &mut Listed<R>) {
        let mut corrections = self.0.lock();
        corrections.retain(|name, correction| {
            list.metadata_list.objects.get(name) == Some(correction.stale_revision)
        });
        for (name, correction) in corrections.iter() {
            match &correction.record {
                Some(record) => list.records.insert(name.clone(), record.clone()),
                None => list.records.remove(name),
            };
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}

/// The task that verifies the objects of one cache while its watch runs.
pub(super) struct Verifier<'a, S: Sink> {
    pub api: &'a Api,
    pub sink: &'a S,
    pub queue: &'a VerificationQueue,
    pub corrections: &'a Corrections<S::Record>,
    pub tracker: &'a Mutex<FreshnessTracker>,
}

impl<S: Sink> Verifier<'_, S> {
    pub async fn run(&self) -> Infallible {
        loop {
            let names = stream::iter(self.queue.take_all().await);
            Box::pin(names.for_each_concurrent(READS_IN_FLIGHT, |name| self.verify(name))).await;
        }
    }

    /// Queues the corrected objects again, because their next change could be lost too. Also logs each
    /// correction that the watch has not delivered within one `period`. Most corrections are only a moment
    /// ahead of their event.
    pub fn review_corrections(&self, period: Duration) {
        for (name, correction) in self.corrections.0.lock().iter_mut() {
            self.queue.push(name);
            if correction.unreported_since.take_if(|since| since.elapsed() >= period).is_some() {
                warn!(
                    resource = self.api.resource.plural,
                    name,
                    "the apiserver's watch cache has lost a change to this object, so it is read from the datastore; \
                     restart the apiserver to repair its cache"
                );
            }
        }
    }

    async fn verify(&self, name: Box<str>) {
        let Some(held) = self.tracker.lock().revision_of(&name) else { return };
        let stored = match within(READ_TIMEOUT, self.api.get_from_served(&name)).await.flatten() {
            Ok(stored) => stored,
            Err(error) => {
                if let Some(suppressed) = FAILURES.admit() {
                    let resource = self.api.resource.plural;
                    warn!(resource, name, %error, suppressed, "cannot verify a cached object against the datastore");
                }
                return;
            }
        };
        // An event that arrived during the read may be newer than the read.
        if self.tracker.lock().revision_of(&name) == Some(held) {
            self.correct(name, held, stored.as_ref());
        }
    }

    fn correct(&self, name: Box<str>, held: Revision, stored: Option<&Object>) {
        let stored_revision = stored.and_then(Object::revision);
        let earlier = self.corrections.0.lock().remove(&name);
        if stored_revision == Some(held) && earlier.is_none() {
            return;
        }
        let decode = self.sink.decoder();
        self.sink.apply(&name, stored.and_then(&*decode));
        if stored_revision != Some(held) {
            let correction = Correction {
                stale_revision: held,
                stored_revision,
                record: stored.and_then(&*decode).map(Arc::new),
                unreported_since: earlier.map_or(Some(Instant::now()), |earlier| earlier.unreported_since),
            };
            self.corrections.0.lock().insert(name, correction);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::apiserver::client::{list::Records, tracker::MetadataList};

    fn corrected(stored_revision: Option<Revision>) -> Corrections<&'static str> {
        let record = stored_revision.map(|_| Arc::new("stored"));
        let correction = Correction { stale_revision: 5, stored_revision, record, unreported_since: None };
        Corrections(Mutex::new(HashMap::from([("a".into(), correction)])))
    }

    #[test]
    fn an_older_event_cannot_undo_a_correction() {
        let changed = corrected(Some(8));
        assert_eq!(
            [7, 8, 7].map(|revision| changed.supersede("a", &Change::Modified, revision)),
            [true, false, false]
        );
        let deleted = corrected(None);
        assert!(deleted.supersede("a", &Change::Modified, 7));
        assert!(!deleted.supersede("a", &Change::Added, 9) && !deleted.supersede("a", &Change::Modified, 10));
    }

    #[test]
    fn a_list_is_corrected_only_while_it_is_as_stale_as_before() {
        for (stored, listed, expected) in
            [(Some(8), 5, Some("stored")), (None, 5, None), (None, 9, Some("listed"))]
        {
            let mut list = Listed { records: Records::default(), metadata_list: MetadataList::default() };
            list.records.insert("a".into(), Arc::new("listed"));
            list.metadata_list.objects.insert("a", listed);
            corrected(stored).apply_to(&mut list);
            assert_eq!(list.records.get("a").map(|record| **record), expected);
        }
    }
}
