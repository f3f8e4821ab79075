//! Keeping a copy of a collection current: list, then watch, for ever.
//!
//! kube's `watcher` cannot say how fresh it is, takes minutes to notice a dead watch, and fails a
//! whole list on one odd object. Here each watch is short, and its clean end and then a consistent
//! read are the proof of freshness; any failure leads to a new list; and each object is decoded by itself.

use std::{
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::{sync::watch, time::sleep};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    io::StreamReader,
};
use tracing::{debug, info, warn};

use super::{
    api::Api,
    client::{MAX_OBJECT_BYTES, backoff, within},
    error::ApiError,
    freshness::Freshness,
    list::{Decode, Listed, Records},
    object::Object,
};

const LONGEST_WATCH: Duration = Duration::from_secs(30);
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// The shortest watch that proves anything. One that ends sooner must not make us spin.
const SHORTEST_PROOF: Duration = Duration::from_millis(900);
const PAUSE_AFTER_SHORT_WATCH: Duration = Duration::from_millis(200);
/// How much longer than its period a watch may be quiet before it counts as dead.
const SILENCE_GRACE: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// The copy that [`follow()`] keeps current.
pub trait Sink: Sync {
    type Record: Send + Sync + 'static;

    /// What makes a record of an object.
    fn decoder(&self) -> Arc<Decode<Self::Record>>;

    /// Runs before each list. It may say that the resource is not served, and that this is in order.
    fn prepare(&self) -> impl Future<Output = Result<Presence, ApiError>> + Send;

    /// Takes a whole list, which is given only once a watch is open to follow it.
    fn replace(&self, all: Records<Self::Record>);

    fn apply(&self, name: &str, record: Option<Self::Record>);

    /// Forgets everything: the records are of another cluster, or of a resource that is gone.
    fn clear(&self);

    /// Hears of each failure, after the [`Freshness`] has.
    fn failed(&self, error: &ApiError);
}

/// What a 404 for the whole collection means.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    /// It is a failure.
    Required,
    /// It reads as an empty list.
    MayBeMissing,
}

/// Keeps `sink` current, and `freshness` true. `what` names the collection in the log.
///
/// Freshness is confirmed three times within `max_age`, and at least every 30 s.
pub async fn follow(
    what: &str,
    api: &Api,
    sink: &impl Sink,
    freshness: &Freshness,
    mut max_age: watch::Receiver<Duration>,
) -> ! {
    let mut moves = api.client.moves.clone();
    moves.mark_unchanged();
    loop {
        let third = Duration::from_secs(max_age.borrow_and_update().as_secs() / 3);
        let follower =
            Follower { what, api, sink, freshness, period: third.clamp(SHORTEST_WATCH, LONGEST_WATCH) };
        tokio::select! {
            biased;
            // Another route may lead to another cluster, where these records and their version mean nothing.
            Ok(()) = moves.changed() => follower.unload(),
            Ok(()) = max_age.changed() => {}
            _ = follower.run() => {}
        }
    }
}

struct Follower<'a, S> {
    what: &'a str,
    api: &'a Api,
    sink: &'a S,
    freshness: &'a Freshness,
    /// How long each watch lasts, in whole seconds.
    period: Duration,
}

impl<S: Sink> Follower<'_, S> {
    async fn run(&self) -> Infallible {
        let mut delays = backoff(LONGEST_RETRY);
        loop {
            let started = Instant::now();
            if let Err(error) = self.attempt().await {
                self.record_failure(error);
            }
            if started.elapsed() > self.period {
                delays = backoff(LONGEST_RETRY);
            }
            sleep(delays.next().unwrap_or(LONGEST_RETRY)).await;
        }
    }

    /// Follows until something breaks. It is `Ok` if a new list is the routine answer to that.
    async fn attempt(&self) -> Result<(), ApiError> {
        let presence = self.sink.prepare().await?;
        let Err(error) = self.list_and_watch().await;
        if error.is(StatusCode::GONE) {
            info!(resource = self.what, "the watch's resourceVersion has expired; listing again");
            return Ok(());
        }
        if error.is(StatusCode::NOT_FOUND) && presence == Presence::MayBeMissing {
            self.load(Records::default());
            return Ok(());
        }
        if error.is(StatusCode::NOT_FOUND) {
            self.unload();
        }
        Err(error)
    }

    async fn list_and_watch(&self) -> Result<Infallible, ApiError> {
        let decode = self.sink.decoder();
        let Listed { records, mut version } = self.api.list(move |object| decode(object)).await?;
        let mut events = self.api.watch(&version, self.period).await?;
        self.load(records);
        let mut last_watch_held = false;
        loop {
            let opened = Instant::now();
            let confirming = async {
                if last_watch_held {
                    self.reach_etcd().await?;
                    self.freshness.confirm();
                }
                Ok(())
            };
            tokio::try_join!(self.read_events(events, &mut version), confirming)?;
            last_watch_held = opened.elapsed() >= SHORTEST_PROOF;
            if !last_watch_held {
                sleep(PAUSE_AFTER_SHORT_WATCH).await;
            }
            events = self.api.watch(&version, self.period).await?;
        }
    }

    /// Makes a consistent read. An apiserver that has lost etcd goes on serving watches from its own cache, but not this.
    async fn reach_etcd(&self) -> Result<(), ApiError> {
        match self.api.sample(1).await {
            Err(ApiError::Silent(_)) => {
                Err(ApiError::Failed("the apiserver does not answer a consistent read".into()))
            }
            read => read.map(drop),
        }
    }

    async fn read_events(&self, body: Body, version: &mut String) -> Result<(), ApiError> {
        let bytes = StreamReader::new(
            body.into_data_stream().map_err(|error| io::Error::other(ApiError::from(error))),
        );
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_OBJECT_BYTES);
        let mut lines = FramedRead::new(bytes, codec);
        let decode = self.sink.decoder();
        while let Some(line) = within(self.period + SILENCE_GRACE, lines.next()).await? {
            let line = line.map_err(|error| ApiError::Failed(format!("the watch broke: {error}")))?;
            let (change, object) = parse_event(&line)?;
            match change {
                Change::Added | Change::Modified => self.sink.apply(object.name(), decode(&object)),
                Change::Deleted => self.sink.apply(object.name(), None),
                Change::Bookmark | Change::Error => {}
            }
            *version = object.metadata.resource_version;
        }
        Ok(())
    }

    fn load(&self, records: Records<S::Record>) {
        if self.freshness.replace_problem(None).is_some() {
            info!("can read {} again", self.what);
        }
        self.sink.replace(records);
        self.freshness.confirm();
    }

    fn unload(&self) {
        self.freshness.unload();
        self.sink.clear();
    }

    fn record_failure(&self, error: ApiError) {
        if self.freshness.replace_problem(Some(error.clone())).as_ref() == Some(&error) {
            debug!(%error, "still cannot read {}", self.what);
        } else {
            warn!(%error, "cannot read {}; trying again", self.what);
        }
        self.sink.failed(&error);
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// Reads one line of a watch. An `ERROR` event is an `Err`.
fn parse_event(line: &[u8]) -> Result<(Change, Object), ApiError> {
    #[derive(Deserialize)]
    struct WatchEvent {
        r#type: Change,
        object: Box<RawValue>,
    }
    let event: WatchEvent = serde_json::from_slice(line).map_err(|_| ApiError::Garbled)?;
    if event.r#type == Change::Error {
        let status: Value = serde_json::from_str(event.object.get()).unwrap_or_default();
        let code = status["code"].to_string().parse().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        return Err(ApiError::from_status(code, event.object.get().as_bytes()));
    }
    Ok((event.r#type, Object::new(event.object).ok_or(ApiError::Garbled)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EVENT: &str =
        r#"{"type":"DELETED","object":{"metadata":{"name":"a","resourceVersion":"7"},"enabled":[]}}"#;

    #[test]
    fn an_error_event_carries_its_own_code() {
        let event = br#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old\n"}}"#;
        let error = parse_event(event).err().unwrap();
        assert!(error.is(StatusCode::GONE));
        assert_eq!(error.to_string(), "too old (HTTP 410)");
    }

    #[test]
    fn an_event_that_is_not_understood_is_never_passed_over() {
        let (change, object) = parse_event(EVENT.as_bytes()).unwrap();
        assert!(change == Change::Deleted && object.name() == "a");
        for odd in [EVENT.replace("DELETED", "MOVED"), EVENT.replace("metadata", "other")] {
            assert_eq!(parse_event(odd.as_bytes()).err(), Some(ApiError::Garbled));
        }
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn an_event_cut_short_is_no_event(length in 0..EVENT.len()) {
            prop_assert_eq!(parse_event(&EVENT.as_bytes()[..length]).err(), Some(ApiError::Garbled));
        }
    }
}
