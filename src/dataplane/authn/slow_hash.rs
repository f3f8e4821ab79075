//! Checking scrypt hashes on blocking threads, with bounded concurrency.
//!
//! Guessed secrets must not delay real logins. Once a hash's secret is known, any other secret is rejected
//! without running scrypt. Until then, each hash has at most one check in the shared queue.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    hmac::{self, HMAC_SHA256},
    rand::SystemRandom,
};
use moka::sync::Cache;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, Semaphore};

use crate::{
    common::{
        config::Limits,
        refusal::{Reason, Refusal},
    },
    resources::rancher::Hash,
};

const MAX_REMEMBERED: u64 = 100_000;
const REMEMBER_FOR: Duration = Duration::from_hours(24);
/// The number of different secrets that may wait for one hash. This is a few seconds of work.
const MAX_CANDIDATES_PER_HASH: usize = 16;

/// A MAC of a secret, under a key that exists only in this process.
type SecretTag = [u8; 32];

pub struct SlowHashes {
    key: hmac::Key,
    right: Cache<Arc<Hash>, SecretTag>,
    /// Recent results, which also let identical concurrent checks share one computation. This cache is
    /// separate from `right`, so that guesses cannot evict a known secret.
    results: moka::future::Cache<(Arc<Hash>, SecretTag), bool>,
    turns: Cache<Arc<Hash>, Arc<HashPermits>>,
    bounds: parking_lot::Mutex<Arc<Bounds>>,
}

struct HashPermits {
    candidates: Semaphore,
    turn: Arc<Mutex<()>>,
}

struct Bounds {
    sizes: (usize, usize),
    running: Arc<Semaphore>,
    admitted: Semaphore,
}

impl Bounds {
    fn new(limits: &Limits) -> Arc<Self> {
        let sizes @ (concurrency, queue) = (limits.scrypt_concurrency, limits.scrypt_queue);
        let running = Arc::new(Semaphore::new(concurrency));
        let admitted = Semaphore::new(concurrency + queue);
        Arc::new(Self { sizes, running, admitted })
    }
}

impl SlowHashes {
    pub fn new(limits: &Limits) -> Self {
        Self {
            key: hmac::Key::generate(HMAC_SHA256, &SystemRandom::new()).expect("the system has randomness"),
            right: Cache::builder().max_capacity(MAX_REMEMBERED).time_to_idle(REMEMBER_FOR).build(),
            results: moka::future::Cache::builder().max_capacity(1024).build(),
            turns: Cache::builder().time_to_idle(Duration::from_secs(60)).build(),
            bounds: Bounds::new(limits).into(),
        }
    }

    pub fn set_limits(&self, limits: &Limits) {
        let mut current = self.bounds.lock();
        let wanted = Bounds::new(limits);
        if current.sizes != wanted.sizes {
            *current = wanted;
        }
    }

    pub async fn matches(&self, hash: &Arc<Hash>, secret: &str) -> Result<bool, Refusal> {
        let mut tag = SecretTag::default();
        tag.copy_from_slice(hmac::sign(&self.key, secret.as_bytes()).as_ref());
        if let Some(result) = self.known(hash, &tag) {
            return Ok(result);
        }
        let result = self.results.try_get_with((hash.clone(), tag), self.compute(hash, secret, tag));
        result.await.map_err(Arc::unwrap_or_clone)
    }

    fn known(&self, hash: &Arc<Hash>, tag: &SecretTag) -> Option<bool> {
        self.right.get(hash).map(|right| verify_slices_are_equal(&right, tag).is_ok())
    }

    async fn compute(&self, hash: &Arc<Hash>, secret: &str, tag: SecretTag) -> Result<bool, Refusal> {
        let bounds = self.bounds.lock().clone();
        let turns = self.turns.get_with_by_ref(hash, || {
            Arc::new(HashPermits {
                candidates: Semaphore::new(MAX_CANDIDATES_PER_HASH),
                turn: Arc::default(),
            })
        });
        let _candidate = turns.candidates.try_acquire().map_err(busy)?;
        let turn = turns.turn.clone().lock_owned().await;
        if let Some(result) = self.known(hash, &tag) {
            return Ok(result);
        }
        let _admitted = bounds.admitted.try_acquire().map_err(busy)?;
        let running = bounds.running.clone().acquire_owned().await.map_err(busy)?;
        let hash = hash.clone();
        let secret = SecretString::from(secret);
        let right = self.right.clone();
        // The permits move into the task, which continues even if the caller disconnects.
        let work = tokio::task::spawn_blocking(move || {
            let matches = hash.matches(secret.expose_secret());
            if matches {
                right.insert(hash, tag);
            }
            drop((running, turn));
            matches
        });
        work.await.map_err(busy)
    }
}

fn busy<E>(_: E) -> Refusal {
    Refusal::new(Reason::RateLimited, "too many scrypt checks are waiting (limits.scryptQueue); try again")
        .retry_soon()
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
    use futures_util::future::join_all;

    use super::*;

    fn hash(salt: u8, secret: &str) -> Arc<Hash> {
        let mut key = [0; 64];
        scrypt::scrypt(secret.as_bytes(), &[salt], &scrypt::Params::new(12, 8, 1).unwrap(), &mut key)
            .unwrap();
        Arc::new(format!("$1:{salt:02x}:12:8:1:{}", STANDARD_NO_PAD.encode(key)).parse().unwrap())
    }

    fn one_at_a_time(queue: usize) -> SlowHashes {
        SlowHashes::new(&Limits { scrypt_concurrency: 1, scrypt_queue: queue, ..Limits::default() })
    }

    #[tokio::test]
    async fn a_burst_of_one_login_shares_one_check() {
        let checks = one_at_a_time(0);
        let hash = hash(1, "right");
        assert!(
            join_all((0..25).map(|_| checks.matches(&hash, "right"))).await.iter().all(|v| *v == Ok(true))
        );
    }

    #[tokio::test]
    async fn guesses_at_one_token_leave_room_for_another() {
        let checks = one_at_a_time(1);
        let guessed = hash(1, "right");
        let other = hash(2, "other");
        let guesses: Vec<_> = (0..25).map(|number| (&guessed, format!("guess {number}"))).collect();
        let attempts =
            guesses.iter().map(|(hash, secret)| (*hash, secret.as_str())).chain([(&other, "other")]);
        let results = join_all(attempts.map(|(hash, secret)| checks.matches(hash, secret))).await;
        assert_eq!(results.last(), Some(&Ok(true)));
        assert!(results.contains(&Err(busy(()))));
    }

    #[tokio::test]
    async fn once_the_secret_is_known_no_guess_needs_a_turn() {
        let checks = one_at_a_time(0);
        let hash = hash(1, "right");
        assert_eq!(checks.matches(&hash, "right").await, Ok(true));
        checks.bounds.lock().admitted.close();
        assert_eq!(
            (checks.matches(&hash, "wrong").await, checks.matches(&hash, "right").await),
            (Ok(false), Ok(true))
        );
    }
}
