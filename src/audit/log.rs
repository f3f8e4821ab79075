//! An open audit log: the rules for accepting records, and the thread that writes them.

use std::{
    io::{self, ErrorKind},
    num::NonZeroU32,
    path::PathBuf,
    sync::Arc,
    thread,
    time::Duration,
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::time::{Instant, sleep, timeout};
use tracing::{error, warn};

use super::{
    destination::Destination,
    event::summary_to_event,
    queue::{Queue, Room, STALL},
    record::{AuditRecord, Origin, to_line},
    summary::{Omitted, Summary, SummaryKind},
};
use crate::{
    budget::Holder,
    config::{Audit, AuditFormat},
    refusal::{Reason, Refusal},
    telemetry::LogThrottle,
};

/// How long a request waits for queue space. This is longer than [`STALL`], so that a stalled log causes no
/// refusals.
const LONGEST_WAIT: Duration = STALL.saturating_add(Duration::from_secs(2));
/// How often a waiting request checks whether the log has stalled, and how often a failed write is retried.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(5);
/// The byte rate for the records of requests that are not forwarded.
const REFUSED_BYTES_PER_SECOND: NonZeroU32 = NonZeroU32::new(4 << 10).expect("not zero");
const REFUSED_BURST_BYTES: NonZeroU32 = NonZeroU32::new(256 << 10).expect("not zero");

static LOSSES: LogThrottle = LogThrottle::per_second(1);
static FAILURES: LogThrottle = LogThrottle::per_second(1);

/// An open audit log. Its thread exits after this value is dropped and the queue has been written.
pub struct AuditLog {
    pub path: PathBuf,
    shared: Arc<Shared>,
    /// The rate for unauthenticated requests. Authenticated callers have their own rate, so that a flood of
    /// bad credentials does not hide a locked user's attempts.
    strangers_rate: DefaultDirectRateLimiter,
    known_rate: DefaultDirectRateLimiter,
    losses: Counter,
}

struct Shared {
    queue: Arc<Queue>,
    style: Mutex<(AuditFormat, Arc<Origin>)>,
    refused: Mutex<Option<Omitted>>,
    lost: Mutex<Option<Omitted>>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open {}: {cause}", path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: io::Error,
}

impl AuditLog {
    pub(super) fn open(settings: &Audit, origin: Arc<Origin>, losses: Counter) -> Result<Self, OpenError> {
        let failed = |cause| OpenError { path: settings.path.clone(), cause };
        let destination = Destination::open(settings).map_err(failed)?;
        let shared = Arc::new(Shared {
            queue: Arc::default(),
            style: Mutex::new((settings.format, origin)),
            refused: Mutex::default(),
            lost: Mutex::default(),
        });
        let writer = Writer { shared: shared.clone(), destination, losses: losses.clone() };
        thread::Builder::new().name("audit".into()).spawn(move || writer.run()).map_err(failed)?;
        let rate = || {
            RateLimiter::direct(Quota::per_second(REFUSED_BYTES_PER_SECOND).allow_burst(REFUSED_BURST_BYTES))
        };
        Ok(Self { path: settings.path.clone(), shared, strangers_rate: rate(), known_rate: rate(), losses })
    }

    /// Checks that the log could be opened, without leaving a file behind.
    pub fn probe(settings: &Audit) -> Result<(), OpenError> {
        Destination::probe(settings).map_err(|cause| OpenError { path: settings.path.clone(), cause })
    }

    /// Sets the format and the origin of future summary lines.
    pub(super) fn set_style(&self, format: AuditFormat, origin: Arc<Origin>) {
        *self.shared.style.lock() = (format, origin);
    }

    /// Returns whether the log has accepted no data for some seconds, so that requests no longer wait for it.
    pub fn is_stalled(&self) -> bool {
        self.shared.queue.is_stalled()
    }

    pub(super) fn try_reserve(&self, holder: Holder, bytes: usize) -> Option<Room> {
        self.shared.queue.try_take(&Some(holder), bytes)
    }

    /// Waits for space in the owner's share. While the log is stalled, returns `None` and lets the request
    /// continue.
    pub(super) async fn reserve(&self, holder: Holder, bytes: usize) -> Result<Option<Room>, Refusal> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline {
            let has_room = self.shared.queue.has_room.notified();
            let room = self.try_reserve(holder.clone(), bytes);
            if room.is_some() || self.is_stalled() {
                return Ok(room);
            }
            let _ = timeout(RETRY_INTERVAL, has_room).await;
        }
        let message = "your requests come faster than the audit log takes their records";
        Err(Refusal::new(Reason::AuditBacklog, message).retry_soon())
    }

    /// Queues the record of a forwarded request. The record is lost only if it has no `reserved` space and
    /// the log is stalled.
    pub(super) fn add_forwarded(
        &self,
        record: &AuditRecord,
        line: Vec<u8>,
        holder: Holder,
        reserved: Option<Room>,
    ) {
        let queue = &self.shared.queue;
        let owner = Some(holder);
        let room = if reserved.is_none() && self.is_stalled() {
            queue.try_take(&owner, line.len())
        } else {
            Some(queue.take(&owner, line.len()))
        };
        let Some(room) = room else {
            omit(&self.shared.lost, record);
            self.losses.inc();
            if let Some(suppressed) = LOSSES.admit() {
                warn!(suppressed, "dropped an audit record, because the log takes nothing");
            }
            return;
        };
        queue.push(line, room);
    }

    /// Queues the record of a request that was not forwarded, or counts the request for the next summary.
    pub(super) fn add_refused(&self, record: &AuditRecord, line: Vec<u8>) {
        let rate = if record.user.is_some() { &self.known_rate } else { &self.strangers_rate };
        let bytes = u32::try_from(line.len()).ok().and_then(NonZeroU32::new);
        let is_within_rate = bytes.is_some_and(|bytes| matches!(rate.check_n(bytes), Ok(Ok(()))));
        match is_within_rate.then(|| self.shared.queue.try_take(&None, line.len())).flatten() {
            Some(room) => self.shared.queue.push(line, room),
            None => omit(&self.shared.refused, record),
        }
    }

    /// Waits until all queued records have been written, or the log has stalled.
    pub async fn flush(&self) {
        self.shared.summarize();
        while !self.shared.queue.is_written() && !self.is_stalled() {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

fn omit(omitted: &Mutex<Option<Omitted>>, record: &AuditRecord) {
    omitted.lock().get_or_insert_with(|| Omitted::starting_at(record.timestamp)).add(record);
}

impl Shared {
    /// Queues a line for the records that were lost, and one for the refused requests that were only counted.
    fn summarize(&self) {
        for (stage, omitted) in [(SummaryKind::Gap, &self.lost), (SummaryKind::Summary, &self.refused)] {
            let Some(omitted) = omitted.lock().take() else { continue };
            let (format, origin) = self.style.lock().clone();
            let audit_id = uuid::Uuid::new_v4().to_string();
            let summary = Summary { timestamp: Timestamp::now(), audit_id, stage, origin: &origin, omitted };
            let line = match format {
                AuditFormat::Native => to_line(&summary),
                AuditFormat::Kubernetes => to_line(&summary_to_event(&summary)),
            };
            let room = self.queue.take(&None, line.len());
            self.queue.push(line, room);
        }
    }
}

struct Writer {
    shared: Arc<Shared>,
    destination: Destination,
    losses: Counter,
}

impl Writer {
    fn run(mut self) {
        let mut summarized = Instant::now();
        loop {
            let is_closed = self.is_closed();
            if is_closed || summarized.elapsed() >= SUMMARY_INTERVAL || self.shared.lost.lock().is_some() {
                self.shared.summarize();
                summarized = Instant::now();
            }
            let batch = self.shared.queue.next_batch(Duration::from_secs(1));
            if is_closed && batch.lines() == 0 {
                return;
            }
            if !self.write(&batch.bytes) {
                let lost = batch.lines() + self.shared.queue.clear();
                self.losses.inc_by(lost as u64);
                return warn!(
                    lost,
                    "dropped the audit records that were waiting for a log which is no longer in use"
                );
            }
        }
    }

    fn is_closed(&self) -> bool {
        Arc::strong_count(&self.shared) == 1
    }

    /// Writes `lines`, retrying for as long as necessary. Returns false only if the log was closed first.
    fn write(&mut self, lines: &[u8]) -> bool {
        let mut written = 0;
        while written < lines.len() {
            let error = match self.destination.write(&lines[written..]) {
                Ok(count @ 1..) => {
                    written += count;
                    self.shared.queue.note_progress();
                    continue;
                }
                Ok(0) => ErrorKind::WriteZero.into(),
                Err(error) => error,
            };
            if error.kind() == ErrorKind::BrokenPipe {
                // The partly written line is repeated, because the pipe's next reader must get complete
                // lines.
                written = lines[..written].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
            }
            if self.is_closed() {
                return false;
            }
            if let Some(suppressed) = FAILURES.admit() {
                error!(%error, suppressed, "cannot write to the audit log; trying again");
            }
            thread::sleep(RETRY_INTERVAL);
        }
        true
    }
}
