//! Throwaway names, files and times.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicU32, Ordering},
};

/// A name that no other test in this process has.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("{prefix}-{:04}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Writes a file in one step, as a careful operator does.
pub fn replace_file(path: &Path, content: impl AsRef<[u8]>) {
    let draft = path.with_added_extension(unique("new"));
    fs::write(&draft, content).unwrap();
    fs::rename(draft, path).unwrap();
}

/// An RFC 3339 time, in whole seconds from now.
pub fn stamp(seconds_from_now: i64) -> String {
    jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + seconds_from_now).unwrap().to_string()
}
