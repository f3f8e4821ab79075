//! One channel's data, on its way to becoming text.

use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};

use super::sieve::{Sifted, sift, unfinished_character};

/// The most of a frame that is gathered before it is looked at.
pub(super) const MAX_FRAME_BYTES: usize = 32 << 10;
const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Track {
    name: &'static str,
    frame: Vec<u8>,
    bytes: u64,
    omitted: u64,
    /// Of all its bytes, so that it can be matched with a file that was copied.
    digest: Context,
    /// When the last summary was given, and how many bytes it covered.
    summarized: (Duration, u64),
    has_new_omissions: bool,
}

impl Track {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            frame: Vec::new(),
            bytes: 0,
            omitted: 0,
            digest: Context::new(&SHA256),
            summarized: Default::default(),
            has_new_omissions: false,
        }
    }

    /// Gathers as much of `data` as a frame has room for, and returns the rest.
    pub fn gather<'a>(&mut self, data: &'a [u8]) -> &'a [u8] {
        let (taken, rest) = data.split_at(data.len().min(MAX_FRAME_BYTES - self.frame.len()));
        self.frame.extend_from_slice(taken);
        rest
    }

    pub fn gathered(&self) -> usize {
        self.frame.len()
    }

    /// The text of what was gathered. A character that is cut off waits for the next frame, unless this `is_last`.
    pub fn take_text(&mut self, is_last: bool) -> String {
        let length = self.frame.len() - if is_last { 0 } else { unfinished_character(&self.frame) };
        let Sifted { text, omitted } = sift(&self.frame[..length]);
        self.consume(length, omitted);
        text
    }

    /// Keeps what was gathered as a count and a hash alone.
    pub fn omit(&mut self) {
        self.consume(self.frame.len(), self.frame.len());
    }

    fn consume(&mut self, length: usize, omitted: usize) {
        self.digest.update(&self.frame[..length]);
        self.frame.drain(..length);
        self.bytes += length as u64;
        self.omitted += omitted as u64;
        self.has_new_omissions |= omitted > 0;
    }

    /// The count and the hash, if something has been left out and they are due at `time`.
    pub fn summary(&mut self, time: Duration, is_last: bool) -> Option<String> {
        let (last_time, last_bytes) = self.summarized;
        let is_due = match is_last {
            true => self.omitted > 0 && self.bytes > last_bytes,
            false => self.has_new_omissions && time >= last_time + SUMMARY_INTERVAL,
        };
        if !is_due {
            return None;
        }
        self.summarized = (time, self.bytes);
        self.has_new_omissions = false;
        let hash = hex::encode(self.digest.clone().finish());
        Some(format!(
            "binary: {} has carried {} bytes, sha256 {hash}; {} of them are left out",
            self.name, self.bytes, self.omitted
        ))
    }
}
