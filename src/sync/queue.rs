//! What is waiting to be reconciled, as kube's controller runtime takes it.
//!
//! The runtime picks among waiting jobs in no order. So bulk work is handed over a few jobs at a
//! time, and a revocation never waits behind the first mirroring of a large cluster.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use kube::{
    Resource,
    api::ObjectMeta,
    core::ClusterResourceScope,
    runtime::{
        reflector::{ObjectRef, Store, store::Writer},
        watcher::Event,
    },
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::plan::Key;

/// Bulk work is held back while this many jobs are waiting in the runtime.
const WINDOW: usize = 32;

/// The runtime reconciles objects that exist. A job stands in for one, so that an absence can be reconciled too.
#[derive(Clone)]
pub struct Job {
    metadata: ObjectMeta,
    pub key: Key,
}

impl Job {
    fn new(key: &Key) -> Self {
        Self {
            metadata: ObjectMeta { name: Some(key.to_string()), ..ObjectMeta::default() },
            key: key.clone(),
        }
    }
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    urgent: BTreeSet<Key>,
    bulk: BTreeSet<Key>,
    bulk_since: Option<Instant>,
    /// Urgent or handed over, and not yet started.
    waiting: HashMap<Key, Instant>,
    /// Started, and not yet through.
    unsettled: HashMap<Key, Instant>,
    jobs: Writer<Job>,
}

impl Queue {
    /// Forgets everything, for a new runtime, which reads its jobs from the store that is returned.
    pub fn restart(&self) -> Store<Job> {
        let mut state = self.state.lock();
        *state = State::default();
        state.jobs.apply_watcher_event(&Event::InitDone);
        state.jobs.as_reader()
    }

    pub fn push(&self, key: Key) {
        let mut state = self.state.lock();
        state.waiting.entry(key.clone()).or_insert_with(Instant::now);
        state.urgent.insert(key);
        self.wake.notify_one();
    }

    pub fn push_bulk(&self, keys: impl IntoIterator<Item = Key>) {
        let mut state = self.state.lock();
        if state.bulk.is_empty() {
            state.bulk_since = Some(Instant::now());
        }
        state.bulk.extend(keys);
        self.wake.notify_one();
    }

    pub async fn next(&self) -> ObjectRef<Job> {
        loop {
            if let Some(job) = self.state.lock().hand_over() {
                return job;
            }
            self.wake.notified().await;
        }
    }

    /// A change from here on needs another run.
    pub fn started(&self, job: &Job) {
        let mut state = self.state.lock();
        state.jobs.apply_watcher_event(&Event::Delete(job.clone()));
        state.urgent.remove(&job.key);
        let since = state.waiting.remove(&job.key).unwrap_or_else(Instant::now);
        state.unsettled.entry(job.key.clone()).or_insert(since);
        self.wake.notify_one();
    }

    pub fn settled(&self, job: &Job) {
        self.state.lock().unsettled.remove(&job.key);
    }

    /// Keeps the job for the runtime to come back to.
    pub fn postponed(&self, job: &Job) {
        self.state.lock().jobs.apply_watcher_event(&Event::Apply(job.clone()));
    }

    pub fn lag(&self) -> Duration {
        let state = self.state.lock();
        let bulk = state.bulk_since.iter().filter(|_| !state.bulk.is_empty());
        let oldest = state.waiting.values().chain(state.unsettled.values()).chain(bulk).min();
        oldest.map(Instant::elapsed).unwrap_or_default()
    }
}

impl State {
    fn hand_over(&mut self) -> Option<ObjectRef<Job>> {
        let key = self
            .urgent
            .pop_first()
            .or_else(|| (self.waiting.len() < WINDOW).then(|| self.bulk.pop_first())?)?;
        let job = Job::new(&key);
        let reference = ObjectRef::from_obj(&job);
        self.waiting.entry(key).or_insert(self.bulk_since.unwrap_or_else(Instant::now));
        self.jobs.apply_watcher_event(&Event::Apply(job));
        Some(reference)
    }
}

impl Resource for Job {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Job".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "jobs".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "ace-proxy".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn take(queue: &Queue, jobs: &Store<Job>) -> Option<Job> {
        queue.next().now_or_never().map(|reference| Job::clone(&jobs.get(&reference).unwrap()))
    }

    #[test]
    fn a_change_overtakes_bulk_work() {
        let queue = Queue::default();
        let jobs = queue.restart();
        queue.push_bulk((0..1000).map(|n| Key::Token(format!("a{n}").into())));
        let handed_over: Vec<_> = std::iter::from_fn(|| take(&queue, &jobs)).collect();
        assert_eq!(handed_over.len(), WINDOW);

        queue.push(Key::Token("revoked".into()));
        let urgent = take(&queue, &jobs).unwrap();
        assert_eq!(urgent.key, Key::Token("revoked".into()));
        queue.started(&urgent);
        assert!(take(&queue, &jobs).is_none());
        queue.started(&handed_over[0]);
        assert!(take(&queue, &jobs).is_some());
    }

    #[test]
    fn jobs_that_keep_failing_hold_up_no_others_and_show_as_lag() {
        let queue = Queue::default();
        let jobs = queue.restart();
        queue.push_bulk((0..100).map(|n| Key::Token(format!("a{n}").into())));
        let mut failed = Vec::new();
        while let Some(job) = take(&queue, &jobs) {
            queue.started(&job);
            queue.postponed(&job);
            failed.push(job);
        }
        assert_eq!(failed.len(), 100);
        assert!(queue.lag() > Duration::ZERO);
        for job in &failed {
            queue.started(job);
            queue.settled(job);
        }
        assert_eq!((queue.lag(), jobs.len()), (Duration::ZERO, 0));
    }
}
