//! List, then watch, for ever.
//!
//! kube's `watcher` cannot say how fresh it is, takes minutes to notice a dead watch, and fails a
//! whole list on one odd object. Here each watch is short, and its clean end and then a consistent
//! read are the proof of freshness; any failure leads to a new list; and each object is decoded by itself.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use kube::{Client, client::Body};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    io::StreamReader,
};

use super::list;
use crate::{
    upstream::describe,
    util::text::{clipped, printable},
};

pub const WATCH_PERIOD: Duration = Duration::from_secs(30);
/// How much longer than its period a watch may be quiet before it counts as dead.
const SILENCE_GRACE: Duration = Duration::from_secs(10);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const WARM_UP_POLLS: u32 = 50;
/// etcd stores objects of up to 1.5 MiB; as JSON they are larger.
const MAX_EVENT_BYTES: usize = 16 << 20;

pub type Records<R> = HashMap<Box<str>, Arc<R>, foldhash::fast::RandomState>;

/// From an object's name and JSON to its record. `None` counts as the object's absence.
pub type Decoder<R> = Box<dyn Fn(&str, &[u8]) -> Option<R> + Send + Sync>;

pub struct Query {
    pub path: String,
    pub field_selector: Option<String>,
    pub label_selector: Option<String>,
    /// How long each watch lasts, in whole seconds, and so how often freshness is confirmed.
    pub period: Duration,
}

/// Never quotes an object.
#[derive(Clone, Debug, thiserror::Error)]
pub enum WatchError {
    #[error("{message} (HTTP {code})")]
    Status { code: u16, message: String },
    #[error("{0}")]
    Failed(String),
    #[error("the apiserver went silent")]
    Silent,
    #[error("the answer is cut short, or not the JSON that Kubernetes sends")]
    Garbled,
}

impl WatchError {
    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Status { code, .. } if *code == status.as_u16())
    }

    fn from_status(code: u16, json: &[u8]) -> Self {
        let status: serde_json::Value = serde_json::from_slice(json).unwrap_or_default();
        let message = printable(clipped(status["message"].as_str().unwrap_or("the apiserver refused"), 500));
        Self::Status {
            code: status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(code),
            message,
        }
    }
}

impl From<kube::Error> for WatchError {
    fn from(error: kube::Error) -> Self {
        Self::Failed(describe(&error))
    }
}

pub trait Sink: Sync + 'static {
    type Record: Send + Sync + 'static;

    fn decoder(&self) -> Decoder<Self::Record>;

    /// Runs before each list.
    fn prepare(&self, _client: &Client) -> impl Future<Output = Result<(), WatchError>> + Send {
        async { Ok(()) }
    }

    /// A whole list, given only once a watch is open to follow it.
    fn replace(&self, all: Records<Self::Record>);
    fn apply(&self, name: &str, record: Option<Self::Record>);
    /// Everything up to now has been delivered.
    fn confirmed(&self);
    fn failed(&self, error: &WatchError);
}

pub async fn follow(client: &Client, query: &Query, sink: &impl Sink) -> ! {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let started = Instant::now();
        let Err(error) = list_and_watch(client, query, sink).await;
        sink.failed(&error);
        backoff =
            if started.elapsed() > query.period { FIRST_BACKOFF } else { (backoff * 2).min(MAX_BACKOFF) };
        sleep(backoff).await;
    }
}

async fn list_and_watch<S: Sink>(
    client: &Client,
    query: &Query,
    sink: &S,
) -> Result<std::convert::Infallible, WatchError> {
    sink.prepare(client).await?;
    let (records, mut version) = list::all(client, query, sink.decoder()).await?;
    let (mut listed, mut last_watch_held) = (Some(records), false);
    loop {
        let opened = Instant::now();
        let events = open_watch(client, query, &version).await?;
        if let Some(records) = listed.take() {
            sink.replace(records);
            sink.confirmed();
        }
        let confirming = async {
            if last_watch_held {
                reach_etcd(client, query).await?;
                sink.confirmed();
            }
            Ok(())
        };
        tokio::try_join!(read_events(events, query.period + SILENCE_GRACE, &mut version, sink), confirming)?;
        // A watch that ends at once proves nothing, and must not make us spin.
        last_watch_held = opened.elapsed() >= Duration::from_secs(1);
        if !last_watch_held {
            sleep(FIRST_BACKOFF * 2).await;
        }
    }
}

/// An apiserver that has lost etcd goes on serving watches from its own cache, but not this.
async fn reach_etcd(client: &Client, query: &Query) -> Result<(), WatchError> {
    let read = async {
        let _ = Limited::new(get(client, query, &[("limit", "1")]).await?, 64 << 10).collect().await;
        Ok(())
    };
    let unanswered = || WatchError::Failed("the apiserver does not answer a consistent read".into());
    timeout(SILENCE_GRACE, read).await.map_err(|_| unanswered())?
}

async fn open_watch(client: &Client, query: &Query, version: &str) -> Result<Body, WatchError> {
    let seconds = query.period.as_secs().to_string();
    let parameters = [
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("resourceVersion", version),
        ("timeoutSeconds", &seconds),
    ];
    let mut polls = 0;
    loop {
        match timeout(SILENCE_GRACE, get(client, query, &parameters)).await.map_err(|_| WatchError::Silent)? {
            // The apiserver is warming its own cache, as it does for every new CRD.
            Err(error) if error.is(StatusCode::TOO_MANY_REQUESTS) && polls < WARM_UP_POLLS => polls += 1,
            opened => return opened,
        }
        sleep(FIRST_BACKOFF).await;
    }
}

pub async fn get(client: &Client, query: &Query, parameters: &[(&str, &str)]) -> Result<Body, WatchError> {
    let selectors = [("fieldSelector", &query.field_selector), ("labelSelector", &query.label_selector)];
    let selectors = selectors.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    let pairs = parameters.iter().copied().chain(selectors).filter(|(_, value)| !value.is_empty());
    let pairs: Vec<_> = pairs
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC)))
        .collect();
    let request =
        Request::get(format!("{}?{}", query.path, pairs.join("&"))).header("accept", "application/json");
    let request = request.body(Body::empty()).map_err(|error| WatchError::Failed(error.to_string()))?;
    let (head, body) = client.send(request).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let status =
        timeout(SILENCE_GRACE, Limited::new(body, 64 << 10).collect()).await.ok().and_then(Result::ok);
    Err(WatchError::from_status(head.status.as_u16(), &status.unwrap_or_default().to_bytes()))
}

async fn read_events<S: Sink>(
    body: Body,
    patience: Duration,
    version: &mut String,
    sink: &S,
) -> Result<(), WatchError> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        object: &'a RawValue,
    }
    let bytes =
        StreamReader::new(body.into_data_stream().map_err(|error| std::io::Error::other(describe(&error))));
    let mut lines =
        FramedRead::new(bytes, AnyDelimiterCodec::new_with_max_length(b"\n".into(), vec![], MAX_EVENT_BYTES));
    let decode = sink.decoder();
    while let Some(line) = timeout(patience, lines.next()).await.map_err(|_| WatchError::Silent)? {
        let line = line.map_err(|error| WatchError::Failed(format!("the watch broke: {error}")))?;
        let event: Event = serde_json::from_slice(&line).map_err(|_| WatchError::Garbled)?;
        let json = event.object.get().as_bytes();
        if event.r#type == "ERROR" {
            return Err(WatchError::from_status(500, json));
        }
        let metadata = list::Metadata::of(json).ok_or(WatchError::Garbled)?;
        match event.r#type {
            "ADDED" | "MODIFIED" => sink.apply(&metadata.name, decode(&metadata.name, json)),
            "DELETED" => sink.apply(&metadata.name, None),
            "BOOKMARK" => {}
            _ => return Err(WatchError::Garbled),
        }
        *version = metadata.resource_version;
    }
    Ok(())
}
