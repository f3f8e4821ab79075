//! Capturing a request's headers and bodies for the audit log, without their secrets.

use std::{collections::BTreeMap, io::Read};

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::read::MultiGzDecoder;
use http::HeaderMap;
use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::net::request::RequestInfo;

/// The words that mark a header as secret. A header whose name contains one is recorded without its value.
const SECRET_HEADER_WORDS: [&str; 9] =
    ["auth", "cookie", "credential", "key", "password", "secret", "session", "token", "websocket-protocol"];

/// Resources and subresources whose bodies hold secrets or hashes.
const SECRET_RESOURCES: [&str; 7] =
    ["secrets", "token", "tokens", "tokenreviews", "tokenrequests", "clusterauthtokens", "kubeconfigs"];

#[derive(Serialize)]
pub struct CapturedHeaders(BTreeMap<String, Vec<String>>);

impl CapturedHeaders {
    pub fn new(headers: &HeaderMap) -> Self {
        let mut recorded = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in headers {
            let is_secret = SECRET_HEADER_WORDS.iter().any(|word| name.as_str().contains(word));
            let value =
                if is_secret { "[redacted]".into() } else { String::from_utf8_lossy(value.as_bytes()) };
            recorded.entry(name.to_string()).or_default().push(value.into_owned());
        }
        Self(recorded)
    }
}

pub struct CapturedBody {
    omitted: Option<&'static str>,
    kept: Vec<u8>,
    limit: usize,
    /// The body's size on the wire.
    size: usize,
    is_truncated: bool,
}

impl CapturedBody {
    pub fn new(info: &RequestInfo, limit: usize) -> Self {
        let omitted = holds_secrets(info).then_some("secret").or(info.is_long_running().then_some("stream"));
        Self { omitted, ..Self::with_limit(if omitted.is_some() { 0 } else { limit }) }
    }

    pub fn with_limit(limit: usize) -> Self {
        Self { omitted: None, kept: Vec::new(), limit, size: 0, is_truncated: false }
    }

    pub fn kept(&self) -> &[u8] {
        &self.kept
    }

    /// Decompresses the captured part of a gzipped body, up to the same size limit.
    pub fn decompress(&mut self) {
        let mut content = Vec::new();
        let read = MultiGzDecoder::new(&self.kept[..]).take(self.limit as u64 + 1).read_to_end(&mut content);
        if !content.is_empty() {
            self.is_truncated = read.is_err() || content.len() > self.limit;
            content.truncate(self.limit);
            self.kept = content;
        }
    }

    pub fn is_absent(body: &Option<Self>) -> bool {
        body.as_ref().is_none_or(|body| body.size == 0)
    }

    pub fn is_omitted(&self) -> bool {
        self.omitted.is_some()
    }

    /// Returns the body as a JSON object, if it was captured completely and is JSON.
    pub fn to_object(&self) -> Option<serde_json::Value> {
        serde_json::from_slice(&self.kept)
            .ok()
            .filter(|value: &serde_json::Value| value.is_object() || value.is_array())
    }

    /// Adds a chunk, and returns by how many bytes the buffer has grown.
    pub fn push(&mut self, data: &[u8]) -> usize {
        let before = self.kept.capacity();
        self.size += data.len();
        self.kept.extend_from_slice(&data[..data.len().min(self.limit - self.kept.len())]);
        self.is_truncated = self.size > self.kept.len();
        self.kept.capacity() - before
    }
}

/// Returns whether the request's bodies must be omitted. A name or namespace that the caller chooses cannot
/// cause that.
fn holds_secrets(info: &RequestInfo) -> bool {
    let is_secret =
        |segment: &str| SECRET_RESOURCES.iter().any(|secret| segment.eq_ignore_ascii_case(secret));
    match info.object().filter(|object| !object.api_version.is_empty() && !object.resource.is_empty()) {
        Some(object) => is_secret(object.resource) || is_secret(object.subresource),
        // Such a path stores nothing, but a misconfigured client may still send a secret to it.
        None => info.path.split('/').any(is_secret),
    }
}

impl Serialize for CapturedBody {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("bytes", &self.size)?;
        if let Some(why) = self.omitted {
            map.serialize_entry("omitted", why)?;
            return map.end();
        }
        let is_truncated = self.is_truncated;
        match str::from_utf8(&self.kept) {
            Ok(text) => map.serialize_entry("text", text)?,
            // The size limit cut a character in half.
            Err(error) if is_truncated && error.error_len().is_none() => {
                map.serialize_entry("text", &String::from_utf8_lossy(&self.kept[..error.valid_up_to()]))?;
            }
            Err(_) => map.serialize_entry("base64", &STANDARD.encode(&self.kept))?,
        }
        if is_truncated {
            map.serialize_entry("truncated", &true)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn record(path: &str, data: &[u8]) -> Value {
        let mut body = CapturedBody::new(&RequestInfo::of(&http::Method::POST, &path.parse().unwrap()), 4);
        for chunk in data.chunks(3) {
            body.push(chunk);
        }
        json!(body)
    }

    #[test]
    fn bodies_are_capped_and_stay_readable() {
        assert_eq!(
            record("/api/v1/x", "abc研".as_bytes()),
            json!({"bytes": 6, "text": "abc", "truncated": true})
        );
        assert_eq!(record("/api/v1/x", b"\xff"), json!({"bytes": 1, "base64": "/w=="}));
    }

    #[test]
    fn no_choice_of_names_keeps_a_body_out() {
        for path in [
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/token",
            "/apis/rbac.authorization.k8s.io/v1/namespaces/secrets/rolebindings?watch=1",
            "/apis/example.com/v1/things/a/status/secrets",
            "/apis/example.com/v1/things/log//secrets",
        ] {
            assert_eq!(record(path, b"seen"), json!({"bytes": 4, "text": "seen"}), "{path}");
        }
    }

    #[test]
    fn no_spelling_of_a_secret_path_is_recorded() {
        for path in [
            "/api/v1/namespaces/a/%73ecrets",
            "/api/v1/namespaces/a%2Fsecrets/b",
            "/api/v1//secrets/",
            "/api/v1/namespaces/a/serviceaccounts/b/token",
            "/apis/authentication.k8s.io/v1/tokenreviews",
            "/apis/cluster.cattle.io/v3/clusterauthtokens",
        ] {
            assert_eq!(record(path, b"hush"), json!({"bytes": 4, "omitted": "secret"}), "{path}");
        }
    }
}
