//! The thread that writes audit records, so that a full disk or a slow reader blocks no request.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    time::Duration,
};

use prometheus_client::metrics::counter::Counter;
use tracing::warn;

use crate::{config::Audit, telemetry::LogThrottle};

const MAX_QUEUED_BYTES: usize = 8 << 20;

static LOSSES: LogThrottle = LogThrottle::per_second(1);

pub struct AuditLog {
    pub path: PathBuf,
    queue: mpsc::Sender<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
    losses: Counter,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot open {}: {cause}", path.display())]
pub struct OpenError {
    path: PathBuf,
    cause: io::Error,
}

impl AuditLog {
    /// Opens the log, and starts its thread, which ends once this is dropped and the queue is written.
    pub fn open(settings: &Audit, losses: Counter) -> Result<Self, OpenError> {
        let mut sink = Destination::open(settings)?;
        let (queue, records) = mpsc::channel::<Vec<u8>>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let queued = queued_bytes.clone();
        let write_losses = losses.clone();
        let thread = std::thread::Builder::new().name("audit".into()).spawn(move || {
            for line in records {
                if let Err(error) = sink.write(&line) {
                    dropped(&write_losses, &error);
                }
                queued.fetch_sub(line.len(), Relaxed);
            }
        });
        thread.map_err(|cause| OpenError { path: settings.path.clone(), cause })?;
        Ok(Self { path: settings.path.clone(), queue, queued_bytes, losses })
    }

    /// Checks that [`Self::open`] would work, and leaves no file behind.
    pub fn probe(settings: &Audit) -> Result<(), OpenError> {
        let existed = settings.path.exists();
        if let Some(file) = Destination::open(settings)?.file
            && !existed
            && file.metadata().is_ok_and(|created| created.len() == 0)
        {
            // Through a symbolic link, it is the target that was created.
            let _ = fs::canonicalize(&settings.path).and_then(fs::remove_file);
        }
        Ok(())
    }

    /// Queues a record. Strangers get half of the queue, so that they cannot have a user's record dropped.
    pub fn offer(&self, mut record: Vec<u8>, is_strangers: bool) {
        record.push(b'\n');
        let room = if is_strangers { MAX_QUEUED_BYTES / 2 } else { MAX_QUEUED_BYTES };
        if self.queued_bytes.load(Relaxed) > room {
            return dropped(&self.losses, &"the log is not being read or written fast enough");
        }
        self.queued_bytes.fetch_add(record.len(), Relaxed);
        let _ = self.queue.send(record);
    }

    /// Returns when everything offered so far has been written.
    pub async fn flushed(&self) {
        while self.queued_bytes.load(Relaxed) > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

fn dropped(losses: &Counter, error: &dyn std::fmt::Display) {
    losses.inc();
    if let Some(suppressed) = LOSSES.admit() {
        warn!(%error, suppressed, "dropped an audit record");
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

struct Destination {
    /// `None` is standard output.
    path: Option<PathBuf>,
    file: Option<File>,
    is_mid_line: bool,
}

impl Destination {
    fn open(settings: &Audit) -> Result<Self, OpenError> {
        let path = (!settings.is_stdout()).then(|| settings.path.clone());
        // Opening a named pipe blocks until it has a reader, so that is left to the first write.
        let is_pipe = |path: &Path| fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
        let file = path.as_deref().filter(|path| !is_pipe(path)).map(append_to).transpose();
        let file = file.map_err(|cause| OpenError { path: settings.path.clone(), cause })?;
        Ok(Self { path, file, is_mid_line: false })
    }

    fn write(&mut self, line: &[u8]) -> io::Result<()> {
        let Some(path) = &self.path else { return io::stdout().lock().write_all(line) };
        // After a rotation by rename, the name is missing or is another file's.
        let id = |found: fs::Metadata| (found.dev(), found.ino());
        let current =
            self.file.take().filter(|file| file.metadata().map(id).ok() == fs::metadata(path).map(id).ok());
        let file = self.file.insert(current.map_or_else(|| append_to(path), Ok)?);
        // A full disk may have taken half a record, which must not spoil the next.
        if self.is_mid_line {
            file.write_all(b"\n")?;
            self.is_mid_line = false;
        }
        let written = file.write(line)?;
        file.write_all(&line[written..]).inspect_err(|_| self.is_mid_line = true)
    }
}
