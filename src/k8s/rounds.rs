//! Watching from one list onward, and gathering the evidence that [`super::proof`] weighs.
//!
//! A round is a checkpoint and then a short watch, in turn on one connection. So both reach the same
//! apiserver: one that has lost etcd fails the read, and the read has a healthy one ask etcd for progress.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tracing::warn;

use super::{
    api::Api,
    client::within,
    error::ApiError,
    events::{Change, events},
    freshness::Freshness,
    proof::{Census, Contradiction, Proof},
    sink::Sink,
};

/// The least time from one watch to the next, so that watches which end at once cannot make us spin.
const SHORTEST_ROUND: Duration = Duration::from_millis(500);
/// How much longer than its period a watch may be quiet before it counts as dead.
const SILENCE_GRACE: Duration = Duration::from_secs(10);
/// How long the watch has to deliver what a census has shown, and how often it is looked at meanwhile.
const CATCH_UP: Duration = Duration::from_secs(5);
const CATCH_UP_POLL: Duration = Duration::from_millis(200);

pub(super) struct Rounds<'a, S> {
    pub connection: &'a Api,
    /// For a census, which holds up no event and is as good from any apiserver.
    pub shared: &'a Api,
    pub sink: &'a S,
    pub freshness: &'a Freshness,
    pub period: Duration,
    pub max_age: Duration,
    pub proof: Mutex<Proof>,
    pub census_due: Notify,
}

impl<S: Sink> Rounds<'_, S> {
    /// Runs from the `first` watch until something breaks. `connections_made` is as of before the list.
    pub async fn run(&self, first: Body, connections_made: usize) -> Result<Infallible, ApiError> {
        tokio::select! {
            broken = self.watch(first, connections_made) => broken,
            contradicted = self.take_censuses() => contradicted,
        }
    }

    async fn watch(&self, mut body: Body, mut connections_made: usize) -> Result<Infallible, ApiError> {
        loop {
            let opened = Instant::now();
            self.read_events(body).await?;
            self.proof.lock().end_round(Instant::now());
            if let Some(rest) = SHORTEST_ROUND.checked_sub(opened.elapsed()) {
                sleep(rest).await;
            }
            // Requests are boxed, so that they take no room during the watch.
            let checkpoint = Box::pin(self.connection.checkpoint()).await?;
            let position = self.proof.lock().position();
            body = Box::pin(self.connection.watch(position, self.period)).await?;

            let mut proof = self.proof.lock();
            if connections_made != self.connection.client.connections_made() {
                connections_made = self.connection.client.connections_made();
                proof.doubt(Instant::now());
            }
            if let Some(as_of) = proof.begin_round(checkpoint)? {
                self.freshness.confirm(as_of);
            }
            if proof.needs_census(self.freshness.unconfirmed_for(), self.max_age) {
                proof.begin_census(Instant::now());
                self.census_due.notify_one();
            }
        }
    }

    async fn read_events(&self, body: Body) -> Result<(), ApiError> {
        let mut events = events(body);
        let decode = self.sink.decoder();
        while let Some(event) = within(self.period + SILENCE_GRACE, events.next()).await? {
            let (change, object) = event?;
            let revision = object.revision().ok_or(ApiError::Garbled)?;
            let key = object.key(self.connection.spans_namespaces);
            let mut proof = self.proof.lock();
            match change {
                Change::Added | Change::Modified => {
                    self.sink.apply(&key, decode(&object));
                    proof.written(&key, revision);
                }
                Change::Deleted => {
                    self.sink.apply(&key, None);
                    proof.deleted(&key, revision);
                }
                Change::Bookmark | Change::Error => {}
            }
            if let Some(as_of) = proof.advance(revision) {
                self.freshness.confirm(as_of);
            }
        }
        Ok(())
    }

    async fn take_censuses(&self) -> Result<Infallible, ApiError> {
        loop {
            self.census_due.notified().await;
            match Box::pin(self.shared.census()).await {
                Ok(census) => self.freshness.confirm(self.await_agreement(&census).await?),
                // That says nothing of the watch. The copy ages, and the next round tries again.
                Err(error) => {
                    warn!(%error, resource = self.shared.resource.plural, "cannot check the watch against a list")
                }
            }
            self.proof.lock().end_census();
        }
    }

    async fn await_agreement(&self, census: &Census) -> Result<Instant, Contradiction> {
        let deadline = Instant::now() + CATCH_UP.min(self.period);
        loop {
            let verdict = self.proof.lock().compare(census);
            if verdict.is_ok() || Instant::now() >= deadline {
                return verdict;
            }
            sleep(CATCH_UP_POLL).await;
        }
    }
}
