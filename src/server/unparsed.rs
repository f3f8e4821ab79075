//! Saying why, where hyper cannot parse a request and would answer with nothing.

use crate::refusal::{Reason, Refusal};

/// Why a request over HTTP/2 was reset. h2 does not say which it was.
pub(super) fn malformed_http2() -> Refusal {
    Refusal::new(
        Reason::BadRequest,
        "the request is malformed, or its URL is over 64 KiB; a raw \", < or > in a query must be percent-encoded",
    )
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
