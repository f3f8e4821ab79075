//! An open audit log: the rules for accepting records, and the thread that writes them.

use std::{
    fs,
    fs::File,
    io,
    io::{ErrorKind, Write},
    num::NonZeroU32,
    path::{Path, PathBuf},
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
    event::summary_to_event,
    queue::{RecordQueue, Reservation, STALL},
    record::{AuditRecord, Origin, to_line},
    summary::{Omitted, Summary, SummaryKind},
};
use crate::{
    common::{
        config::{Audit, AuditFormat},
        refusal::{Reason, Refusal},
        telemetry::LogThrottle,
        util::os,
    },
    net::budget::Owner,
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
    shared: Arc<LogState>,
    /// The rate for unauthenticated requests. Authenticated callers have their own rate, so that a flood of
    /// bad credentials does not hide a locked user's attempts.
    unauthenticated_rate: DefaultDirectRateLimiter,
    known_rate: DefaultDirectRateLimiter,
    losses: Counter,
}

struct LogState {
    queue: Arc<RecordQueue>,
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
        let shared = Arc::new(LogState {
            queue: Arc::default(),
            style: Mutex::new((settings.format, origin)),
            refused: Mutex::default(),
            lost: Mutex::default(),
        });
        let writer = LogWriter { shared: shared.clone(), destination, losses: losses.clone() };
        thread::Builder::new().name("audit".into()).spawn(move || writer.run()).map_err(failed)?;
        let rate = || {
            RateLimiter::direct(Quota::per_second(REFUSED_BYTES_PER_SECOND).allow_burst(REFUSED_BURST_BYTES))
        };
        Ok(Self {
            path: settings.path.clone(),
            shared,
            unauthenticated_rate: rate(),
            known_rate: rate(),
            losses,
        })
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

    pub(super) fn try_reserve(&self, owner: Owner, bytes: usize) -> Option<Reservation> {
        self.shared.queue.try_take(&Some(owner), bytes)
    }

    /// Waits for space in the owner's share. While the log is stalled, returns `None` and lets the request
    /// continue.
    pub(super) async fn reserve(&self, owner: Owner, bytes: usize) -> Result<Option<Reservation>, Refusal> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline {
            let has_capacity = self.shared.queue.has_capacity.notified();
            let reservation = self.try_reserve(owner.clone(), bytes);
            if reservation.is_some() || self.is_stalled() {
                return Ok(reservation);
            }
            let _ = timeout(RETRY_INTERVAL, has_capacity).await;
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
        owner: Owner,
        reserved: Option<Reservation>,
    ) {
        let queue = &self.shared.queue;
        let owner = Some(owner);
        let reservation = if reserved.is_none() && self.is_stalled() {
            queue.try_take(&owner, line.len())
        } else {
            Some(queue.take(&owner, line.len()))
        };
        let Some(reservation) = reservation else {
            omit(&self.shared.lost, record);
            self.losses.inc();
            if let Some(suppressed) = LOSSES.admit() {
                warn!(suppressed, "dropped an audit record, because the log takes nothing");
            }
            return;
        };
        queue.push(line, reservation);
    }

    /// Queues the record of a request that was not forwarded, or counts the request for the next summary.
    pub(super) fn add_refused(&self, record: &AuditRecord, line: Vec<u8>) {
        let rate = if record.user.is_some() { &self.known_rate } else { &self.unauthenticated_rate };
        let bytes = u32::try_from(line.len()).ok().and_then(NonZeroU32::new);
        let is_within_rate = bytes.is_some_and(|bytes| matches!(rate.check_n(bytes), Ok(Ok(()))));
        match is_within_rate.then(|| self.shared.queue.try_take(&None, line.len())).flatten() {
            Some(reservation) => self.shared.queue.push(line, reservation),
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

impl LogState {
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
            let reservation = self.queue.take(&None, line.len());
            self.queue.push(line, reservation);
        }
    }
}

struct LogWriter {
    shared: Arc<LogState>,
    destination: Destination,
    losses: Counter,
}

impl LogWriter {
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

/// The size of one write to a pipe, which is small so that a slow reader's progress is noticed.
const PIPE_WRITE_BYTES: usize = 16 << 10;

/// The file, pipe or standard output that audit records are written to. Its methods block.
pub(super) struct Destination {
    /// The path, or `None` for standard output.
    path: Option<PathBuf>,
    file: Option<File>,
}

impl Destination {
    pub fn open(settings: &Audit) -> io::Result<Self> {
        if settings.is_stdout() {
            return Ok(Self { path: None, file: Some(os::stdout_file()?) });
        }
        // Opening a named pipe blocks until it has a reader, so the first write opens it.
        let is_pipe = fs::metadata(&settings.path).is_ok_and(|found| !found.is_file() && !found.is_dir());
        let file = (!is_pipe).then(|| append_to(&settings.path)).transpose()?;
        Ok(Self { path: Some(settings.path.clone()), file })
    }

    /// Checks that [`Self::open`] would succeed, without leaving a file behind.
    pub fn probe(settings: &Audit) -> io::Result<()> {
        let existed = settings.is_stdout() || settings.path.exists();
        if let Some(file) = Self::open(settings)?.file
            && !existed
            && file.metadata().is_ok_and(|created| created.len() == 0)
        {
            // If the path is a symbolic link, the file that was created is the link's target.
            let _ = fs::canonicalize(&settings.path).and_then(fs::remove_file);
        }
        Ok(())
    }

    /// Writes some of `lines`, and returns the number of bytes written. A regular file receives all of them
    /// or none.
    pub fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if let Some(path) = &self.path {
            // After rotation by renaming, the path is missing or refers to another file.
            let id = |found: io::Result<fs::Metadata>| found.and_then(os::file_id).ok();
            self.file.take_if(|file| id(file.metadata()) != id(fs::metadata(path)));
            if self.file.is_none() {
                self.file = Some(append_to(path)?);
            }
        }
        let mut file = self.file.as_ref().ok_or(ErrorKind::NotFound)?;
        if self.path.is_none() || !file.metadata()?.is_file() {
            return file.write(&lines[..lines.len().min(PIPE_WRITE_BYTES)]);
        }
        // Replicas may share the file, and on NFS an append is atomic only under a lock. Errors are ignored
        // because some file systems have no locks.
        let _ = file.lock();
        let appended = append_whole(file, lines);
        let _ = file.unlock();
        appended.map(|()| lines.len())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    os::open_with_mode(File::options().create(true).append(true), path, 0o600)
}

fn append_whole(mut file: &File, lines: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    // A full disk may accept half a record, which must not corrupt the next record.
    file.write_all(lines).inspect_err(|_| drop(file.set_len(length)))
}
