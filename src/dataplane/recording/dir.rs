//! The directory of recordings, and each user's quota in it.
//!
//! No file is deleted before `recording.minAge`, so only younger files count against a quota. A user may have
//! three times as many young bytes as then remain free. A single user can therefore fill three quarters of
//! the directory, and the user with the most bytes is always the first to be refused.
//!
//! The directory is scanned in the background, which also counts what other replicas have written. Sessions
//! only add to the counts.

use std::{
    collections::{BinaryHeap, HashMap},
    fs,
    fs::{File, TryLockError},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{disk::Disk, name::FileName};
use crate::common::{config::RecordingConfig, util::os};

/// The multiple of the free space that one user may hold.
const SHARE_OF_FREE_SPACE: u64 = 3;
/// The interval between scans while there is plenty of space.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const SHORTEST_SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// After a scan, the task sleeps for this many times the scan's duration, so that a large directory cannot
/// keep a core busy.
const REST_FACTOR: u32 = 20;
/// The space that is kept free for queued lines on a volume that is smaller than `recording.maxMiB`.
const VOLUME_MARGIN: u64 = 16 << 20;

pub(super) struct RecordingDir {
    pub path: PathBuf,
    state: Mutex<DirState>,
    wants_survey: Notify,
    deleted: Counter,
}

struct DirState {
    max_bytes: u64,
    min_age: Duration,
    /// How many bytes of recordings the volume can hold, as last measured.
    volume_bytes: u64,
    contents: Contents,
    /// The bytes that have been added since the current scan started.
    added: Option<Contents>,
}

impl DirState {
    fn limit(&self) -> u64 {
        self.max_bytes.min(self.volume_bytes)
    }

    fn has_capacity(&self, owner: &str, bytes: u64) -> bool {
        let held = self.contents.young_by_owner.get(owner).unwrap_or(&0) + bytes;
        held <= self.limit().saturating_sub(self.contents.young + bytes).saturating_mul(SHARE_OF_FREE_SPACE)
    }
}

impl RecordingDir {
    pub fn new(settings: &RecordingConfig, deleted: Counter) -> Self {
        let state = DirState {
            max_bytes: 0,
            min_age: Duration::MAX,
            volume_bytes: u64::MAX,
            contents: Contents::default(),
            added: None,
        };
        let dir = Self {
            path: settings.path.clone(),
            state: Mutex::new(state),
            wants_survey: Notify::new(),
            deleted,
        };
        dir.configure(settings);
        dir
    }

    pub fn configure(&self, settings: &RecordingConfig) {
        let mut state = self.state.lock();
        state.max_bytes = (settings.max_mib as u64) << 20;
        if std::mem::replace(&mut state.min_age, settings.min_age) != settings.min_age {
            state.contents.deletable.clear();
            self.wants_survey.notify_one();
        }
    }

    pub fn max_bytes(&self) -> u64 {
        self.state.lock().max_bytes
    }

    /// Returns the bytes that are too young to be deleted, and the directory's size limit.
    pub fn usage(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.contents.young, state.limit())
    }

    pub fn has_capacity(&self, owner: &str, bytes: u64) -> bool {
        let has_capacity = self.state.lock().has_capacity(owner, bytes);
        if !has_capacity {
            self.wants_survey.notify_one();
        }
        has_capacity
    }

    /// Counts `bytes` that are about to be written, and returns whether they were within the owner's quota.
    pub fn add(&self, owner: &str, bytes: u64) -> bool {
        let mut state = self.state.lock();
        let had_capacity = state.has_capacity(owner, bytes);
        let DirState { contents, added, .. } = &mut *state;
        for counts in added.iter_mut().chain([contents]) {
            counts.add_young(owner, bytes);
        }
        if state.contents.young > state.limit() / 4 {
            self.wants_survey.notify_one();
        }
        had_capacity
    }

    /// Creates the directory if it is missing, and checks that it is writable. This blocks.
    pub fn prepare(path: &Path) -> io::Result<()> {
        os::prepare_directory(path, 0o750)
    }

    /// Measures the volume's free space, because the volume may be smaller than the limit or hold other
    /// files. This blocks.
    pub fn measure_volume(&self) -> io::Result<()> {
        let [size, free] = os::volume_bytes(&self.path)?;
        let mut state = self.state.lock();
        // Some network file systems report no size.
        if size > 0 {
            let held = state.contents.young + state.contents.old;
            state.volume_bytes = held.saturating_add(free).saturating_sub(VOLUME_MARGIN.min(size / 8));
        }
        Ok(())
    }

    /// Deletes the oldest deletable files until all counted bytes fit. This blocks.
    pub fn free_space(&self) {
        loop {
            let mut state = self.state.lock();
            if state.contents.young + state.contents.old <= state.limit() {
                return;
            }
            let Some(oldest) = state.contents.deletable.pop() else { return self.wants_survey.notify_one() };
            let min_age = state.min_age;
            state.contents.old -= oldest.bytes;
            drop(state);
            if !self.delete_if_finished(&oldest.name, min_age) {
                self.state.lock().contents.old += oldest.bytes;
            }
        }
    }

    /// Deletes a file, and returns whether it is gone. The file is kept if it is open or has been written
    /// since the scan.
    fn delete_if_finished(&self, name: &str, min_age: Duration) -> bool {
        let path = self.path.join(name);
        let file = match File::open(&path) {
            Ok(file) => file,
            Err(error) => return error.kind() == io::ErrorKind::NotFound,
        };
        let age = file
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        let is_open = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let is_deleted = age >= Some(min_age) && !is_open && fs::remove_file(&path).is_ok();
        if is_deleted {
            self.deleted.inc();
            info!(file = name, "deleted a recording, to stay within recording.maxMiB");
        }
        is_deleted
    }

    /// Scans the directory. This blocks.
    pub fn survey(&self) -> io::Result<()> {
        let min_age = {
            let mut state = self.state.lock();
            state.added = Some(Contents::default());
            state.min_age
        };
        let measured = Contents::measure(&self.path, min_age);
        let mut state = self.state.lock();
        let added = state.added.take().unwrap_or_default();
        state.contents = measured?;
        for (owner, bytes) in added.young_by_owner {
            state.contents.add_young(&owner, bytes);
        }
        drop(state);
        self.measure_volume()?;
        self.free_space();
        Ok(())
    }

    /// Scans the directory periodically, and sooner when space is low.
    pub async fn keep_surveying(self: Arc<Self>, disk: Disk) {
        loop {
            let began = Instant::now();
            let dir = self.clone();
            if let Some(Err(error)) = disk.run(move || dir.survey()).await
                && error.kind() != io::ErrorKind::NotFound
            {
                warn!(%error, "cannot measure the directory of recordings");
            }
            sleep(SHORTEST_SURVEY_INTERVAL.max(began.elapsed() * REST_FACTOR)).await;
            let _ = timeout(SURVEY_INTERVAL, self.wants_survey.notified()).await;
        }
    }
}

/// The bytes that each file counts for in addition to its length.
pub(super) const FILE_OVERHEAD: u64 = 4 << 10;
/// How many of the deletable files a scan remembers.
const MAX_REMEMBERED: usize = 16_384;

/// The result of scanning the directory. A scan blocks, and its memory does not grow with the number of files.
#[derive(Default)]
pub(super) struct Contents {
    /// Each owner's bytes that are too young to be deleted.
    pub young_by_owner: HashMap<String, u64>,
    pub young: u64,
    pub old: u64,
    /// The oldest deletable files, with the very oldest last.
    pub deletable: Vec<OldFile>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OldFile {
    modified: SystemTime,
    pub name: String,
    pub bytes: u64,
}

impl Contents {
    /// Scans the directory. A file is old once it has not been written for `min_age`.
    pub fn measure(path: &Path, min_age: Duration) -> io::Result<Self> {
        let mut contents = Self::default();
        let mut oldest = BinaryHeap::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let Some(FileName { owner, .. }) = FileName::parse(&name) else { continue };
            // Another replica may have deleted the file meanwhile.
            let Ok(metadata) = entry.metadata() else { continue };
            let bytes = FILE_OVERHEAD + metadata.len();
            let modified = metadata.modified()?;
            if modified.elapsed().is_ok_and(|age| age >= min_age) {
                contents.old += bytes;
                oldest.push(OldFile { modified, name, bytes });
                if oldest.len() > MAX_REMEMBERED {
                    oldest.pop();
                }
            } else {
                contents.add_young(&owner, bytes);
            }
        }
        contents.deletable = oldest.into_sorted_vec();
        contents.deletable.reverse();
        Ok(contents)
    }

    pub fn add_young(&mut self, owner: &str, bytes: u64) {
        self.young += bytes;
        match self.young_by_owner.get_mut(owner) {
            Some(held) => *held += bytes,
            None => drop(self.young_by_owner.insert(owner.into(), bytes)),
        }
    }
}
