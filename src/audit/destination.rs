//! The file, pipe or standard output that audit records go to. Everything here blocks.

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

/// The most that goes to a pipe in one call, so that a slow reader is seen to make progress.
const PIPE_WRITE_BYTES: usize = 16 << 10;

pub(super) struct Destination {
    /// `None` is standard output.
    path: Option<PathBuf>,
    file: Option<File>,
}

impl Destination {
    pub fn open(settings: &Audit) -> io::Result<Self> {
        if settings.is_stdout() {
            return Ok(Self { path: None, file: Some(io::stdout().as_fd().try_clone_to_owned()?.into()) });
        }
        // Opening a named pipe blocks until it has a reader, so that is left to the first write.
        let is_pipe = fs::metadata(&settings.path).is_ok_and(|found| !found.is_file() && !found.is_dir());
        let file = (!is_pipe).then(|| append_to(&settings.path)).transpose()?;
        Ok(Self { path: Some(settings.path.clone()), file })
    }

    /// Checks that [`Self::open`] would work, and leaves no file behind.
    pub fn probe(settings: &Audit) -> io::Result<()> {
        let existed = settings.is_stdout() || settings.path.exists();
        if let Some(file) = Self::open(settings)?.file
            && !existed
            && file.metadata().is_ok_and(|created| created.len() == 0)
        {
            // Through a symbolic link, it is the target that was created.
            let _ = fs::canonicalize(&settings.path).and_then(fs::remove_file);
        }
        Ok(())
    }

    /// Writes some of `lines`, and returns how many bytes. A regular file takes all of them or none.
    pub fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        if let Some(path) = &self.path {
            // After a rotation by rename, the name is missing or is another file's.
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
        // Replicas may share the file, and on NFS an append is atomic only under a lock. Not every file system has locks.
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
    // A full disk may take half a record, which must not spoil the next.
    file.write_all(lines).inspect_err(|_| drop(file.set_len(length)))
}
