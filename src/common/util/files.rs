//! Reading configuration files, and detecting changes to them.
//!
//! Changes are detected by polling and not by inotify. Polling works with the `..data` symlink swap of a
//! mounted Secret, with editors that rename files, and on network file systems.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use aws_lc_rs::digest::{SHA256, digest};

/// The interval at which files are polled. A change is applied once two polls in a row read the same content.
pub const POLL_INTERVAL: Duration = Duration::from_millis(250);

const MAX_BYTES: u64 = 8 << 20;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct ReadError {
    path: PathBuf,
    cause: io::Error,
}

/// A digest of a file's content, or the reason why the file cannot be read.
type Fingerprint = Result<Vec<u8>, io::ErrorKind>;

/// A file reader that remembers every file that was read through it, even a file that failed, in order to
/// detect changes.
#[derive(Clone, Debug, Default)]
pub struct Files {
    read: Vec<(PathBuf, Fingerprint)>,
    last_poll: Option<Vec<Fingerprint>>,
}

impl Files {
    /// Reads a text file in UTF-8, with or without a byte order mark, or in UTF-16 with a byte order mark.
    pub fn read(&mut self, path: &Path) -> Result<String, ReadError> {
        let text = decode(self.read_bytes(path)?);
        text.map_err(|_| ReadError {
            path: path.to_owned(),
            cause: io::Error::other("the file is not UTF-8 text"),
        })
    }

    /// Reads a file like [`Self::read`], but accepts any encoding in the comments between PEM blocks.
    pub fn read_pem(&mut self, path: &Path) -> Result<String, ReadError> {
        self.read_bytes(path).map(lossy_text)
    }

    fn read_bytes(&mut self, path: &Path) -> Result<Vec<u8>, ReadError> {
        let bytes = read_bounded(path);
        // A pipe, such as `<(command)`, can be read only once.
        if !is_special(path) {
            self.read.push((path.to_owned(), fingerprint(&bytes)));
        }
        bytes.map_err(|cause| ReadError { path: path.to_owned(), cause })
    }

    /// Reports a change from now on whenever `dir` is created or removed.
    pub fn watch_dir(&mut self, dir: &Path) {
        let _ = self.read(dir);
    }

    pub fn extend(&mut self, other: Self) {
        self.read.extend(other.read);
    }

    /// Returns whether a file has changed and has then stayed the same since the previous call, which
    /// suggests that the write is complete.
    pub fn poll_changed(&mut self) -> bool {
        let now: Vec<_> = self.read.iter().map(|(path, _)| fingerprint(&read_bounded(path))).collect();
        let changed = !now.iter().eq(self.read.iter().map(|(_, fingerprint)| fingerprint));
        let settled = self.last_poll.as_ref() == Some(&now);
        self.last_poll = Some(now);
        changed && settled
    }
}

fn is_special(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

fn fingerprint(bytes: &io::Result<Vec<u8>>) -> Fingerprint {
    bytes.as_ref().map(|bytes| digest(&SHA256, bytes).as_ref().to_vec()).map_err(io::Error::kind)
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(io::Error::other(format!("the file is larger than {} MiB", MAX_BYTES >> 20)));
    }
    Ok(bytes)
}

/// Decodes `bytes`, replacing each invalid sequence with U+FFFD.
pub fn lossy_text(bytes: Vec<u8>) -> String {
    decode(bytes).unwrap_or_else(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// Decodes `bytes` as text, or returns the bytes if they are not valid text.
fn decode(bytes: Vec<u8>) -> Result<String, Vec<u8>> {
    let utf8 = |bytes| String::from_utf8(bytes).map_err(|error| error.into_bytes());
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes.as_slice() {
        [0xEF, 0xBB, 0xBF, rest @ ..] => return utf8(rest.to_vec()),
        [0xFF, 0xFE, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xFE, 0xFF, rest @ ..] => utf16(rest, u16::from_be_bytes),
        _ => return utf8(bytes),
    };
    text.ok_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_order_marks_are_understood() {
        let utf16 = |unit: fn(u16) -> [u8; 2]| "\u{feff}é: 1".encode_utf16().flat_map(unit).collect();
        for bytes in ["\u{feff}é: 1".into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(decode(bytes).unwrap(), "é: 1");
        }
        assert!(decode(vec![0xE9]).is_err());
    }

    #[test]
    fn a_change_is_reported_once_the_file_stands_still() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("late");
        let mut files = Files::default();
        assert!(files.read(&path).is_err());
        assert!(!files.poll_changed() && !files.poll_changed());
        for part in ["half", "half and whole"] {
            fs::write(&path, part).unwrap();
            assert!(!files.poll_changed());
        }
        assert!(files.poll_changed());
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = Files::default().read(Path::new("/dev/zero")).unwrap_err();
        assert_eq!(error.to_string(), "cannot read /dev/zero: the file is larger than 8 MiB");
    }
}
