//! Scanning the directory of recordings. A scan blocks, and its memory does not grow with the number of
//! files.

use std::{
    collections::{BinaryHeap, HashMap},
    fs, io,
    path::Path,
    time::{Duration, SystemTime},
};

use super::name::FileName;

/// The bytes that each file counts for in addition to its length.
pub(super) const FILE_OVERHEAD: u64 = 4 << 10;
/// How many of the deletable files a scan remembers.
const MAX_REMEMBERED: usize = 16_384;

/// The result of scanning the directory.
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
