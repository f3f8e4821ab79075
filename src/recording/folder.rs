//! The folder of recordings, and the bound on its size. Everything here blocks.
//!
//! When it is full, whoever has the most in it loses their oldest, so a flood costs its own user first. The folder
//! itself is measured, so the bound holds after a restart, and among replicas that share it.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use prometheus_client::metrics::counter::Counter;
use tracing::info;

use crate::{sessions::Session, util::text::clipped};

/// What each file counts for beyond its length. A file's last words may use it, even in a full folder.
const FILE_OVERHEAD: u64 = 4 << 10;
/// How often the folder is measured again, for what others have written or removed.
const SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const ESCAPED_IN_NAMES: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'@');
/// The part of the folder that one user's open recordings may take.
const OPEN_SHARE: u64 = 4;
const MAX_USER_BYTES: usize = 120;

/// `TIME_USER_ID.cast`, which sorts by age.
pub(super) fn file_name(session: &Session) -> String {
    let user =
        utf8_percent_encode(session.user.as_deref().unwrap_or("unknown"), ESCAPED_IN_NAMES).to_string();
    format!(
        "{}_{}_{}.cast",
        session.started_at.strftime("%Y%m%dT%H%M%SZ"),
        clipped(&user, MAX_USER_BYTES),
        session.id
    )
}

/// The user in a file's name. `None` for a file that is not ours, and so is neither counted nor deleted.
fn owner(file_name: &str) -> Option<&str> {
    let (rest, id) = file_name.strip_suffix(".cast")?.rsplit_once('_')?;
    uuid::Uuid::try_parse(id).ok()?;
    Some(rest.split_once('_')?.1)
}

pub(super) struct Folder {
    pub path: PathBuf,
    pub max_bytes: u64,
    /// The bytes in it, and when they were last measured rather than added up.
    usage: Mutex<Option<(u64, Instant)>>,
    /// What each user's open files hold. Those cannot be deleted, so they have a bound of their own.
    open: Mutex<HashMap<String, u64>>,
    deleted: Counter,
}

/// One user's files, oldest first, and their sizes.
#[derive(Default)]
struct Holding {
    bytes: u64,
    files: VecDeque<(String, u64)>,
}

impl Folder {
    pub fn new(path: &Path, max_bytes: u64, deleted: Counter) -> Self {
        Self { path: path.into(), max_bytes, usage: Mutex::default(), open: Mutex::default(), deleted }
    }

    /// Makes the folder if it is missing, and checks that a file can be made in it.
    pub fn prepare(path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o750).create(path)?;
        Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
    }

    pub fn create(self: &Arc<Self>, name: &str, header: &[u8]) -> io::Result<CastFile> {
        Self::prepare(&self.path)?;
        let mut room = Room { folder: self.clone(), owner: owner(name).unwrap_or_default().into(), bytes: 0 };
        room.grow(FILE_OVERHEAD + header.len() as u64)?;
        let path = self.path.join(name);
        let file = File::options().write(true).create_new(true).mode(0o640).open(&path)?;
        // The lock says that it is being written. Not every file system has locks.
        let _ = file.try_lock();
        let mut file = CastFile { room, path, file, length: 0 };
        file.write(header).inspect_err(|_| file.remove())?;
        Ok(file)
    }

    fn reserve(&self, bytes: u64) -> io::Result<()> {
        let mut usage = self.usage.lock();
        let fits = |used: u64| used + bytes <= self.max_bytes;
        let (used, surveyed) = match *usage {
            Some((used, surveyed)) if fits(used) && surveyed.elapsed() < SURVEY_INTERVAL => (used, surveyed),
            _ => (self.make_room(bytes)?, Instant::now()),
        };
        if !fits(used) {
            return Err(io::Error::other("the recordings that are being written fill recording.maxMiB"));
        }
        *usage = Some((used + bytes, surveyed));
        Ok(())
    }

    /// Measures the folder, deletes what must go if `wanted` bytes do not fit, and returns what is left.
    fn make_room(&self, wanted: u64) -> io::Result<u64> {
        let mut holdings = self.survey()?;
        let mut used: u64 = holdings.iter().map(|holding| holding.bytes).sum();
        if used + wanted <= self.max_bytes {
            return Ok(used);
        }
        // A little more than is needed, so that not every write has to measure.
        while used + wanted > self.max_bytes - self.max_bytes / 32 {
            let givers = holdings.iter_mut().filter(|holding| !holding.files.is_empty());
            let Some(greatest) = givers.max_by_key(|holding| holding.bytes) else { break };
            let Some((name, bytes)) = greatest.files.pop_front() else { break };
            if self.delete_if_finished(&name) {
                greatest.bytes -= bytes;
                used -= bytes;
            }
        }
        Ok(used)
    }

    fn survey(&self) -> io::Result<Vec<Holding>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.path)?.flatten() {
            if let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata()) {
                files.push((name, FILE_OVERHEAD + metadata.len()));
            }
        }
        files.sort();
        let mut holdings = BTreeMap::<String, Holding>::new();
        for (name, bytes) in files {
            if let Some(owner) = owner(&name) {
                let holding = holdings.entry(owner.into()).or_default();
                holding.bytes += bytes;
                holding.files.push_back((name, bytes));
            }
        }
        Ok(holdings.into_values().collect())
    }

    fn delete_if_finished(&self, name: &str) -> bool {
        let path = self.path.join(name);
        let is_open = File::open(&path)
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
        let is_deleted = !is_open && fs::remove_file(&path).is_ok();
        if is_deleted {
            self.deleted.inc();
            info!(file = name, "deleted a recording, to stay within recording.maxMiB");
        }
        is_deleted
    }
}

/// What one open file has been granted.
struct Room {
    folder: Arc<Folder>,
    owner: String,
    bytes: u64,
}

impl Room {
    fn grow(&mut self, bytes: u64) -> io::Result<()> {
        let Self { folder, owner, .. } = self;
        if folder.open.lock().get(owner).unwrap_or(&0) + bytes > folder.max_bytes / OPEN_SHARE {
            return Err(io::Error::other("this user's open recordings have a quarter of recording.maxMiB"));
        }
        folder.reserve(bytes)?;
        *folder.open.lock().entry(owner.clone()).or_default() += bytes;
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut open = self.folder.open.lock();
        let left = open.remove(&self.owner).unwrap_or(0) - self.bytes;
        if left > 0 {
            open.insert(self.owner.clone(), left);
        }
    }
}

/// A recording that is being written. It only ever grows by whole lines.
pub(super) struct CastFile {
    room: Room,
    path: PathBuf,
    file: File,
    length: u64,
}

impl CastFile {
    pub fn append(&mut self, lines: &[u8], is_last: bool) -> io::Result<()> {
        if !is_last || lines.len() as u64 > FILE_OVERHEAD {
            self.room.grow(lines.len() as u64)?;
        }
        self.write(lines)?;
        if is_last { self.file.sync_data() } else { Ok(()) }
    }

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        // A full disk may take half a line.
        self.file.write_all_at(lines, self.length).inspect_err(|_| drop(self.file.set_len(self.length)))?;
        self.length += lines.len() as u64;
        // A write to a file that somebody has deleted would succeed.
        if self.file.metadata()?.nlink() == 0 {
            return Err(io::Error::other("its file has been deleted"));
        }
        Ok(())
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }
}
