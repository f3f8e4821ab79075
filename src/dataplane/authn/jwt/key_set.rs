//! The current signing keys of one issuer.
//!
//! A single task fetches the keys. Workers read the result, and may request an early fetch and wait for it.
//! While fetching fails, the last keys stay in use.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use reqwest::Url;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::{
    discovery::{Discovery, DiscoveryError},
    error::invalid,
    file::{FieldError, IssuerSpec},
    key::PublicKey,
    token::SignedToken,
};
use crate::common::refusal::{Reason, Refusal};

/// The refresh interval, which is how long a withdrawn key can remain in use.
const REFRESH_INTERVAL: Duration = Duration::from_mins(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
/// The minimum time between fetches that requests trigger. Anybody can send a token with an unknown key, and
/// must not be able to flood the issuer that way.
const DEMAND_INTERVAL: Duration = Duration::from_secs(10);
/// How long a request waits for a fetch.
const FETCH_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
struct KeyState {
    /// The keys, or `None` until a fetch has succeeded.
    keys: Option<Arc<[Arc<PublicKey>]>>,
    /// The error of the last fetch, if it failed.
    problem: Option<Arc<str>>,
    /// Whether a fetch has been requested or is running. The task clears the flag when the fetch ends.
    fetching: bool,
    demanded_at: Option<Instant>,
}

impl KeyState {
    fn keys(&self) -> impl Iterator<Item = &Arc<PublicKey>> {
        self.keys.iter().flat_map(|keys| keys.iter())
    }

    fn signer_of(&self, token: &SignedToken) -> Option<Arc<PublicKey>> {
        self.keys().find(|key| key.is_named_by(token) && key.signed(token)).cloned()
    }
}

pub struct KeySet {
    discovery: Discovery,
    state: watch::Sender<KeyState>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

impl KeySet {
    pub fn new(spec: &IssuerSpec) -> Result<Self, FieldError> {
        let state = watch::Sender::new(KeyState { fetching: true, ..KeyState::default() });
        Ok(Self { discovery: Discovery::new(spec)?, state, task: OnceLock::new() })
    }

    pub fn start(&self, changes: &watch::Sender<()>) {
        let keep_fresh = || keep_fresh(self.discovery.clone(), self.state.clone(), changes.clone());
        self.task.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(keep_fresh())));
    }

    pub async fn probe(&self) -> Result<usize, DiscoveryError> {
        Ok(fetch(&self.discovery, &mut None, true).await?.len())
    }

    /// Returns whether the last fetch returned a usable key. This is also true until the first fetch has
    /// ended.
    pub fn is_up(&self) -> bool {
        let state = self.state.borrow();
        state.problem.is_none() && state.keys.as_ref().is_none_or(|keys| !keys.is_empty())
    }

    pub fn holds(&self, key: &Arc<PublicKey>) -> bool {
        self.state.borrow().keys().any(|held| held == key)
    }

    /// Checks that tokens signed by `key` are still acceptable. They are until the first fetch has ended, so
    /// that renewing `certificateAuthority` ends no stream.
    pub fn confirm(&self, key: &Arc<PublicKey>) -> Result<(), Refusal> {
        let state = self.state.borrow();
        match (&state.keys, &state.problem) {
            (Some(keys), _) if !keys.contains(key) => {
                Err(invalid("its issuer has withdrawn the signing key"))
            }
            (None, Some(_)) => Err(self.unavailable(&state)),
            _ => Ok(()),
        }
    }

    pub async fn signer_of(&self, token: &SignedToken) -> Result<Arc<PublicKey>, Refusal> {
        let before = self.state.borrow().clone();
        if let Some(key) = before.signer_of(token) {
            return Ok(key);
        }
        // The keys are also refreshed for a known `kid`, because some issuers keep the id when they change
        // the key.
        let after = self.refreshed().await;
        if after.keys != before.keys
            && let Some(key) = after.signer_of(token)
        {
            return Ok(key);
        }
        if after.keys().any(|key| key.is_named_by(token)) {
            Err(invalid("its signature does not verify"))
        } else if after.problem.is_some() || after.fetching {
            Err(self.unavailable(&after))
        } else {
            Err(invalid("its signature is from a key that its issuer does not publish"))
        }
    }

    async fn refreshed(&self) -> KeyState {
        self.state.send_if_modified(|state| {
            let is_due =
                !state.fetching && state.demanded_at.is_none_or(|at| at.elapsed() >= DEMAND_INTERVAL);
            if is_due {
                state.fetching = true;
                state.demanded_at = Some(Instant::now());
            }
            is_due
        });
        let _ = timeout(FETCH_WAIT, self.state.subscribe().wait_for(|state| !state.fetching)).await;
        self.state.borrow().clone()
    }

    fn unavailable(&self, state: &KeyState) -> Refusal {
        let message = format!("the keys of the JWT's issuer, {}, cannot be fetched", self.discovery.issuer);
        Refusal::new(Reason::IssuerUnavailable, message)
            .with_detail(state.problem.as_deref().unwrap_or("the issuer has not answered yet"))
    }
}

async fn keep_fresh(discovery: Discovery, state: watch::Sender<KeyState>, changes: watch::Sender<()>) {
    let mut keys_url = None;
    let mut rediscover = true;
    let mut demands = state.subscribe();
    loop {
        let fetched = fetch(&discovery, &mut keys_url, rediscover).await;
        let pause = if fetched.is_ok() { REFRESH_INTERVAL } else { RETRY_INTERVAL };
        let mut next = state.borrow().clone();
        record(&discovery.issuer, fetched, &mut next);
        let before = state.send_replace(KeyState { fetching: false, ..next.clone() });
        if before.keys != next.keys || before.problem != next.problem {
            changes.send_replace(());
        }
        rediscover = timeout(pause, demands.wait_for(|state| state.fetching)).await.is_err();
        state.send_modify(|state| state.fetching = true);
    }
}

/// Fetches the keys. While discovery fails, the last known URL of the keys is used.
async fn fetch(
    discovery: &Discovery,
    known: &mut Option<Url>,
    rediscover: bool,
) -> Result<Vec<Arc<PublicKey>>, DiscoveryError> {
    let url = match known.take() {
        Some(url) if rediscover => discovery.keys_url().await.unwrap_or(url),
        Some(url) => url,
        None => discovery.keys_url().await?,
    };
    discovery.keys(known.insert(url)).await
}

/// Records the result of a fetch, and logs it only if it differs from the previous result.
fn record(issuer: &str, fetched: Result<Vec<Arc<PublicKey>>, DiscoveryError>, state: &mut KeyState) {
    match fetched {
        Ok(keys) if state.problem.is_none() && state.keys.as_deref() == Some(&keys) => {}
        Ok(keys) => {
            if keys.is_empty() {
                warn!(issuer, "a JWT issuer publishes no usable key");
            } else {
                info!(issuer, keys = keys.len(), "fetched a JWT issuer's keys");
            }
            state.keys = Some(keys.into());
            state.problem = None;
        }
        Err(error) => {
            let error = error.to_string();
            let kept = state.keys().count();
            if state.problem.as_deref() == Some(&error) {
                debug!(issuer, error, kept, "still cannot fetch a JWT issuer's keys");
            } else {
                warn!(issuer, error, kept, "cannot fetch a JWT issuer's keys");
            }
            state.problem = Some(error.into());
        }
    }
}
