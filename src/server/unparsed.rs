//! Saying why, where hyper cannot parse a request and would answer with nothing.

use crate::refusal::{Reason, Refusal};

const ESCAPE: &str = "a raw \", < or > in a query must be percent-encoded";

/// Why a request over HTTP/2 was reset. h2 does not say which it was.
pub(super) fn malformed_http2() -> Refusal {
    Refusal::new(Reason::BadRequest, format!("the request is malformed, or its URL is over 64 KiB; {ESCAPE}"))
}

/// What to send in place of `written`, if that is hyper's own empty answer to a request over HTTP/1.
pub(super) fn explained_http1(written: &[u8]) -> Option<Vec<u8>> {
    const LONGEST: usize = 160;
    let rest = written.strip_prefix(b"HTTP/1.1 4").filter(|_| written.len() <= LONGEST)?;
    let (status, headers) = str::from_utf8(rest).ok()?.strip_suffix("\r\n\r\n")?.split_once("\r\n")?;
    // Every answer of the apiserver's, and of ours, has other headers too.
    let is_bare =
        |line: &str| matches!(line, "connection: close" | "content-length: 0") || line.starts_with("date: ");
    if !headers.split("\r\n").all(is_bare) {
        return None;
    }
    let refusal = match status.get(..2)? {
        "00" => Refusal::new(Reason::BadRequest, format!("the request is not well-formed HTTP; {ESCAPE}")),
        "14" => Refusal::new(Reason::UrlTooLong, "the URL is over 64 KiB"),
        "31" => Refusal::new(
            Reason::HeadersTooLarge,
            "the headers are too many, or far over limits.maxHeaderBytes",
        ),
        _ => return None,
    };
    Some(closing_http1(&refusal))
}

/// A whole HTTP/1 response, after which the connection closes.
pub(super) fn closing_http1(refusal: &Refusal) -> Vec<u8> {
    let (head, body) = refusal.to_response().into_parts();
    let mut response = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
    for (name, value) in &head.headers {
        response.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    response.extend(format!("content-length: {}\r\nconnection: close\r\n\r\n", body.len()).bytes());
    response.extend(body);
    response
}
