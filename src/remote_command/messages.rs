//! Parsing the messages on the status and resize channels.

use serde::Deserialize;
use serde_json::Value;

/// The size limit of a resize message, which normally has about 30 bytes.
const MAX_SIZE_BYTES: usize = 256;

/// Describes how the command ended. Returns `None` if `status` is not a `Status`.
pub fn outcome(status: &[u8]) -> Option<String> {
    let status: Value = serde_json::from_slice(status).ok()?;
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let code = causes.find(|cause| cause["reason"] == "ExitCode").and_then(|cause| cause["message"].as_str());
    match (status["status"].as_str()?, code) {
        ("Success", _) => Some("exit code 0".into()),
        (_, Some(code)) => Some(format!("exit code {code}")),
        (_, None) => Some(format!("failed: {}", status["message"].as_str()?)),
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "PascalCase")]
pub struct Size {
    #[serde(alias = "width")]
    pub width: u16,
    #[serde(alias = "height")]
    pub height: u16,
}

/// The parser of the resize channel, which carries a stream of JSON objects.
#[derive(Default)]
pub struct Sizes {
    unread: Vec<u8>,
}

impl Sizes {
    /// Parses more data. Returns the complete sizes, and any bytes that turned out not to be a size.
    pub fn feed(&mut self, data: &[u8]) -> (Vec<Size>, Vec<u8>) {
        self.unread.extend_from_slice(data);
        let mut sizes = Vec::new();
        let mut objects = serde_json::Deserializer::from_slice(&self.unread).into_iter();
        let may_go_on = loop {
            match objects.next() {
                Some(Ok(size)) => sizes.push(size),
                Some(Err(error)) => break error.is_eof(),
                None => break true,
            }
        };
        let read = objects.byte_offset();
        self.unread.drain(..read);
        let is_waiting = may_go_on && self.unread.len() <= MAX_SIZE_BYTES;
        (sizes, if is_waiting { Vec::new() } else { std::mem::take(&mut self.unread) })
    }
}
