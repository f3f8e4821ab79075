//! The watch loop after a list, which gathers the evidence for the [`FreshnessTracker`].
//!
//! A round is a checkpoint followed by a short watch, on the same connection. Both therefore reach the same
//! apiserver. An apiserver that has lost etcd fails the read, and the read makes a healthy apiserver ask etcd
//! for progress.

use std::{convert::Infallible, time::Duration};

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tracing::warn;

use super::{
    api::Api,
    client::within,
    error::ApiError,
    events::{Change, events},
    freshness::Freshness,
    list::Decode,
    object::Object,
    proof::{Census, Checkpoint, Contradiction, Proof, Revision},
    sink::Sink,
    verify::Verifier,
};
use crate::upstream::ReplyBody;

/// The minimum time between two watches, so that watches which end immediately cannot cause a busy loop.
const SHORTEST_ROUND: Duration = Duration::from_millis(500);
/// How much longer than its period a watch may be silent before it counts as dead.
const SILENCE_GRACE: Duration = Duration::from_secs(10);
/// How long the watch may take to deliver the changes that a metadata list has shown.
const CATCH_UP: Duration = Duration::from_secs(5);
const CATCH_UP_POLL: Duration = Duration::from_millis(200);

pub(super) struct Rounds<'a, S: Sink> {
    pub connection: &'a Api,
    /// The shared connection, for a large metadata list. Any apiserver may answer that list, and the list
    /// must not delay events.
    pub shared: &'a Api,
    pub sink: &'a S,
    pub freshness: &'a Freshness,
    pub period: Duration,
    pub proof: &'a Mutex<Proof>,
    pub verifier: Verifier<'a, S>,
    pub census_due: Notify,
    /// A metadata list that was read in place of a checkpoint, and that has not been compared yet.
    pub taken_census: Mutex<Option<Census>>,
}

impl<S: Sink> Rounds<'_, S> {
    /// Runs rounds, starting with the `first` watch, until an error occurs. `connections_made` is the count
    /// from before the list.
    pub async fn run(&self, first: ReplyBody, connections_made: usize) -> Result<Infallible, ApiError> {
        tokio::select! {
            broken = self.watch(first, connections_made) => broken,
            contradicted = self.take_censuses() => contradicted,
            never = self.verifier.run() => Ok(never),
        }
    }

    async fn watch(&self, mut body: ReplyBody, mut connections_made: usize) -> Result<Infallible, ApiError> {
        loop {
            let opened = Instant::now();
            self.read_events(body).await?;
            self.proof.lock().end_round(Instant::now());
            self.verifier.review_corrections(self.period);
            if let Some(rest) = SHORTEST_ROUND.checked_sub(opened.elapsed()) {
                sleep(rest).await;
            }
            // The requests are boxed, so that their futures take no memory during the watch.
            let checkpoint = Box::pin(self.checkpoint()).await?;
            let start = self.proof.lock().start_watch(Instant::now());
            body = Box::pin(self.connection.watch(start, self.period)).await?;

            let mut proof = self.proof.lock();
            if connections_made != self.connection.client.connections_made() {
                connections_made = self.connection.client.connections_made();
                proof.doubt(Instant::now());
            }
            if let Some(as_of) = proof.begin_round(checkpoint)? {
                self.freshness.confirm(as_of);
            }
            if self.taken_census.lock().is_some() {
                self.census_due.notify_one();
            } else if proof.needs_census(self.freshness.unconfirmed_for()) {
                proof.begin_census(Instant::now());
                self.census_due.notify_one();
            }
        }
    }

    /// Reads etcd's revision. If a one-page metadata list is due, that list also serves as the checkpoint and
    /// needs no other connection.
    async fn checkpoint(&self) -> Result<Checkpoint, ApiError> {
        let is_census_due = {
            let proof = self.proof.lock();
            proof.is_small() && proof.needs_census(self.freshness.unconfirmed_for())
        };
        if !is_census_due {
            return self.connection.checkpoint().await;
        }
        let asked_at = Instant::now();
        self.proof.lock().begin_census(asked_at);
        let census = self.connection.census(self.sink.size_limit().max_bytes).await?;
        Ok(self.taken_census.lock().insert(census).to_checkpoint(asked_at))
    }

    async fn read_events(&self, body: ReplyBody) -> Result<(), ApiError> {
        let mut events = events(body);
        let decode = self.sink.decoder();
        while let Some(event) = within(self.period + SILENCE_GRACE, events.next()).await? {
            let (change, object) = event?;
            let revision = object.revision().ok_or(ApiError::Garbled)?;
            if change != Change::Bookmark {
                self.apply(&change, &object, revision, &*decode);
                self.sink.check_size()?;
            }
            if let Some(as_of) = self.proof.lock().advance(revision) {
                self.freshness.confirm(as_of);
            }
        }
        Ok(())
    }

    fn apply(&self, change: &Change, object: &Object, revision: Revision, decode: &Decode<S::Record>) {
        let key = object.key(self.connection.spans_namespaces);
        let mut proof = self.proof.lock();
        if proof.has_seen(&key, revision) {
            return;
        }
        let is_deleted = *change == Change::Deleted;
        if !self.verifier.corrections.supersede(&key, change, revision) {
            self.sink.apply(&key, if is_deleted { None } else { decode(object) });
        }
        if is_deleted { proof.deleted(&key, revision) } else { proof.written(&key, revision) }
    }

    async fn take_censuses(&self) -> Result<Infallible, ApiError> {
        loop {
            self.census_due.notified().await;
            let taken = self.taken_census.lock().take();
            let census = match taken {
                Some(census) => Ok(census),
                None => Box::pin(self.shared.census(self.sink.size_limit().max_bytes)).await,
            };
            match census {
                Ok(census) => self.freshness.confirm(self.await_agreement(&census).await?),
                // A failed list says nothing about the watch. The cache keeps ageing, and the next round
                // tries again.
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
