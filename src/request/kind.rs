//! What sort of request this is, read as the apiserver reads it.
//!
//! Nothing here decides who may do what. A wrong guess costs only a less fitting connection.

use std::borrow::Cow;

use http::{Method, Uri, Version, header, request::Parts};
use percent_encoding::percent_decode_str;

use super::headers::list_items;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    /// One that the apiserver answers within its own timeout.
    Plain,
    Watch,
    Log,
    /// To a pod, a service or a node, which may take any time over it.
    Proxied,
    /// exec, attach, cp, port-forward, or a watch over WebSocket.
    Tunnel,
}

impl RequestKind {
    pub fn of(head: &Parts) -> Self {
        if asks_for_upgrade(head) {
            return Self::Tunnel;
        }
        let path = decoded_path(&head.uri);
        let Some(target) = ResourcePath::parse(&path) else { return Self::Plain };
        match target.subresource {
            Some(b"log") => Self::Log,
            Some(b"proxy" | b"exec" | b"attach" | b"portforward") => Self::Proxied,
            _ if head.method == Method::GET && target.is_watch(&head.uri) => Self::Watch,
            _ => Self::Plain,
        }
    }

    pub fn is_stream(self) -> bool {
        self != Self::Plain
    }

    /// A plain request counts among the open streams only for a reply that is large or of unknown length.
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

/// Whether the request asks to switch protocols. That never holds for h2c, through which later requests would
/// reach a server with nobody checking them.
fn asks_for_upgrade(head: &Parts) -> bool {
    head.version == Version::HTTP_11
        && head.headers.contains_key(header::UPGRADE)
        && list_items(&head.headers, header::CONNECTION).any(|option| option.eq_ignore_ascii_case(b"upgrade"))
        && !list_items(&head.headers, header::UPGRADE).any(|protocol| protocol.eq_ignore_ascii_case(b"h2c"))
}

pub fn decoded_path(uri: &Uri) -> Cow<'_, str> {
    match uri.path() {
        path if path.contains('%') => percent_decode_str(path).decode_utf8_lossy(),
        path => path.into(),
    }
}

/// The verb as RBAC and the apiserver's audit log name it.
pub fn verb(head: &Parts) -> String {
    let path = decoded_path(&head.uri);
    let Some(target) = ResourcePath::parse(&path) else { return head.method.as_str().to_ascii_lowercase() };
    let verb = match (&head.method, target.is_named) {
        (&Method::GET | &Method::HEAD, _) if target.is_watch(&head.uri) => "watch",
        (&Method::GET | &Method::HEAD, true) => "get",
        (&Method::GET | &Method::HEAD, false) => "list",
        (&Method::POST, _) => "create",
        (&Method::PUT, _) => "update",
        (&Method::DELETE, false) => "deletecollection",
        (other, _) => other.as_str(),
    };
    verb.to_ascii_lowercase()
}

/// A path of the form `/api/v1` or `/apis/GROUP/VERSION`, then `[/watch][/namespaces/NS]/RESOURCE[/NAME[/SUB]]`.
struct ResourcePath<'a> {
    under_watch: bool,
    is_named: bool,
    subresource: Option<&'a [u8]>,
}

impl<'a> ResourcePath<'a> {
    fn parse(path: &'a str) -> Option<Self> {
        let mut segments = path.as_bytes().split(|&byte| byte == b'/').filter(|segment| !segment.is_empty());
        let mut resource = match segments.next()? {
            b"api" => segments.nth(1)?,
            b"apis" => segments.nth(2)?,
            _ => return None,
        };
        let under_watch = resource == b"watch";
        if under_watch {
            resource = segments.next()?;
        }
        let mut name = segments.next();
        let mut subresource = segments.next();
        if resource == b"namespaces" && !matches!(subresource, None | Some(b"status" | b"finalize")) {
            name = segments.next();
            subresource = segments.next();
        }
        Some(Self { under_watch, is_named: name.is_some(), subresource })
    }

    /// Whether the path or the `watch` parameter asks for a watch. Any value but `0` and `false` means yes,
    /// even none.
    fn is_watch(&self, uri: &Uri) -> bool {
        if self.under_watch || self.is_named {
            return self.under_watch;
        }
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let pairs = uri.query().unwrap_or_default().split('&');
        let mut pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let value = pairs.find(|(name, _)| decode(name) == "watch").map(|(_, value)| decode(value));
        value.is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn head(method: &str, uri: &str) -> Parts {
        http::Request::builder().method(method).uri(uri).body(()).unwrap().into_parts().0
    }

    #[test]
    fn requests_are_read_as_the_apiserver_reads_them() {
        for (method, uri, kind, expected_verb) in [
            ("GET", "/version?watch=1", RequestKind::Plain, "get"),
            ("GET", "/api/v1/pods", RequestKind::Plain, "list"),
            ("GET", "/api/v1/pods?watch=false", RequestKind::Plain, "list"),
            ("GET", "/api/v1/pods?a=b&watch", RequestKind::Watch, "watch"),
            ("GET", "/api/v1/namespaces?%77atch=True", RequestKind::Watch, "watch"),
            ("GET", "/apis/apps/v1/watch/namespaces/a/deployments/b", RequestKind::Watch, "watch"),
            ("GET", "/api/v1/namespaces/watch/pods/log", RequestKind::Plain, "get"),
            ("GET", "/api/v1/namespaces/a/pods/b/%6cog?follow=true", RequestKind::Log, "get"),
            ("POST", "/api/v1/namespaces/a/services/https:b:443/proxy/x", RequestKind::Proxied, "create"),
            ("PUT", "/api/v1/namespaces/a/finalize", RequestKind::Plain, "update"),
            ("DELETE", "/api/v1/namespaces/a/pods", RequestKind::Plain, "deletecollection"),
            ("PATCH", "/api/v1/nodes/a", RequestKind::Plain, "patch"),
        ] {
            let head = head(method, uri);
            assert_eq!((RequestKind::of(&head), verb(&head).as_str()), (kind, expected_verb), "{uri}");
        }
    }

    #[test]
    fn an_upgrade_needs_both_headers_and_is_never_to_h2c() {
        for (connection, upgrade, kind) in [
            ("keep-alive, Upgrade", "SPDY/3.1", RequestKind::Tunnel),
            ("close", "websocket", RequestKind::Plain),
            ("upgrade", "h2c", RequestKind::Plain),
        ] {
            let mut head = head("GET", "/");
            head.headers = crate::util::testing::headers(&[("connection", connection), ("upgrade", upgrade)]);
            assert_eq!(RequestKind::of(&head), kind);
        }
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn the_kind_and_the_verb_agree_on_watches(uri in "(/(api|apis|v1|watch|namespaces|%2F|%ff|)){1,8}(\\?watch=[01]?)?") {
            let head = head("GET", &uri);
            prop_assert_eq!(RequestKind::of(&head) == RequestKind::Watch, verb(&head) == "watch");
        }
    }
}
