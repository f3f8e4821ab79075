//! The headers that an apiserver trusts from a front proxy, and that a caller therefore must not send.
//!
//! These are nearly always `X-Remote-*`, which the proxy always removes. The apiserver's `--requestheader-*`
//! flags can name other headers too.

use http::HeaderName;
use serde_json::Value;

/// The namespace and name of the ConfigMap in which the apiservers publish those flags.
pub const REQUEST_HEADER_SETTINGS: (&str, &str) = ("kube-system", "extension-apiserver-authentication");

/// The proxy's knowledge of which headers the apiserver trusts.
#[derive(Debug, Default, PartialEq)]
pub enum TrustedHeaders {
    /// The flags are unknown, so any header may be trusted except those that Kubernetes clients normally
    /// send.
    #[default]
    Unknown,
    Published {
        names: Vec<String>,
        prefixes: Vec<String>,
    },
}

impl TrustedHeaders {
    /// Parses the `data` of [`REQUEST_HEADER_SETTINGS`], in which each value is a JSON list.
    pub fn decode(data: &Value) -> Self {
        let list = |key: &str| match data[format!("requestheader-{key}")].as_str() {
            Some(json) => serde_json::from_str::<Option<Vec<String>>>(&json.to_ascii_lowercase())
                .ok()
                .map(Option::unwrap_or_default),
            None => Some(Vec::new()),
        };
        let lists = ["username-headers", "group-headers", "uid-headers", "extra-headers-prefix"].map(list);
        match lists {
            [Some(users), Some(groups), Some(uids), Some(prefixes)] if !users.is_empty() => {
                Self::Published { names: [users, groups, uids].concat(), prefixes }
            }
            _ => Self::Unknown,
        }
    }

    pub fn may_include(&self, header: &HeaderName) -> bool {
        let header = header.as_str();
        match self {
            _ if is_ordinary(header) => false,
            Self::Unknown => true,
            Self::Published { names, prefixes } => {
                names.iter().any(|name| name == header)
                    || prefixes.iter().any(|prefix| header.starts_with(prefix))
            }
        }
    }
}

/// Returns whether kubectl, a client library, a browser or the proxy itself normally sends the header.
fn is_ordinary(header: &str) -> bool {
    matches!(
        header,
        "accept"
            | "accept-encoding"
            | "accept-language"
            | "audit-id"
            | "cache-control"
            | "connection"
            | "content-encoding"
            | "content-length"
            | "content-type"
            | "if-modified-since"
            | "if-none-match"
            | "kubectl-command"
            | "kubectl-session"
            | "origin"
            | "range"
            | "sec-websocket-extensions"
            | "sec-websocket-key"
            | "sec-websocket-protocol"
            | "sec-websocket-version"
            | "traceparent"
            | "tracestate"
            | "upgrade"
            | "user-agent"
            | "x-forwarded-for"
            | "x-stream-protocol-version"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_cannot_be_read_lets_only_ordinary_headers_pass() {
        let passing = |data: Value| {
            let trusted = TrustedHeaders::decode(&data);
            ["accept", "x-own", "x-login", "x-about-me"]
                .map(|name| !trusted.may_include(&HeaderName::from_static(name)))
        };
        let users = r#"["X-Remote-User","X-Login"]"#;
        let whole = json!({"requestheader-username-headers": users, "requestheader-extra-headers-prefix": r#"["X-About-"]"#});
        assert_eq!(passing(whole), [true, true, false, false]);
        for unknown in
            [json!({}), json!({"requestheader-username-headers": users, "requestheader-group-headers": "["})]
        {
            assert_eq!(passing(unknown), [true, false, false, false]);
        }
    }
}
