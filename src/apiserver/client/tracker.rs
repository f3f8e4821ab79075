//! The evidence that a watched cache has missed no change.
//!
//! An idle watch proves nothing. An apiserver that has lost etcd, or whose watch cache is stuck, still sends
//! bookmarks and ends its watches cleanly. So does an apiserver whose etcd was restored to a state before the
//! watch's revision. A cache therefore counts as current as of a time `t` only after one of the following,
//! started at `t`:
//!
//! 1. **A list.** A list is a consistent read, and it replaces the cache.
//! 2. **A checkpoint that the watch reaches.** A consistent read returns etcd's revision `R`, so every change
//!    before `t` has a revision of at most `R`. Once an event or a bookmark has brought the watch to `R`, the
//!    cache has every change that the apiserver had when it reported that progress.
//! 3. **A metadata list that matches.** A consistent list of metadata returns each object's revision as of
//!    `t`. Any change that the cache lacks appears as a different name or revision.
//!
//! A checkpoint reads one object, however large the collection is. However, an idle watch reaches a
//! checkpoint only if etcd reports progress, and revisions are comparable only within one history, which a
//! restore ends. A metadata list has neither limitation. A metadata list is therefore read when a checkpoint
//! was not reached, and is the only accepted evidence while the history is in doubt. A restore replaces the
//! apiservers, so any new connection puts the history in doubt.
//!
//! A revision that goes backwards, or a metadata list that does not match, is an inconsistency and leads to a
//! new list.
//!
//! # Late events
//!
//! kine can report progress before an event that the report covers (k3s-io/kine#731). A list then lacks the
//! change, and a watch from the reported revision never delivers it. Two measures compensate for this:
//!
//! - Each watch starts from the revision that the cache had reached one period earlier, so the watch delivers
//!   any event that is up to one period late. Events that were already applied are skipped.
//! - Checkpoints count only until the next metadata list is due. The first is due one period after the list,
//!   and covers the events that the list itself missed. Later ones cover events that were more than one
//!   period late.
//!
//! Both kinds of list may be served from the apiserver's watch cache, so neither shows an event that the
//! watch cache has lost permanently. [`super::verify`] handles those events.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
    time::Duration,
};

use tokio::time::Instant;

/// The largest collection whose metadata is listed after every missed checkpoint. This is one page.
const SMALL_COLLECTION: usize = 1000;
/// After this many reached checkpoints in a row, etcd is assumed to report progress, and a missed checkpoint
/// is suspicious.
const RELIABLE_STREAK: u32 = 2;
/// The longest interval between two metadata lists of a collection that has more than one page.
const LARGE_LIST_INTERVAL: Duration = Duration::from_hours(1);

/// A `resourceVersion`, which is a revision of etcd.
pub type Revision = u64;

/// The revision of each object in a collection. Names are stored as keyed hashes to save memory.
#[derive(Default)]
pub(super) struct Revisions(HashMap<u64, Revision, foldhash::fast::RandomState>);

impl Revisions {
    pub fn insert(&mut self, name: &str, revision: Revision) {
        self.0.insert(hashed(name), revision);
    }

    pub fn get(&self, name: &str) -> Option<Revision> {
        self.0.get(&hashed(name)).copied()
    }
}

fn hashed(name: &str) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(name)
}

/// The result of a consistent list, reduced to each object's revision.
#[derive(Default)]
pub(super) struct MetadataList {
    pub revision: Revision,
    pub objects: Revisions,
}

impl MetadataList {
    /// Returns the equivalent checkpoint for a list that was requested at `asked_at`.
    pub fn to_checkpoint(&self, asked_at: Instant) -> Checkpoint {
        Checkpoint { asked_at, revision: self.revision, count: Some(self.objects.0.len()) }
    }
}

/// How long each watch lasts, and how long a cache may go unconfirmed.
#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub period: Duration,
    pub max_age: Duration,
}

/// The result of a consistent read of one object, which gives etcd's current revision.
pub(super) struct Checkpoint {
    pub asked_at: Instant,
    pub revision: Revision,
    /// The number of objects, if known. With a selector, the apiserver does not count beyond the first page.
    pub count: Option<usize>,
}

/// Evidence that the cache is wrong.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Contradiction {
    #[error("etcd's revision went back from {seen} to {current}, as after a restore")]
    Rewound { seen: Revision, current: Revision },
    #[error(
        "the watch has missed a change: an event came late, the apiserver's watch cache is stuck, or etcd was restored"
    )]
    MissedChange,
}

/// The state machine that decides, from one list until the next, as of when a cache is known to be current.
pub(super) struct FreshnessTracker {
    objects: Revisions,
    /// The revision that the watch has reached.
    position: Revision,
    /// The revision that watches start from.
    watch_start: Revision,
    /// The revision that becomes `watch_start` once it is one period old, and the time at which the watch
    /// reached it.
    next_watch_start: (Revision, Instant),
    /// The revision of the latest event, including deletions, of each object that has changed since
    /// `watch_start`.
    recent_events: Revisions,
    timing: Timing,
    list_due_at: Instant,
    checkpoint: Option<Checkpoint>,
    /// How many checkpoints in a row the watch has reached.
    streak: u32,
    has_missed_checkpoint: bool,
    doubted_at: Option<Instant>,
    metadata_list: Option<PendingList>,
}

struct PendingList {
    asked_at: Instant,
    position: Revision,
    /// The objects that the watch has deleted since the list was requested, with the revision of each
    /// deletion.
    deleted: Revisions,
}

impl FreshnessTracker {
    /// Starts from a `list` that was complete at `now`.
    pub fn new(list: MetadataList, timing: Timing, now: Instant) -> Self {
        Self {
            objects: list.objects,
            position: list.revision,
            watch_start: list.revision,
            next_watch_start: (list.revision, now),
            recent_events: Revisions::default(),
            timing,
            list_due_at: now + timing.period,
            checkpoint: None,
            streak: 0,
            has_missed_checkpoint: false,
            doubted_at: None,
            metadata_list: None,
        }
    }

    /// Returns the revision at which an object is cached.
    pub fn revision_of(&self, name: &str) -> Option<Revision> {
        self.objects.get(name)
    }

    /// Returns whether a metadata list takes only one request.
    pub fn is_small(&self) -> bool {
        self.objects.0.len() <= SMALL_COLLECTION
    }

    /// Chooses the revision for a watch that starts `now`.
    pub fn start_watch(&mut self, now: Instant) -> Revision {
        let (revision, reached_at) = self.next_watch_start;
        if now >= reached_at + self.timing.period {
            self.watch_start = revision;
            self.next_watch_start = (self.position, now);
            self.recent_events.0.retain(|_, event| *event > revision);
            self.recent_events.0.shrink_to_fit();
        }
        self.watch_start
    }

    /// Returns whether the cache already has this event, or a later event for the same object.
    pub fn has_seen(&self, name: &str, revision: Revision) -> bool {
        self.recent_events.get(name).is_some_and(|seen| seen >= revision)
    }

    pub fn written(&mut self, name: &str, revision: Revision) {
        self.objects.insert(name, revision);
        self.recent_events.insert(name, revision);
    }

    pub fn deleted(&mut self, name: &str, revision: Revision) {
        self.objects.0.remove(&hashed(name));
        self.recent_events.insert(name, revision);
        if let Some(metadata_list) = &mut self.metadata_list {
            metadata_list.deleted.insert(name, revision);
        }
    }

    /// Records that the watch has reached `revision`. If that confirms the cache, returns the time as of
    /// which the cache is current.
    pub fn advance(&mut self, revision: Revision) -> Option<Instant> {
        self.position = self.position.max(revision);
        let reached = self.checkpoint.take_if(|checkpoint| checkpoint.revision <= self.position)?;
        self.streak = self.streak.saturating_add(1);
        self.doubted_at.is_none().then_some(reached.asked_at)
    }

    /// Puts the history in doubt. Only a metadata list that starts after `now` can then confirm the cache.
    pub fn doubt(&mut self, now: Instant) {
        self.doubted_at = Some(now);
    }

    /// Ends a round, during which the watch had a whole period to reach its checkpoint.
    pub fn end_round(&mut self, now: Instant) {
        if now >= self.list_due_at && self.doubted_at.is_none() {
            self.doubt(now);
        }
        let missed = self.checkpoint.take();
        self.has_missed_checkpoint = missed.is_some();
        let Some(missed) = missed else { return };
        let is_miscounted = missed.count.is_some_and(|count| count != self.objects.0.len());
        if is_miscounted || self.streak >= RELIABLE_STREAK {
            self.doubt(now);
        }
        self.streak = 0;
    }

    /// Begins a round. The caller must not have applied any event since `checkpoint` was requested.
    pub fn begin_round(&mut self, checkpoint: Checkpoint) -> Result<Option<Instant>, Contradiction> {
        not_rewound(self.position, checkpoint.revision)?;
        self.checkpoint = Some(checkpoint);
        Ok(self.advance(self.position))
    }

    /// Returns whether a metadata list is due. Unless the history is in doubt, a large list is postponed
    /// until `age` is a third of the maximum.
    pub fn needs_list(&self, age: Duration) -> bool {
        let is_worth_it = self.is_small() || age >= self.timing.max_age / 3;
        self.metadata_list.is_none()
            && (self.doubted_at.is_some() || self.has_missed_checkpoint && is_worth_it)
    }

    pub fn begin_list(&mut self, now: Instant) {
        self.metadata_list =
            Some(PendingList { asked_at: now, position: self.position, deleted: Revisions::default() });
    }

    pub fn end_list(&mut self) {
        self.metadata_list = None;
    }

    /// Compares the cache with the metadata list that was started, and returns the time as of which the cache
    /// is current.
    ///
    /// The watch continues during the list, so an object may differ by a change that is newer than the list.
    pub fn compare(&mut self, metadata_list: &MetadataList) -> Result<Instant, Contradiction> {
        let begun = self.metadata_list.as_ref().ok_or(Contradiction::MissedChange)?;
        not_rewound(begun.position, metadata_list.revision)?;
        let is_newer = |revision: &Revision| *revision > metadata_list.revision;
        let has_all = metadata_list.objects.0.iter().all(|(name, listed)| match self.objects.0.get(name) {
            Some(held) => held == listed || is_newer(held),
            None => begun.deleted.0.get(name).is_some_and(is_newer),
        });
        let has_no_more = self
            .objects
            .0
            .iter()
            .all(|(name, held)| is_newer(held) || metadata_list.objects.0.contains_key(name));
        if !(has_all && has_no_more) {
            return Err(Contradiction::MissedChange);
        }
        self.doubted_at.take_if(|doubted_at| *doubted_at <= begun.asked_at);
        // A metadata list that follows the first list too closely can lack the same late event.
        if begun.asked_at >= self.list_due_at {
            let interval = if self.is_small() { self.timing.max_age / 3 } else { LARGE_LIST_INTERVAL };
            self.list_due_at = begun.asked_at + interval;
        }
        Ok(begun.asked_at)
    }
}

fn not_rewound(seen: Revision, current: Revision) -> Result<(), Contradiction> {
    if current < seen { Err(Contradiction::Rewound { seen, current }) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    const PERIOD: Duration = Duration::from_secs(15);
    const MAX_AGE: Duration = Duration::from_secs(300);
    const TIMING: Timing = Timing { period: PERIOD, max_age: MAX_AGE };

    fn listed(list: MetadataList) -> FreshnessTracker {
        FreshnessTracker::new(list, TIMING, Instant::now())
    }

    fn metadata_list<N: ToString>(
        revision: Revision,
        objects: impl IntoIterator<Item = (N, Revision)>,
    ) -> MetadataList {
        let mut metadata_list = MetadataList { revision, ..MetadataList::default() };
        for (name, revision) in objects {
            metadata_list.objects.insert(&name.to_string(), revision);
        }
        metadata_list
    }

    fn checkpoint(revision: Revision, count: usize) -> Checkpoint {
        Checkpoint { asked_at: Instant::now(), revision, count: Some(count) }
    }

    fn large() -> FreshnessTracker {
        listed(metadata_list(10, (0..=SMALL_COLLECTION).map(|name| (name, 1))))
    }

    #[test]
    fn a_bookmark_from_memory_proves_nothing_and_one_past_the_checkpoint_does() {
        let mut tracker = listed(metadata_list(10, [("a", 5)]));
        let checkpoint = checkpoint(20, 1);
        let asked_at = checkpoint.asked_at;
        assert_eq!(tracker.begin_round(checkpoint), Ok(None));
        assert_eq!([19, 20].map(|revision| tracker.advance(revision)), [None, Some(asked_at)]);
        tracker.end_round(Instant::now());
        assert!(!tracker.needs_list(MAX_AGE));
    }

    #[test]
    fn a_revision_that_goes_back_is_a_contradiction() {
        let mut tracker = listed(metadata_list(10, [("a", 5)]));
        let rewound = Contradiction::Rewound { seen: 10, current: 9 };
        assert_eq!(tracker.begin_round(checkpoint(9, 1)), Err(rewound));
        tracker.begin_list(Instant::now());
        assert_eq!(tracker.compare(&metadata_list(9, [("a", 5)])), Err(rewound));
    }

    #[test]
    fn only_a_later_metadata_list_ends_a_doubt() {
        let start = Instant::now();
        let mut tracker = listed(metadata_list(10, [("a", 5)]));
        tracker.doubt(start + Duration::from_secs(1));
        for (seconds, is_ended) in [(0, false), (2, true)] {
            assert!(tracker.needs_list(Duration::ZERO));
            tracker.begin_list(start + Duration::from_secs(seconds));
            assert!(tracker.compare(&metadata_list(10, [("a", 5)])).is_ok());
            tracker.end_list();
            assert_eq!(tracker.begin_round(checkpoint(10, 1)).unwrap().is_some(), is_ended);
        }
    }

    #[test]
    fn a_large_metadata_list_waits_unless_the_count_is_off_or_progress_has_stopped() {
        let is_due_after = |reached: u32, count, age| {
            let mut tracker = large();
            for _ in 0..reached {
                tracker.begin_round(checkpoint(10, count)).unwrap();
            }
            tracker.begin_round(checkpoint(11, count)).unwrap();
            tracker.end_round(Instant::now());
            tracker.needs_list(Duration::from_secs(age))
        };
        let count = SMALL_COLLECTION + 1;
        assert!(!is_due_after(0, count, 99));
        assert!(is_due_after(0, count, 100));
        assert!(is_due_after(0, count - 1, 0));
        assert!(is_due_after(RELIABLE_STREAK, count, 0));
    }

    #[test]
    fn a_watch_starts_one_period_back_and_applies_only_what_is_new() {
        let start = Instant::now();
        let mut tracker = FreshnessTracker::new(metadata_list(10, [("a", 5)]), TIMING, start);
        tracker.written("a", 11);
        tracker.deleted("a", 13);
        tracker.advance(20);
        assert_eq!(tracker.start_watch(start + PERIOD), 10);
        assert!(tracker.has_seen("a", 11) && tracker.has_seen("a", 12) && tracker.has_seen("a", 13));
        assert!(!tracker.has_seen("late", 12) && !tracker.has_seen("a", 14));
        assert_eq!(tracker.start_watch(start + PERIOD + PERIOD / 2), 10, "a short watch moves nothing on");
        assert_eq!(tracker.start_watch(start + 2 * PERIOD), 20);
        assert!(tracker.recent_events.0.is_empty());
    }

    #[test]
    fn checkpoints_count_only_until_a_metadata_list_is_due() {
        for (count, interval) in [(1, MAX_AGE / 3), (SMALL_COLLECTION + 1, LARGE_LIST_INTERVAL)] {
            let list = || metadata_list(10, (0..count).map(|name| (name, 1)));
            let start = Instant::now();
            let mut tracker = FreshnessTracker::new(list(), TIMING, start);
            let mut counts_after = |elapsed: Duration| {
                tracker.end_round(start + elapsed);
                let counts = tracker.begin_round(checkpoint(10, count)).unwrap().is_some();
                assert_eq!(tracker.needs_list(Duration::ZERO), !counts);
                if !counts {
                    tracker.begin_list(start + elapsed);
                    tracker.compare(&list()).unwrap();
                    tracker.end_list();
                }
                counts
            };
            let rounds = [PERIOD / 2, PERIOD, interval, PERIOD + interval];
            assert_eq!(rounds.map(&mut counts_after), [true, false, true, false]);
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        /// The watch may be anywhere in the history when the metadata list comes back.
        #[test]
        fn a_census_agrees_exactly_when_the_copy_lacks_nothing_that_it_holds(
            history in prop::collection::vec((0..4u8, any::<bool>()), 1..12),
            cuts in [0..12usize, 0..12usize],
        ) {
            let [listed, watched] = cuts.map(|cut| cut.min(history.len()));
            let state = |length: usize| {
                let mut objects = BTreeMap::new();
                for (revision, &(name, exists)) in (1..).zip(&history[..length]) {
                    if exists { objects.insert(name, revision) } else { objects.remove(&name) };
                }
                objects
            };
            let mut tracker = FreshnessTracker::new(MetadataList::default(), TIMING, Instant::now());
            tracker.begin_list(Instant::now());
            for (revision, &(name, exists)) in (1..).zip(&history[..watched]) {
                if exists { tracker.written(&name.to_string(), revision) } else { tracker.deleted(&name.to_string(), revision) }
            }
            let agrees = tracker.compare(&metadata_list(listed as Revision, state(listed))).is_ok();
            prop_assert_eq!(agrees, watched >= listed || state(watched) == state(listed));
        }
    }
}
