//! Ending open streams when their caller loses access.
//!
//! No stream polls. One task judges them all again whenever the cache or the settings change, and
//! when the nearest expiry comes. It asks the question that a new request would be asked, so every
//! kind of revocation is covered by the one rule.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::lease::Stream;
use crate::{
    proxy::Proxy,
    refusal::{Reason, Refusal},
    request::RequestKind,
    telemetry::{Counted, METRICS},
    util::clock::Now,
};

/// Expiry is in wall time, which can jump while we sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
/// A pass rests for this many times its own length, so a storm of changes cannot keep a core busy.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Streams {
    registry: Mutex<OpenStreams>,
    /// Leaves out large replies, which `limits.maxStreams` does not govern.
    long_lived: TaskTracker,
    nearer_expiry: Notify,
}

#[derive(Default)]
struct OpenStreams {
    open: HashMap<u64, Arc<Stream>, foldhash::fast::RandomState>,
    last_id: u64,
    /// `None` during a pass.
    next_pass: Option<Instant>,
}

/// Counts a stream, for the limit and the metrics, while it lives.
pub struct StreamPermit {
    _limited: Option<TaskTrackerToken>,
    _counted: Counted,
}

impl Streams {
    pub fn check_room(&self, limit: usize) -> Result<(), Refusal> {
        if self.long_lived.len() < limit {
            return Ok(());
        }
        let message =
            format!("too many open watches, logs and tunnels: the limit is {limit} (limits.maxStreams)");
        Err(Refusal::new(Reason::Overloaded, message))
    }

    pub fn place(&self, kind: RequestKind) -> StreamPermit {
        let counted = Counted::new(&METRICS.open_streams, "kind", kind.label());
        StreamPermit { _limited: kind.is_stream().then(|| self.long_lived.token()), _counted: counted }
    }

    pub fn register(&self, stream: &Arc<Stream>, proxy: &Proxy) -> u64 {
        let (id, next_pass) = {
            let registry = &mut *self.registry.lock();
            registry.last_id += 1;
            registry.open.insert(registry.last_id, stream.clone());
            (registry.last_id, registry.next_pass)
        };
        // Judged after registering: a change since the caller was let in is seen either here or by a pass.
        let now = Now::read();
        let valid_for = stream.judge(&proxy.snapshot(), now);
        if valid_for < LONGEST_SLEEP && next_pass.is_none_or(|next| now.steady + valid_for < next) {
            self.nearer_expiry.notify_one();
        }
        id
    }

    pub fn deregister(&self, id: u64) {
        // Bound to a name, so that the stream is dropped after the lock.
        let _stream = self.registry.lock().open.remove(&id);
    }

    fn open(&self) -> Vec<Arc<Stream>> {
        self.registry.lock().open.values().cloned().collect()
    }

    pub async fn end_all(&self, refusal: &Refusal) {
        while !self.open().is_empty() {
            self.open().iter().for_each(|stream| stream.end(refusal.clone()));
            sleep(Duration::from_millis(50)).await;
        }
    }
}

pub async fn enforce(proxy: Arc<Proxy>) {
    let (streams, mut changes) = (&proxy.streams, proxy.changes.subscribe());
    loop {
        streams.registry.lock().next_pass = None;
        let (open, snapshot, now) = (streams.open(), proxy.snapshot(), Now::read());
        let nearest =
            open.into_iter().map(|stream| stream.judge(&snapshot, now)).fold(LONGEST_SLEEP, Duration::min);
        drop(snapshot);
        let next_pass = now.steady + nearest;
        streams.registry.lock().next_pass = Some(next_pass);
        let rest = now.steady.elapsed() * REST_FACTOR;
        if rest > Duration::from_millis(1) {
            sleep(rest.min(LONGEST_REST)).await;
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = streams.nearer_expiry.notified() => {}
            () = tokio::time::sleep_until(next_pass.into()) => {}
        }
    }
}
