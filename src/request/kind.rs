//! Classifying requests by the connection and the timeout that they need.
//!
//! A header can change the kind, so the kind must not affect authorization or auditing.

use http::{Version, header, request::Parts};

use super::{headers::list_items, info::RequestInfo};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// A request that the apiserver answers within its own timeout.
    Plain,
    Watch,
    Log,
    /// A request to a pod, a service, a node or the profiler, which may take any amount of time.
    Proxied,
    /// An upgraded connection: exec, attach, cp, port-forward, or a watch over WebSocket.
    Tunnel,
}

impl RequestKind {
    pub fn of(head: &Parts, info: &RequestInfo) -> Self {
        if asks_for_upgrade(head) {
            Self::Tunnel
        } else if !info.is_long_running() {
            Self::Plain
        } else if info.verb == "watch" {
            Self::Watch
        } else if info.object().is_some_and(|object| object.subresource == "log") {
            Self::Log
        } else {
            Self::Proxied
        }
    }

    pub fn is_stream(self) -> bool {
        self != Self::Plain
    }

    /// Returns whether the request occupies a seat under API Priority and Fairness, which exempts
    /// long-running requests. A watch occupies a seat until its initial objects are written.
    pub fn takes_a_seat(self) -> bool {
        matches!(self, Self::Plain | Self::Watch)
    }

    /// Returns the kind's label in the metrics. A plain request counts as an open stream only if its response
    /// is large or has an unknown length.
    pub fn label(self) -> &'static str {
        match self {
            Self::Plain => "reply",
            Self::Watch => "watch",
            Self::Log => "log",
            Self::Proxied => "proxied",
            Self::Tunnel => "tunnel",
        }
    }
}

/// Returns whether the request asks to switch protocols. An upgrade to h2c is ignored, because later requests
/// on that connection would reach a server without being checked.
fn asks_for_upgrade(head: &Parts) -> bool {
    head.version == Version::HTTP_11
        && head.headers.contains_key(header::UPGRADE)
        && list_items(&head.headers, header::CONNECTION).any(|option| option.eq_ignore_ascii_case(b"upgrade"))
        && !list_items(&head.headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case(b"h2c"))
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn an_upgrade_needs_both_headers_and_is_never_to_h2c() {
        for (connection, upgrade, kind) in [
            ("keep-alive, Upgrade", "SPDY/3.1", RequestKind::Tunnel),
            ("close", "websocket", RequestKind::Plain),
            ("upgrade", "h2c", RequestKind::Plain),
        ] {
            let mut head = http::Request::new(()).into_parts().0;
            head.headers = crate::util::testing::headers(&[("connection", connection), ("upgrade", upgrade)]);
            assert_eq!(RequestKind::of(&head, &RequestInfo::of(&head.method, &head.uri)), kind);
        }
    }
}
