//! What a connection has read for request bodies that nobody has taken yet.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An upper bound on the memory that HTTP/2 holds for a connection's request bodies.
///
/// A frame keeps its whole read buffer allocated, so every byte that was read counts, and not only the body
/// data. The count is reset whenever all bodies have been read to the end of their available data.
#[derive(Default)]
pub struct Backlog {
    /// The number of bodies that may have unread data.
    unread_bodies: AtomicUsize,
    bytes: AtomicUsize,
}

impl Backlog {
    pub fn arrived(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn taken(&self, bytes: usize) {
        // Only the connection's own thread writes the count, so a load and a store are enough.
        self.bytes.store(self.bytes.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    pub fn pause_reading(&self) {
        self.unread_bodies.fetch_add(1, Relaxed);
    }

    pub fn resume_reading(&self) {
        self.unread_bodies.fetch_sub(1, Relaxed);
    }

    pub fn settle(&self) -> usize {
        if self.unread_bodies.load(Relaxed) == 0 {
            self.bytes.store(0, Relaxed);
        }
        self.bytes.load(Relaxed)
    }
}
