//! What a connection has read for request bodies that nobody has taken yet.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An upper bound on the bytes that HTTP/2 keeps for a connection's uploads.
///
/// A frame keeps its whole read buffer alive, so all that was read counts, and not only the data. What is left
/// over is forgotten whenever every body has been read dry.
#[derive(Default)]
pub struct Backlog {
    /// The bodies that may have data waiting.
    unread_bodies: AtomicUsize,
    bytes: AtomicUsize,
}

impl Backlog {
    pub fn arrived(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn taken(&self, bytes: usize) {
        // Only the connection's own thread writes it.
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
