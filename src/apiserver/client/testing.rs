//! An in-memory apiserver for unit tests that run with a paused clock.
//!
//! The server stores objects by resource and name, and ignores groups and namespaces. It implements only what
//! tests of timing need. The integration tests check the same code against a real kube-apiserver.

use std::{collections::BTreeMap, convert::Infallible, io, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use parking_lot::{Mutex, MutexGuard};
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::rest::Client;
use crate::{
    apiserver::upstream::credential::{Cluster, NoToken, TokenSupplier},
    net::{
        outbound::testing::{InMemoryBody, InMemoryServer},
        tls::ALPN_HTTP1,
    },
};

/// How often a watch looks for new events.
const WATCH_POLL: Duration = Duration::from_millis(100);

pub struct Apiserver {
    pub server: Arc<InMemoryServer>,
    store: Arc<Mutex<Store>>,
}

/// The objects of an [`Apiserver`], and the faults that a test can switch on.
#[derive(Default)]
pub struct Store {
    objects: BTreeMap<(String, String), Value>,
    /// Every change, with its resource. The change at index `n` has the revision `n + 2`.
    events: Vec<(String, Value)>,
    /// The status code with which every request for a resource is answered.
    pub failures: BTreeMap<&'static str, u16>,
    /// Whether watches send nothing and never end.
    pub are_watches_stuck: bool,
    pub requests: usize,
}

impl Apiserver {
    pub fn start() -> Self {
        let store = Arc::<Mutex<Store>>::default();
        let served = store.clone();
        Self {
            server: InMemoryServer::start(&[ALPN_HTTP1], move |request| respond(served.clone(), request)),
            store,
        }
    }

    pub async fn client(&self) -> Client {
        client_of(&self.server).await
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }
}

pub async fn client_of(server: &InMemoryServer) -> Client {
    Client::connect(Cluster::with_supplier(server.endpoint(), FixedToken)).await
}

impl Store {
    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        self.objects.get(&(resource.into(), name.into())).cloned()
    }

    /// Creates an object, or applies `fields` to it as a merge patch.
    pub fn put(&mut self, resource: &str, name: &str, fields: &Value) -> Value {
        let stored = self.get(resource, name);
        let change = if stored.is_some() { "MODIFIED" } else { "ADDED" };
        let metadata = json!({"name": name, "uid": self.revision().to_string(), "creationTimestamp": "2026-01-01T00:00:00Z"});
        let mut object = stored.unwrap_or(json!({"metadata": metadata}));
        merge(&mut object, fields);
        let object = self.announce(resource, change, object);
        self.objects.insert((resource.into(), name.into()), object.clone());
        object
    }

    pub fn delete(&mut self, resource: &str, name: &str) -> Option<Value> {
        let object = self.objects.remove(&(resource.into(), name.into()))?;
        Some(self.announce(resource, "DELETED", object))
    }

    /// Deletes an object, and drops the event that watches would receive.
    pub fn delete_without_event(&mut self, resource: &str, name: &str) {
        self.delete(resource, name).unwrap();
        self.events.last_mut().unwrap().0.clear();
    }

    fn revision(&self) -> usize {
        self.events.len() + 1
    }

    fn announce(&mut self, resource: &str, change: &str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.revision() + 1).to_string().into();
        self.events.push((resource.into(), json!({"type": change, "object": object})));
        object
    }
}

fn merge(object: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else { return *object = patch.clone() };
    for (key, value) in fields {
        merge(&mut object[key], value);
    }
    if let Value::Object(merged) = object {
        merged.retain(|_, value| !value.is_null());
    }
}

async fn respond(store: Arc<Mutex<Store>>, request: Request<Incoming>) -> io::Result<Response<InMemoryBody>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let url = reqwest::Url::parse(&format!("https://apiserver{}", head.uri)).unwrap();
    let query: BTreeMap<String, String> = url.query_pairs().into_owned().collect();
    let segments: Vec<_> = url.path_segments().unwrap().collect();
    let (resource, name) = match segments[if segments[0] == "api" { 2 } else { 3 }..] {
        ["namespaces", _, resource] | [resource] => (resource, None),
        ["namespaces", _, resource, name] | [resource, name] => (resource, Some(name)),
        _ => return Ok(status(404)),
    };
    let mut locked = store.lock();
    locked.requests += 1;
    if let Some(code) = locked.failures.get(resource) {
        return Ok(status(*code));
    }
    let only = query.get("fieldSelector").and_then(|selector| selector.strip_prefix("metadata.name="));
    let found = match (head.method, name) {
        (Method::GET, None) if query.contains_key("watch") => {
            let [revision, seconds] =
                ["resourceVersion", "timeoutSeconds"].map(|key| query[key].parse().unwrap());
            return Ok(watch(store.clone(), resource.into(), revision, Duration::from_secs(seconds as u64)));
        }
        (Method::GET, None) => {
            let matching = locked
                .objects
                .iter()
                .filter(|((of, name), _)| of == resource && only.is_none_or(|only| only == name));
            let items: Vec<_> = matching.map(|(_, object)| object).collect();
            Some(json!({"metadata": {"resourceVersion": locked.revision().to_string()}, "items": items}))
        }
        (Method::GET, Some(name)) => locked.get(resource, name),
        (Method::DELETE, Some(name)) => locked.delete(resource, name),
        (_, name) => Some(locked.put(resource, name.or(body["metadata"]["name"].as_str()).unwrap(), &body)),
    };
    Ok(found.map_or(status(404), |object| json_response(200, &object)))
}

/// Streams the changes after `revision`, and ends with a bookmark after `duration`.
fn watch(
    store: Arc<Mutex<Store>>,
    resource: String,
    revision: usize,
    duration: Duration,
) -> Response<InMemoryBody> {
    let end = Instant::now() + duration;
    let chunks = stream::unfold(Some(revision), move |revision| {
        let (store, resource) = (store.clone(), resource.clone());
        async move {
            let revision = revision?;
            sleep(WATCH_POLL).await;
            let store = store.lock();
            if store.are_watches_stuck {
                return Some((String::new(), Some(revision)));
            }
            let events = store.events[revision - 1..].iter().filter(|(of, _)| *of == resource);
            let lines: String = events.map(|(_, event)| format!("{event}\n")).collect();
            if Instant::now() < end {
                return Some((lines, Some(store.revision())));
            }
            let object = json!({"metadata": {"resourceVersion": store.revision().to_string()}});
            Some((format!("{lines}{}\n", json!({"type": "BOOKMARK", "object": object})), None))
        }
    });
    let frames = chunks.map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::from(chunk))));
    Response::new(StreamBody::new(frames).boxed_unsync())
}

fn status(code: u16) -> Response<InMemoryBody> {
    json_response(code, &json!({"kind": "Status", "code": code, "message": "the request failed"}))
}

fn json_response(code: u16, body: &Value) -> Response<InMemoryBody> {
    Response::builder().status(code).body(Full::from(body.to_string()).boxed_unsync()).unwrap()
}

struct FixedToken;

impl TokenSupplier for FixedToken {
    fn token(&self) -> BoxFuture<'_, Result<SecretString, NoToken>> {
        async { Ok("token".into()) }.boxed()
    }

    fn refresh_interval(&self) -> Duration {
        Duration::from_hours(1)
    }
}
