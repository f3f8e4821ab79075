//! Converting a session's channels to the lines of an asciicast 2 file.

use std::{io::Write, time::Duration};

use memchr::memchr3_iter;
use serde_json::{Value, json};

use super::binary_filter::Track;
use crate::{
    dataplane::remote_command::{Channel, Piece, Sizes, outcome},
    resources::sessions::Session,
};

/// The terminal size that applies until the first resize.
const FIRST_SIZE: (u16, u16) = (80, 24);
const ESCAPE_BLOCK_BYTES: usize = 1 << 10;
const MAX_STATUS_BYTES: usize = 16 << 10;

/// Returns the first line of the file.
pub(super) fn header(file_name: &str, session: &Session, command: &[String], has_tty: bool) -> Value {
    let Session { kind, namespace, pod, .. } = session;
    let mut header = json!({
        "version": 2, "width": FIRST_SIZE.0, "height": FIRST_SIZE.1, "timestamp": session.started_at.as_second(),
        "title": format!("{kind} {namespace}/{pod} by {}", session.who()),
        "ace-proxy": session,
    });
    header["ace-proxy"]["recording"] = file_name.into();
    header["ace-proxy"]["tty"] = has_tty.into();
    if !command.is_empty() {
        header["command"] = command.join(" ").into();
        header["ace-proxy"]["command"] = json!(command);
    }
    header
}

/// The encoder of one session's events. Each method takes the time since the session started.
pub(super) struct Cast {
    /// The encoded lines that the writer has not taken yet.
    pub lines: Vec<u8>,
    keeps_input: bool,
    has_tty: bool,
    /// The state of stdin, stdout and stderr, in that order.
    tracks: [Track; 3],
    sizes: Sizes,
    status: Vec<u8>,
}

impl Cast {
    pub fn new(has_tty: bool, keeps_input: bool) -> Self {
        Self {
            lines: Vec::new(),
            keeps_input,
            has_tty,
            tracks: ["stdin", "stdout", "stderr"].map(Track::new),
            sizes: Sizes::default(),
            status: Vec::new(),
        }
    }

    pub fn push(&mut self, time: Duration, Piece { channel, data, ends_frame }: Piece) {
        match channel {
            Channel::Stdin if !self.keeps_input => {}
            Channel::Stdin | Channel::Stdout | Channel::Stderr => self.add_data(time, channel, data, false),
            Channel::Resize => {
                let (sizes, other) = self.sizes.feed(data);
                // A terminal in CI reports a size of zero, at which a player would show nothing.
                for size in sizes.iter().filter(|size| size.width > 0 && size.height > 0) {
                    self.event(time, "r", &format!("{}x{}", size.width, size.height));
                }
                if !other.is_empty() {
                    self.push(time, Piece { channel: Channel::Stdin, data: &other, ends_frame: true });
                }
            }
            Channel::Status => {
                self.status.extend_from_slice(data);
                if ends_frame || self.status.len() > MAX_STATUS_BYTES {
                    self.read_status(time, false);
                }
            }
        }
    }

    pub fn mark(&mut self, time: Duration, label: &str) {
        self.event(time, "m", label);
    }

    /// Encodes all data that was waiting for more input.
    pub fn finish(&mut self, time: Duration) {
        self.read_status(time, true);
        for channel in [Channel::Stdin, Channel::Stdout, Channel::Stderr] {
            self.add_data(time, channel, &[], true);
        }
    }

    fn track(&mut self, channel: Channel) -> &mut Track {
        match channel {
            Channel::Stdin | Channel::Resize => &mut self.tracks[0],
            Channel::Stdout => &mut self.tracks[1],
            Channel::Stderr | Channel::Status => &mut self.tracks[2],
        }
    }

    /// Adds a marker with the command's outcome. Data that is not a `Status`, such as an older protocol's
    /// error, is recorded as output.
    fn read_status(&mut self, time: Duration, is_last: bool) {
        let may_go_on = !is_last && self.status.starts_with(b"{") && self.status.len() <= MAX_STATUS_BYTES;
        match outcome(&self.status) {
            Some(outcome) => self.mark(time, &outcome),
            None if may_go_on || self.status.is_empty() => return,
            None => {
                let data = std::mem::take(&mut self.status);
                self.push(time, Piece { channel: Channel::Stderr, data: &data, ends_frame: true });
            }
        }
        self.status.clear();
    }

    fn add_data(&mut self, time: Duration, channel: Channel, data: &[u8], is_last: bool) {
        let text = self.track(channel).read(data, is_last);
        match channel {
            _ if text.is_empty() => {}
            Channel::Stdin => self.event(time, "i", &text),
            _ if self.has_tty => self.event(time, "o", &text),
            // The caller's terminal added the carriage returns. A player's terminal is in raw mode and does
            // not.
            _ => self.event_with_newline(time, "o", &text, br"\r\n"),
        }
        if let Some(summary) = self.track(channel).summary(time, is_last) {
            self.mark(time, &summary);
        }
    }

    fn event(&mut self, time: Duration, code: &str, text: &str) {
        self.event_with_newline(time, code, text, br"\n");
    }

    /// Encodes an event, and writes each line feed of `text` as the JSON escapes in `newline`.
    fn event_with_newline(&mut self, time: Duration, code: &str, text: &str, newline: &[u8]) {
        let lines = &mut self.lines;
        lines.reserve(text.len() + text.len() / 8);
        write!(lines, "[{}.{:06},\"{code}\",\"", time.as_secs(), time.subsec_micros())
            .expect("a Vec takes any write");
        escape(text.as_bytes(), newline, lines);
        lines.extend_from_slice(b"\"]\n");
    }
}

/// Appends `text` as the content of a JSON string. serde_json examines one byte at a time, which would halve the
/// speed of a recorded `kubectl cp`.
fn escape(text: &[u8], newline: &[u8], json: &mut Vec<u8>) {
    let push_escaped = |byte: u8, json: &mut Vec<u8>| match byte {
        b'\n' => json.extend_from_slice(newline),
        b'\r' => json.extend_from_slice(br"\r"),
        b'\t' => json.extend_from_slice(br"\t"),
        b'"' | b'\\' => json.extend_from_slice(&[b'\\', byte]),
        ..b' ' => write!(json, "\\u{byte:04x}").expect("a Vec takes any write"),
        _ => json.push(byte),
    };
    for block in text.chunks(ESCAPE_BLOCK_BYTES) {
        // The fold has no branches, so that it is vectorized.
        if block.iter().fold(false, |found, &byte| found | ((byte < b' ') & (byte != b'\n'))) {
            block.iter().for_each(|&byte| push_escaped(byte, json));
            continue;
        }
        let mut copied = 0;
        for position in memchr3_iter(b'\n', b'"', b'\\', block) {
            json.extend_from_slice(&block[copied..position]);
            push_escaped(block[position], json);
            copied = position + 1;
        }
        json.extend_from_slice(&block[copied..]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn an_event_is_json_that_holds_its_text(text in "([ -~\n]{0,700}[\\x00-\\x1fé研]?){0,4}") {
            let mut cast = Cast::new(false, false);
            cast.event_with_newline(Duration::from_micros(1_000_020), "o", &text, br"\r\n");
            let event: (f64, String, String) = serde_json::from_slice(&cast.lines).unwrap();
            prop_assert_eq!(event, (1.00002, "o".into(), text.replace('\n', "\r\n")));
        }
    }
}
