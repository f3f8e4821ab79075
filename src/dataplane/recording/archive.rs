//! Listing recordings and reading them back. All functions in this module block.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::name::FileName;
use crate::resources::sessions::Session;

/// A limit that exceeds the header of a session with the longest possible command.
const MAX_HEADER_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Write(io::Error),
    #[error(
        "there is no recording of the session {0:?} in {1}; `ace-proxy recording list` shows those that there are"
    )]
    Unknown(String, PathBuf),
}

/// A directory of recordings.
pub struct Archive(pub PathBuf);

/// One recorded session.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Recorded {
    #[serde(flatten)]
    pub session: Session,
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub last_written_at: Timestamp,
    #[serde(default)]
    pub files: u32,
    #[serde(default)]
    pub bytes: u64,
}

#[derive(Default)]
pub struct RecordingList {
    /// The newest matching sessions, oldest first.
    pub sessions: Vec<Recorded>,
    /// The number of older sessions that also match.
    pub more: usize,
    /// The number of files that could not be read, and the last error.
    pub unreadable: Option<(usize, ArchiveError)>,
}

impl Archive {
    /// Lists up to `limit` of the sessions for which `matches` is true.
    pub fn list(
        &self,
        limit: usize,
        matches: impl Fn(&Recorded) -> bool,
    ) -> Result<RecordingList, ArchiveError> {
        let mut listing = RecordingList::default();
        let mut newest = BTreeMap::new();
        for name in self.names()? {
            let name = name?;
            // A session is listed under the first of its remaining files.
            if name.part > 1 && self.path_of(&name.with_part(name.part - 1)).exists() {
                continue;
            }
            match self.describe(&name) {
                Ok(recorded) if matches(&recorded) => {
                    drop(newest.insert((recorded.session.started_at, name), recorded))
                }
                Ok(_) => {}
                Err(cause) => {
                    let count = listing.unreadable.map_or(0, |(count, _)| count) + 1;
                    listing.unreadable = Some((count, unreadable(&self.path_of(&name), cause)));
                }
            }
            if newest.len() > limit {
                newest.pop_first();
                listing.more += 1;
            }
        }
        listing.sessions = newest.into_values().collect();
        Ok(listing)
    }

    /// Writes a session's files to `output` as one recording, and returns the numbers of any missing parts.
    /// `wanted` is the session's id or the name of one of its files.
    pub fn join(&self, wanted: &str, output: &mut impl Write) -> Result<Vec<u32>, ArchiveError> {
        let id = FileName::parse(wanted).map_or(wanted.to_lowercase(), |name| name.id);
        let parts = self.names()?.filter(|name| name.as_ref().ok().is_none_or(|name| name.id == id));
        let mut parts = parts.collect::<Result<Vec<_>, _>>()?;
        parts.sort();
        let last = parts.last().ok_or_else(|| ArchiveError::Unknown(wanted.into(), self.0.clone()))?.part;
        let mut line = Vec::new();
        for (index, name) in parts.iter().enumerate() {
            let path = self.path_of(name);
            let failed = |cause| unreadable(&path, cause);
            let mut reader = BufReader::new(File::open(&path).map_err(failed)?);
            if index > 0 {
                reader.skip_until(b'\n').map_err(failed)?;
            }
            // An incomplete last line, which a crash can leave, is skipped.
            while reader.read_until(b'\n', &mut line).map_err(failed)? > 0 && line.ends_with(b"\n") {
                output.write_all(&line).map_err(ArchiveError::Write)?;
                line.clear();
            }
            line.clear();
        }
        output.flush().map_err(ArchiveError::Write)?;
        Ok((1..last).filter(|part| parts.iter().all(|name| name.part != *part)).collect())
    }

    fn names(&self) -> Result<impl Iterator<Item = Result<FileName, ArchiveError>>, ArchiveError> {
        let entries = fs::read_dir(&self.0).map_err(|cause| unreadable(&self.0, cause))?;
        Ok(entries.filter_map(|entry| match entry {
            Ok(entry) => FileName::parse(entry.file_name().to_str()?).map(Ok),
            Err(cause) => Some(Err(unreadable(&self.0, cause))),
        }))
    }

    fn path_of(&self, name: &FileName) -> PathBuf {
        self.0.join(name.to_string())
    }

    fn describe(&self, first: &FileName) -> io::Result<Recorded> {
        #[derive(Deserialize)]
        struct Header {
            #[serde(rename = "ace-proxy")]
            recorded: Recorded,
        }
        let mut line = Vec::new();
        BufReader::new(File::open(self.path_of(first))?.take(MAX_HEADER_BYTES))
            .read_until(b'\n', &mut line)?;
        let mut recorded = serde_json::from_slice::<Header>(&line)?.recorded;
        while let Ok(metadata) = fs::metadata(self.path_of(&first.with_part(first.part + recorded.files))) {
            recorded.files += 1;
            recorded.bytes += metadata.len();
            recorded.last_written_at = metadata.modified()?.try_into().map_err(io::Error::other)?;
        }
        Ok(recorded)
    }
}

fn unreadable(path: &Path, cause: io::Error) -> ArchiveError {
    ArchiveError::Read { path: path.into(), cause }
}
