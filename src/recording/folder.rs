//! The folder of recordings, and who may add to it.
//!
//! No file is deleted before `recording.minAge`, so only the younger ones use room up. A user may have three times as
//! many young bytes as are then left free. One user alone can fill three quarters of the folder, and whoever holds the
//! most is always the first to be refused.
//!
//! The folder is measured in the background, which takes in what other replicas have written. Sessions only add to the
//! counts.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{info, warn};

use super::{disk::Disk, survey::Contents};
use crate::config::RecordingConfig;

/// How many times the free room one user may hold.
const SHARE_OF_FREE_ROOM: u64 = 3;
/// How often the folder is measured while there is plenty of room, and while there is not.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const SHORTEST_SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// A survey is followed by a rest of this many times its own length, so that a large folder cannot keep a core busy.
const REST_FACTOR: u32 = 20;
/// What is left free on a volume that is smaller than `recording.maxMiB`, for the lines that wait to be written.
const VOLUME_MARGIN: u64 = 16 << 20;

pub(super) struct Folder {
    pub path: PathBuf,
    state: Mutex<State>,
    wants_survey: Notify,
    deleted: Counter,
}

struct State {
    max_bytes: u64,
    min_age: Duration,
    /// What the volume can hold of recordings, as last seen.
    volume_bytes: u64,
    contents: Contents,
    /// What has been added since the survey under way began.
    added: Option<Contents>,
}

impl State {
    fn limit(&self) -> u64 {
        self.max_bytes.min(self.volume_bytes)
    }

    fn has_room(&self, owner: &str, bytes: u64) -> bool {
        let held = self.contents.young_by_owner.get(owner).unwrap_or(&0) + bytes;
        held <= self.limit().saturating_sub(self.contents.young + bytes).saturating_mul(SHARE_OF_FREE_ROOM)
    }
}

impl Folder {
    pub fn new(settings: &RecordingConfig, deleted: Counter) -> Self {
        let state = State {
            max_bytes: 0,
            min_age: Duration::MAX,
            volume_bytes: u64::MAX,
            contents: Contents::default(),
            added: None,
        };
        let folder = Self {
            path: settings.path.clone(),
            state: Mutex::new(state),
            wants_survey: Notify::new(),
            deleted,
        };
        folder.configure(settings);
        folder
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

    /// The bytes that are too young to be deleted, and the most that the folder may hold.
    pub fn usage(&self) -> (u64, u64) {
        let state = self.state.lock();
        (state.contents.young, state.limit())
    }

    pub fn has_room(&self, owner: &str, bytes: u64) -> bool {
        let has_room = self.state.lock().has_room(owner, bytes);
        if !has_room {
            self.wants_survey.notify_one();
        }
        has_room
    }

    /// Counts `bytes` that will be written, and returns whether they were within the owner's share.
    pub fn add(&self, owner: &str, bytes: u64) -> bool {
        let mut state = self.state.lock();
        let had_room = state.has_room(owner, bytes);
        let State { contents, added, .. } = &mut *state;
        for counts in added.iter_mut().chain([contents]) {
            counts.add_young(owner, bytes);
        }
        if state.contents.young > state.limit() / 4 {
            self.wants_survey.notify_one();
        }
        had_room
    }

    /// Makes the folder if it is missing, and checks that a file can be made in it. It blocks.
    pub fn prepare(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o750).create(path)?;
        Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
    }

    /// Looks at how much the volume has left, since it may be smaller than the limit or hold other things. It blocks.
    pub fn measure_volume(&self) -> io::Result<()> {
        let volume = rustix::fs::statvfs(&self.path)?;
        let [size, free] =
            [volume.f_blocks, volume.f_bavail].map(|blocks| blocks.saturating_mul(volume.f_frsize));
        let mut state = self.state.lock();
        // Some network file systems report no size.
        if size > 0 {
            let held = state.contents.young + state.contents.old;
            state.volume_bytes = held.saturating_add(free).saturating_sub(VOLUME_MARGIN.min(size / 8));
        }
        Ok(())
    }

    /// Deletes the oldest files that may be deleted, until all that has been counted fits. It blocks.
    pub fn make_room(&self) {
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

    /// Returns whether the file is gone. It is kept if it is open, or has been written to since the survey.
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

    /// Measures the folder. It blocks.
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
        self.make_room();
        Ok(())
    }

    /// Measures the folder again and again.
    pub async fn keep_surveying(self: Arc<Self>, disk: Disk) {
        loop {
            let began = Instant::now();
            let folder = self.clone();
            if let Some(Err(error)) = disk.run(move || folder.survey()).await
                && error.kind() != io::ErrorKind::NotFound
            {
                warn!(%error, "cannot measure the folder of recordings");
            }
            sleep(SHORTEST_SURVEY_INTERVAL.max(began.elapsed() * REST_FACTOR)).await;
            let _ = timeout(SURVEY_INTERVAL, self.wants_survey.notified()).await;
        }
    }
}
