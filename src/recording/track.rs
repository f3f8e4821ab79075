//! Converting one channel's bytes to text, and summarizing the binary data that is omitted.

use std::{borrow::Cow, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};

use super::sieve::{Sifted, sift, unfinished_character};

const SUMMARY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Track {
    name: &'static str,
    /// The start of a character that the next chunk may complete.
    unfinished: Vec<u8>,
    bytes: u64,
    omitted: u64,
    /// The hash of all of the channel's bytes, so that an investigator can match it with a copied file.
    digest: Context,
    /// The time of the last summary, and how many bytes it covered.
    summarized: (Duration, u64),
    has_new_omissions: bool,
}

impl Track {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            unfinished: Vec::new(),
            bytes: 0,
            omitted: 0,
            digest: Context::new(&SHA256),
            summarized: Default::default(),
            has_new_omissions: false,
        }
    }

    /// Returns the text in the channel's next chunk. An incomplete character waits for the next chunk, unless
    /// this chunk `is_last`.
    pub fn read<'a>(&mut self, data: &'a [u8], is_last: bool) -> Cow<'a, str> {
        if !self.unfinished.is_empty() {
            let joined = [&std::mem::take(&mut self.unfinished), data].concat();
            return self.read(&joined, is_last).into_owned().into();
        }
        let (data, unfinished) =
            data.split_at(data.len() - if is_last { 0 } else { unfinished_character(data) });
        self.unfinished = unfinished.into();
        let Sifted { text, omitted } = sift(data);
        self.digest.update(data);
        self.bytes += data.len() as u64;
        self.omitted += omitted as u64;
        self.has_new_omissions |= omitted > 0;
        text
    }

    /// Returns a summary with the byte count and the hash, if data has been omitted and a summary is due at
    /// `time`.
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
