//! Converting one channel's bytes to text, and summarizing the binary data that is omitted.
//!
//! Text is UTF-8 without NUL. In a frame that is not entirely text, the filter keeps the text at either end,
//! any run of 16 bytes, any line of 8 bytes, and any stretch that is at least half ASCII. Random data
//! produces about one such match in 100 kB.

use std::{borrow::Cow, char::REPLACEMENT_CHARACTER, ops::Range, time::Duration};

use aws_lc_rs::digest::{Context, SHA256};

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
        let FilteredFrame { text, omitted } = filter_binary(data);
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

const SHORTEST_RUN: usize = 16;
const SHORTEST_LINE: usize = 8;
/// The size of the words that are scanned. Every run of 16 bytes contains a whole aligned word, so other
/// positions can be skipped.
const WORD_BYTES: usize = 8;

/// A frame's text, in which each stretch of binary data is replaced by U+FFFD.
#[derive(Debug, Default, PartialEq)]
pub(super) struct FilteredFrame<'a> {
    pub text: Cow<'a, str>,
    pub omitted: usize,
}

pub(super) fn filter_binary(data: &[u8]) -> FilteredFrame<'_> {
    if let Ok(text) = str::from_utf8(data)
        && memchr::memchr(0, data).is_none()
    {
        return FilteredFrame { text: text.into(), omitted: 0 };
    }
    let mut filtered = FilteredFrame::default();
    let mut done = run_end(data, 0);
    filtered.keep(&data[..done]);
    let mut next = done;
    while let Some(hint) = find_hint(data, next) {
        let run = run_start(data, done, hint)..run_end(data, hint);
        next = run.end.max(hint + 1);
        if is_worth_keeping(&data[run.clone()]) {
            done = filtered.advance(data, done, run);
        }
    }
    filtered.advance(data, done, run_start(data, done, data.len())..data.len());
    filtered
}

/// Returns how many bytes at the end of `data` start a character that the next frame may complete.
fn unfinished_character(data: &[u8]) -> usize {
    let is_unfinished = |count: &usize| {
        let error = str::from_utf8(&data[data.len() - count..]).err();
        error.is_some_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=data.len().min(3)).find(is_unfinished).unwrap_or(0)
}

impl FilteredFrame<'_> {
    /// Filters the bytes between `done` and `run`, keeps the run, and returns the run's end.
    fn advance(&mut self, data: &[u8], done: usize, run: Range<usize>) -> usize {
        let mut stretch = &data[done..run.start];
        if ascii_count(stretch) * 2 + 1 < stretch.len() {
            self.omit(stretch.len());
            stretch = &[];
        }
        while !stretch.is_empty() {
            let (text, rest) = stretch.split_at(run_end(stretch, 0));
            self.keep(text);
            self.omit(rest.len().min(1));
            stretch = rest.get(1..).unwrap_or_default();
        }
        self.keep(&data[run.clone()]);
        run.end
    }

    fn keep(&mut self, text: &[u8]) {
        self.text.to_mut().push_str(&String::from_utf8_lossy(text));
    }

    fn omit(&mut self, count: usize) {
        self.omitted += count;
        if count > 0 && !self.text.ends_with(REPLACEMENT_CHARACTER) {
            self.text.to_mut().push(REPLACEMENT_CHARACTER);
        }
    }
}

/// Returns whether `byte` is printable ASCII, BEL to CR, or ESC. The function has no branches, so that loops
/// over it are vectorized.
fn is_ascii_text(byte: u8) -> bool {
    (byte.wrapping_sub(b' ') < 0x5f) | (byte.wrapping_sub(0x07) < 7) | (byte == 0x1b)
}

fn ascii_count(bytes: &[u8]) -> usize {
    let count =
        |block: &[u8]| block.iter().map(|&byte| u8::from(is_ascii_text(byte))).fold(0, u8::wrapping_add);
    bytes.chunks(128).map(|block| usize::from(count(block))).sum()
}

/// Returns the next position from `start` that may be inside a run worth keeping: a newline, or a word of
/// ASCII.
fn find_hint(data: &[u8], start: usize) -> Option<usize> {
    let (words, rest) = data.get(start..)?.as_chunks::<WORD_BYTES>();
    let is_promising = |word: &[u8; WORD_BYTES]| {
        const LOW_BITS: u64 = u64::from_ne_bytes([0x01; WORD_BYTES]);
        const HIGH_BITS: u64 = LOW_BITS << 7;
        // All bytes of a word are tested at once. A newline becomes zero, and only a zero borrows from its high bit.
        let bits = u64::from_ne_bytes(*word);
        let without_newlines = bits ^ (LOW_BITS * u64::from(b'\n'));
        let has_newline = without_newlines.wrapping_sub(LOW_BITS) & !without_newlines & HIGH_BITS != 0;
        has_newline || bits & HIGH_BITS == 0 && word.iter().all(|&byte| is_ascii_text(byte))
    };
    let newline_in = |bytes: &[u8]| bytes.iter().position(|&byte| byte == b'\n');
    match words.iter().position(is_promising) {
        Some(index) => Some(start + index * WORD_BYTES + newline_in(&words[index]).unwrap_or(0)),
        None => Some(data.len() - rest.len() + newline_in(rest)?),
    }
}

fn is_worth_keeping(run: &[u8]) -> bool {
    run.len() >= SHORTEST_RUN || run.get(SHORTEST_LINE - 1..).is_some_and(|rest| rest.contains(&b'\n'))
}

/// Returns the length of the text character at the start of `data`, or `None` if there is none.
fn first_character(data: &[u8]) -> Option<usize> {
    let first = *data.first()?;
    if first.is_ascii() {
        return is_ascii_text(first).then_some(1);
    }
    let length = first.leading_ones() as usize;
    str::from_utf8(data.get(..length)?).ok().map(str::len)
}

/// Returns the end of the text that starts at `start`.
fn run_end(data: &[u8], mut start: usize) -> usize {
    while let Some(length) = first_character(&data[start..]) {
        start += length;
    }
    start
}

/// Returns the start of the text that ends at `end`, looking no further back than `floor`.
fn run_start(data: &[u8], floor: usize, mut end: usize) -> usize {
    let last_character = |end: usize| {
        let is_continuation = |byte: &u8| byte.leading_ones() == 1;
        let length = 1 + data[floor..end].iter().rev().take(4).position(|byte| !is_continuation(byte))?;
        first_character(&data[end - length..end]).filter(|&found| found == length)
    };
    while let Some(length) = last_character(end) {
        end -= length;
    }
    end
}
