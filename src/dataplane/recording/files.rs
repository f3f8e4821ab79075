//! Writing the files of one session. All functions in this module block.

use std::{
    fs::{self, File},
    io,
    sync::Arc,
};

use serde_json::Value;

use super::{
    dir::{FILE_OVERHEAD, RecordingDir},
    name::FileName,
};
use crate::common::util::os;

/// How many files of the maximum size fit in the directory. A session continues in a new file, so that its
/// start can be deleted or shipped while the session is open.
const FILES_PER_DIRECTORY: u64 = 8;
/// How many bytes a session writes between checks of the volume's free space.
const VOLUME_CHECK_BYTES: u64 = 256 << 10;

/// The files of a recording that is being written. A file only ever grows by complete lines.
pub(super) struct SessionFiles {
    pub dir: Arc<RecordingDir>,
    /// The name of the open file, or of the next file to create.
    pub name: FileName,
    header: Value,
    file: Option<File>,
    length: u64,
}

impl SessionFiles {
    /// Creates the writer. No file is created until the first lines are appended.
    pub fn new(dir: Arc<RecordingDir>, name: FileName, header: Value) -> Self {
        Self { dir, name, header, file: None, length: 0 }
    }

    /// Appends lines that have already been counted against the quota.
    pub fn append(&mut self, lines: &[u8], is_last: bool) -> io::Result<()> {
        if self.length / VOLUME_CHECK_BYTES != (self.length + lines.len() as u64) / VOLUME_CHECK_BYTES {
            // If this fails, the write will report the error.
            let _ = self.dir.measure_volume();
        }
        self.dir.free_space();
        if !is_last && self.length >= self.dir.max_bytes() / FILES_PER_DIRECTORY {
            self.sync()?;
            self.go_to_next_file();
        }
        if self.file.is_none() {
            self.create()?;
        }
        self.write(lines)?;
        if is_last { self.sync() } else { Ok(()) }
    }

    fn go_to_next_file(&mut self) {
        self.file = None;
        self.length = 0;
        self.name.part += 1;
    }

    fn create(&mut self) -> io::Result<()> {
        RecordingDir::prepare(&self.dir.path)?;
        let path = self.dir.path.join(self.name.to_string());
        let file = os::open_with_mode(File::options().write(true).create_new(true), &path, 0o640)?;
        // The lock shows that the file is being written. The error is ignored because some file systems have
        // no locks.
        let _ = file.try_lock();
        if self.name.part > 1 {
            self.header["ace-proxy"]["part"] = self.name.part.into();
        }
        let header = format!("{}\n", self.header);
        os::write_all_at(&file, header.as_bytes(), 0).inspect_err(|_| drop(fs::remove_file(&path)))?;
        self.length = header.len() as u64;
        self.dir.add(&self.name.owner, FILE_OVERHEAD + self.length);
        self.file = Some(file);
        Ok(())
    }

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        // A full disk may accept half a line, which is removed again.
        os::write_all_at(file, lines, self.length).inspect_err(|_| drop(file.set_len(self.length)))?;
        self.length += lines.len() as u64;
        // A write to a deleted file succeeds, so deletion has to be checked separately.
        if os::is_deleted(file)? {
            self.go_to_next_file();
            return Err(io::Error::other("its file has been deleted"));
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), File::sync_data)
    }
}
