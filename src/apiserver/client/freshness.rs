//! The age and status of a watched cache.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{error::ApiError, verify::VerificationQueue};

const NOT_LOADED: u64 = u64::MAX;

/// The age and last error of one cache, which [`follow()`](super::follow()) updates.
pub struct Freshness {
    created: Instant,
    /// The milliseconds from `created` to the last confirmation, or `NOT_LOADED`. This is an atomic because
    /// every request reads it.
    confirmed: AtomicU64,
    problem: Mutex<Option<ApiError>>,
    last_silence: Mutex<Option<Instant>>,
    /// Whether the cache has been found inconsistent since the last confirmation.
    is_contradicted: AtomicBool,
    pub(super) verification_queue: VerificationQueue,
}

impl Default for Freshness {
    fn default() -> Self {
        Self {
            created: Instant::now(),
            confirmed: AtomicU64::new(NOT_LOADED),
            problem: Mutex::default(),
            last_silence: Mutex::default(),
            is_contradicted: AtomicBool::new(false),
            verification_queue: VerificationQueue::default(),
        }
    }
}

impl Freshness {
    /// Returns the time since the cache was last known to be current, or `None` while the cache is not
    /// loaded.
    pub fn age(&self, now: Instant) -> Option<Duration> {
        let confirmed = Some(self.confirmed.load(Ordering::Acquire)).filter(|&at| at != NOT_LOADED)?;
        Some(now.saturating_duration_since(self.created + Duration::from_millis(confirmed)))
    }

    /// Returns the cache's age or, if the cache is not loaded, the time since the watch was started.
    pub fn unconfirmed_for(&self) -> Duration {
        self.age(Instant::now()).unwrap_or_else(|| self.created.elapsed())
    }

    /// Returns the error of the last list or watch, unless a later one has succeeded.
    pub fn problem(&self) -> Option<ApiError> {
        self.problem.lock().clone()
    }

    /// Explains why the cache of `what` cannot be trusted, if the cache is not loaded or is older than
    /// `max_age`.
    pub fn shortfall(&self, what: &str, max_age: Duration) -> Option<String> {
        let state = match self.age(Instant::now()) {
            None => "not loaded".into(),
            Some(age) if age > max_age => format!("stale, last confirmed {} s ago", age.as_secs()),
            Some(_) => return None,
        };
        let cause = self.problem().map_or("waiting for the apiserver".into(), |error| error.to_string());
        Some(format!("the cache of {what} is {state}: {cause}"))
    }

    /// Queues one cached object to be checked against the datastore in the background. Returns false if the
    /// queue is full.
    pub fn verify_soon(&self, name: &str) -> bool {
        self.verification_queue.push(name)
    }

    pub fn went_silent_since(&self, moment: Instant) -> bool {
        *self.last_silence.lock() > Some(moment)
    }

    /// Marks a cache as current although nothing watches it.
    #[cfg(feature = "bench")]
    pub fn assume_current(&self) {
        self.confirm(Instant::now());
    }

    pub(super) fn is_contradicted(&self) -> bool {
        self.is_contradicted.load(Ordering::Relaxed)
    }

    /// Records that the cache has every change from before `as_of`.
    pub(super) fn confirm(&self, as_of: Instant) {
        let proven = as_of.saturating_duration_since(self.created).as_millis() as u64;
        // A slow metadata list can finish after a later checkpoint, so the time must never move back.
        let latest = match self.confirmed.load(Ordering::Acquire) {
            NOT_LOADED => proven,
            earlier => earlier.max(proven),
        };
        self.confirmed.store(latest, Ordering::Release);
        self.is_contradicted.store(false, Ordering::Relaxed);
    }

    pub(super) fn unload(&self) {
        self.confirmed.store(NOT_LOADED, Ordering::Release);
        self.is_contradicted.store(false, Ordering::Relaxed);
    }

    /// Sets or clears the last error, and returns the previous one.
    pub(super) fn replace_problem(&self, problem: Option<ApiError>) -> Option<ApiError> {
        match problem {
            Some(ApiError::Silent(_)) => *self.last_silence.lock() = Some(Instant::now()),
            Some(ApiError::Contradicted(_)) => self.is_contradicted.store(true, Ordering::Relaxed),
            _ => {}
        }
        std::mem::replace(&mut *self.problem.lock(), problem)
    }
}
