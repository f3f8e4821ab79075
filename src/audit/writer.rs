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

use tracing::warn;

use crate::{
    config::Audit,
    telemetry::{LogThrottle, METRICS},
};

const MAX_QUEUED_BYTES: usize = 8 << 20;

static LOSSES: LogThrottle = LogThrottle::per_second(1);

pub struct AuditLog {
    pub path: PathBuf,
    queue: mpsc::Sender<Vec<u8>>,
    queued_bytes: Arc<AtomicUsize>,
}

impl AuditLog {
    /// The thread ends once this is dropped and the queue is written.
    pub fn open(settings: &Audit) -> io::Result<Self> {
        let path = (!settings.is_stdout()).then(|| settings.path.clone());
        // Opening a named pipe blocks until it has a reader, so that is left to the thread.
        let is_pipe =
            |path: &&PathBuf| fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir());
        let file = path.as_ref().filter(|path| !is_pipe(path)).map(|path| append_to(path)).transpose()?;
        let (queue, records) = mpsc::channel::<Vec<u8>>();
        let queued_bytes = Arc::new(AtomicUsize::new(0));
        let (mut sink, queued) = (Destination { path, file, is_mid_line: false }, queued_bytes.clone());
        std::thread::Builder::new().name("audit".into()).spawn(move || {
            for line in records {
                if let Err(error) = sink.write(&line) {
                    dropped(&error);
                }
                queued.fetch_sub(line.len(), Relaxed);
            }
        })?;
        Ok(Self { path: settings.path.clone(), queue, queued_bytes })
    }

    pub fn offer(&self, mut record: Vec<u8>) {
        record.push(b'\n');
        if self.queued_bytes.load(Relaxed) > MAX_QUEUED_BYTES {
            return dropped(&"the log is not being read or written fast enough");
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

fn dropped(error: &dyn std::fmt::Display) {
    METRICS.audit_dropped.inc();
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
