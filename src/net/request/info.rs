//! Parsing a request's verb and resource as the apiserver's `RequestInfoFactory` does.
//!
//! A header can change the kind, so the kind must not affect authorization or auditing.

use std::{borrow::Cow, ops::Range};

use http::{Method, Uri, Version, header, request::Parts};
use percent_encoding::percent_decode_str;
use serde::Serialize;

use super::headers::list_items;

/// The subresources to which the apiserver applies no timeout.
const LONG_RUNNING: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];
const PROFILER: &str = "/debug/pprof/";

/// The verb and resource of a request. They depend only on the method and the URL, and never on a header.
pub struct RequestInfo {
    /// The verb, as RBAC and the apiserver's audit log name it.
    pub verb: Cow<'static, str>,
    /// The percent-decoded path.
    pub path: Box<str>,
    /// The positions of the resource's parts in `path`, or `None` for a non-resource path such as `/version`.
    spans: Option<Spans>,
}

#[derive(Default)]
struct Spans {
    group: Range<usize>,
    version: Range<usize>,
    namespace: Range<usize>,
    resource: Range<usize>,
    name: Range<usize>,
    subresource: Range<usize>,
}

/// The object that a path refers to. A part that the path lacks is empty.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub api_group: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub api_version: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub resource: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub subresource: &'a str,
}

impl RequestInfo {
    pub fn of(method: &Method, uri: &Uri) -> Self {
        let path: Box<str> = percent_decode_str(uri.path()).decode_utf8_lossy().into();
        let Some((spans, verb_in_path)) = split(&path) else {
            let verb = if method == Method::GET {
                "get".into()
            } else {
                method.as_str().to_ascii_lowercase().into()
            };
            return Self { verb, path, spans: None };
        };
        let is_named = !spans.name.is_empty();
        let verb = verb_in_path.unwrap_or_else(|| match *method {
            Method::GET | Method::HEAD if is_named => "get",
            Method::GET | Method::HEAD if query_flag(uri.query().unwrap_or_default(), "watch") => "watch",
            Method::GET | Method::HEAD => "list",
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE if is_named => "delete",
            Method::DELETE => "deletecollection",
            _ => "",
        });
        Self { verb: verb.into(), path, spans: Some(spans) }
    }

    pub fn object(&self) -> Option<ObjectRef<'_>> {
        let spans = self.spans.as_ref()?;
        let text = |span: &Range<usize>| &self.path[span.clone()];
        Some(ObjectRef {
            api_group: text(&spans.group),
            api_version: text(&spans.version),
            namespace: text(&spans.namespace),
            resource: text(&spans.resource),
            name: text(&spans.name),
            subresource: text(&spans.subresource),
        })
    }

    /// Returns whether the request is an exec, attach, port-forward or log. A client cannot resume those with
    /// a new credential.
    pub fn is_for_a_container(&self) -> bool {
        let is_stream = |subresource| matches!(subresource, "attach" | "exec" | "log" | "portforward");
        self.verb != "watch"
            && self.object().is_some_and(|object| {
                object.api_group.is_empty() && object.resource == "pods" && is_stream(object.subresource)
            })
    }

    /// Returns whether the apiserver proxies the request to a pod, a service or a node.
    pub fn is_proxied(&self) -> bool {
        self.verb == "proxy" || self.object().is_some_and(|object| object.subresource == "proxy")
    }

    /// Returns whether the request is exempt from the apiserver's timeout.
    pub fn is_long_running(&self) -> bool {
        matches!(&*self.verb, "watch" | "proxy")
            || match self.object() {
                Some(object) => LONG_RUNNING.contains(&object.subresource),
                None => self.path.starts_with(PROFILER),
            }
    }
}

/// Splits `/api/VERSION` or `/apis/GROUP/VERSION`, followed by
/// `[/watch|/proxy][/namespaces/NS]/RESOURCE[/NAME[/SUB]]`. Also returns the verb, if the path contains one.
fn split(path: &str) -> Option<(Spans, Option<&'static str>)> {
    let mut offset = path.len() - path.trim_start_matches('/').len();
    // An empty segment in the middle of the path counts as a segment.
    let mut segments = path.trim_matches('/').split('/').map(|segment| {
        let span = offset..offset + segment.len();
        offset = span.end + 1;
        span
    });
    let text = |span: &Range<usize>| &path[span.clone()];
    let mut spans = Spans::default();
    match text(&segments.next()?) {
        "api" => {}
        "apis" => spans.group = segments.next()?,
        _ => return None,
    }
    spans.version = segments.next()?;
    spans.resource = segments.next()?;
    let verb = ["watch", "proxy"].into_iter().find(|verb| *verb == text(&spans.resource));
    if verb.is_some() {
        spans.resource = segments.next()?;
    }
    spans.name = segments.next().unwrap_or_default();
    let mut third = segments.next();
    if text(&spans.resource) == "namespaces" {
        spans.namespace = spans.name.clone();
        if let Some(resource) = third.take_if(|third| !matches!(text(third), "status" | "finalize")) {
            spans.resource = resource;
            spans.name = segments.next().unwrap_or_default();
            third = segments.next();
        }
    }
    if verb != Some("proxy") {
        spans.subresource = third.unwrap_or_default();
    }
    Some((spans, verb))
}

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

/// Returns the values of the parameter `name`, skipping the pairs that Go cannot parse.
pub fn query_values(query: &str, name: &str) -> impl Iterator<Item = String> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let readable = query.split('&').filter(|pair| !pair.contains(';') && has_whole_escapes(pair));
    let pairs = readable.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let is_named = move |key: &str| percent_decode_str(key).eq(name.bytes());
    pairs.filter(move |(key, _)| is_named(key)).map(move |(_, value)| decode(value))
}

/// Returns whether the first value of `name` is true. Every value except `0` and `false` is true, even an
/// empty one.
pub fn query_flag(query: &str, name: &str) -> bool {
    query_values(query, name).next().is_some_and(|value| value != "0" && value.to_uppercase() != "FALSE")
}

/// Returns whether two hexadecimal digits follow every `%`.
pub fn has_whole_escapes(text: &str) -> bool {
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    text.as_bytes().split(|&byte| byte == b'%').skip(1).all(is_escape)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn info(method: &str, uri: &str) -> RequestInfo {
        RequestInfo::of(&method.parse().unwrap(), &uri.parse().unwrap())
    }

    #[test]
    fn only_what_the_apiserver_gives_no_deadline_is_long_running() {
        for (uri, is_long_running) in [
            ("/debug/pprof/profile?seconds=90", true),
            ("/debug/flags/v", false),
            ("/version?watch=1", false),
            ("/api/v1/pods?a=b&watch", true),
            ("/api/v1/proxy/nodes/a", true),
            ("/api/v1/namespaces/a/pods/b/%6cog", true),
            ("/api/v1/namespaces/watch/pods/log", false),
        ] {
            assert_eq!(info("GET", uri).is_long_running(), is_long_running, "{uri}");
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_path_gives_back_its_parts_whatever_they_are_called(
            [namespace, name] in [0, 0].map(|_| "watch|proxy|namespaces|status|log|%C3%A9|[a-z]{1,3}"),
        ) {
            let info = info("PUT", &format!("/apis/g/v/namespaces/{namespace}/things/{name}/scale/"));
            let object = info.object().unwrap();
            let expected = [namespace, "things".into(), name, "scale".into()].map(|part| part.replace("%C3%A9", "é"));
            prop_assert_eq!([object.namespace, object.resource, object.name, object.subresource], expected);
            prop_assert_eq!(&info.verb, "update");
        }
    }

    #[test]
    fn an_upgrade_needs_both_headers_and_is_never_to_h2c() {
        for (connection, upgrade, kind) in [
            ("keep-alive, Upgrade", "SPDY/3.1", RequestKind::Tunnel),
            ("close", "websocket", RequestKind::Plain),
            ("upgrade", "h2c", RequestKind::Plain),
        ] {
            let mut head = http::Request::new(()).into_parts().0;
            head.headers =
                crate::common::util::testing::headers(&[("connection", connection), ("upgrade", upgrade)]);
            assert_eq!(RequestKind::of(&head, &RequestInfo::of(&head.method, &head.uri)), kind);
        }
    }
}
