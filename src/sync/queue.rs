//! The work queue of keys that wait to be reconciled.
//!
//! Only one worker at a time has a given key. Changes come before retries, and retries before bulk work, so a
//! revocation never waits behind the first mirroring of a large cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::key::Key;

const BACKLOG: usize = 16;

/// The kinds of keys that a worker takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Any,
    /// Changes and retries, but no bulk work.
    Urgent,
}

#[derive(Default)]
pub struct WorkQueue {
    state: Mutex<Waiting>,
    wake: Notify,
}

/// The queued keys, each with the time since which it has been waiting.
#[derive(Default)]
struct Waiting {
    changed: BTreeMap<Key, Instant>,
    bulk: BTreeMap<Key, Instant>,
    running: HashMap<Key, Instant>,
    postponed: HashMap<Key, Postponed>,
    /// The postponed keys, ordered by when they are due.
    schedule: BTreeSet<(Instant, Key)>,
}

struct Postponed {
    since: Instant,
    until: Instant,
}

impl WorkQueue {
    pub fn push(&self, key: Key) {
        self.state.lock().changed.entry(key).or_insert_with(Instant::now);
        self.wake.notify_waiters();
    }

    pub fn push_bulk(&self, keys: impl IntoIterator<Item = Key>) {
        let mut state = self.state.lock();
        let now = Instant::now();
        for key in keys {
            state.bulk.entry(key).or_insert(now);
        }
        self.wake.notify_waiters();
    }

    /// Waits for a key. If the key changes after this, it is returned again after [`Self::done`].
    pub async fn next(&self) -> Key {
        self.next_of(Work::Any).await
    }

    /// Waits for a key of the kind that a worker takes.
    pub async fn next_of(&self, work: Work) -> Key {
        loop {
            let woken = self.wake.notified();
            let next_retry = {
                let mut state = self.state.lock();
                if let Some(key) = state.start(work) {
                    return key;
                }
                state.schedule.first().map(|(until, _)| *until)
            };
            match next_retry {
                Some(until) => drop(timeout_at(until, woken).await),
                None => woken.await,
            }
        }
    }

    /// Returns whether more than a few keys are waiting.
    pub fn has_backlog(&self) -> bool {
        let state = self.state.lock();
        state.changed.len() + state.bulk.len() > BACKLOG
    }

    pub async fn until_backlog(&self) {
        loop {
            let woken = self.wake.notified();
            if self.has_backlog() {
                return;
            }
            woken.await;
        }
    }

    /// Marks a key as finished, and schedules it again after `retry` if that is given.
    pub fn done(&self, key: Key, retry: Option<Duration>) {
        let mut state = self.state.lock();
        if let (Some(since), Some(delay)) = (state.running.remove(&key), retry) {
            let until = Instant::now() + delay;
            state.schedule.insert((until, key.clone()));
            state.postponed.insert(key, Postponed { since, until });
        }
        self.wake.notify_waiters();
    }

    /// Returns how long the oldest change has been waiting to be applied.
    pub fn lag(&self) -> Duration {
        let state = self.state.lock();
        let queued = state.changed.values().chain(state.bulk.values());
        let begun = state.running.values().chain(state.postponed.values().map(|postponed| &postponed.since));
        queued.chain(begun).min().map(Instant::elapsed).unwrap_or_default()
    }
}

impl Waiting {
    fn start(&mut self, work: Work) -> Option<Key> {
        let now = Instant::now();
        let due = self.schedule.iter().take_while(|(until, _)| *until <= now).map(|(_, key)| key);
        let bulk = self.bulk.keys().take_while(|_| work == Work::Any);
        let mut candidates = self.changed.keys().chain(due).chain(bulk);
        let key = candidates.find(|key| !self.running.contains_key(key))?.clone();

        let postponed = self.postponed.remove(&key);
        if let Some(postponed) = &postponed {
            self.schedule.remove(&(postponed.until, key.clone()));
        }
        let waits =
            [self.changed.remove(&key), self.bulk.remove(&key), postponed.map(|postponed| postponed.since)];
        self.running.insert(key.clone(), waits.into_iter().flatten().min().unwrap_or(now));
        Some(key)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn token(name: &str) -> Key {
        Key::Token(name.into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_overtakes_bulk_work_and_retries() {
        let queue = WorkQueue::default();
        queue.push_bulk((0..1000).map(|n| token(&format!("a{n}"))));
        let failed = queue.next().await;
        queue.done(failed.clone(), Some(Duration::ZERO));
        queue.push(token("revoked"));
        assert_eq!(queue.next().await, token("revoked"));
        assert_eq!(queue.next().await, failed);
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_for_urgent_keys_leaves_bulk_work_to_others() {
        let queue = WorkQueue::default();
        queue.push_bulk([token("a"), token("b")]);
        assert_eq!(queue.next_of(Work::Urgent).now_or_never(), None);
        queue.push(token("b"));
        assert_eq!(queue.next_of(Work::Urgent).await, token("b"));
        assert_eq!(queue.next().await, token("a"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_changes_while_it_runs_waits_for_that_run() {
        let queue = WorkQueue::default();
        queue.push(token("a"));
        queue.push_bulk([token("a")]);
        let running = queue.next().await;
        queue.push(token("a"));
        assert_eq!(queue.next().now_or_never(), None);

        queue.done(running, Some(Duration::from_secs(5)));
        queue.done(queue.next().now_or_never().unwrap(), None);
        tokio::time::advance(Duration::from_secs(6)).await;
        assert_eq!(queue.next().now_or_never(), None, "the run that succeeded did not cancel the retry");
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_keeps_failing_holds_up_no_other_and_shows_as_lag() {
        let queue = WorkQueue::default();
        queue.push_bulk([token("a"), token("b")]);
        queue.done(queue.next().await, Some(Duration::from_secs(5)));
        queue.done(queue.next().await, None);
        queue.done(queue.next().await, Some(Duration::from_secs(5)));
        assert_eq!(queue.next().await, token("a"));
        assert_eq!(queue.lag(), Duration::from_secs(10));
        queue.done(token("a"), None);
        assert_eq!(queue.lag(), Duration::ZERO);
    }
}
