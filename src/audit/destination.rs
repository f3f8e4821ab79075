//! The file, pipe or standard output that audit records are written to. All functions in this module block.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use crate::config::Audit;

/// The size of one write to a pipe, which is small so that a slow reader's progress is noticed.
const PIPE_WRITE_BYTES: usize = 16 << 10;

pub(super) struct Destination {
    /// The path, or `None` for standard output.
    path: Option<PathBuf>,
    file: Option<File>,
}

impl Destination {
    pub fn open(settings: &Audit) -> io::Result<Self> {
        if settings.is_stdout() {
            return Ok(Self { path: None, file: Some(io::stdout().as_fd().try_clone_to_owned()?.into()) });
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
            let id = |found: fs::Metadata| (found.dev(), found.ino());
            self.file.take_if(|file| file.metadata().map(id).ok() != fs::metadata(path).map(id).ok());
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
    File::options().create(true).append(true).mode(0o600).open(path)
}

fn append_whole(mut file: &File, lines: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    // A full disk may accept half a record, which must not corrupt the next record.
    file.write_all(lines).inspect_err(|_| drop(file.set_len(length)))
}
