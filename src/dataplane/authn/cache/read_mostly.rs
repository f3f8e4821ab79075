//! A lock for data that every request reads.

use std::sync::PoisonError;

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};

/// A reader-writer lock in which each thread reads through its own shard, so that workers do not contend. Like
/// the locks of parking_lot, it stays usable after a panic.
#[derive(Default)]
pub(super) struct ReadMostly<T>(ShardedLock<T>);

impl<T> ReadMostly<T> {
    pub fn read(&self) -> ShardedLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> ShardedLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
