//! Saying why, where hyper cannot parse a request and would answer with nothing.

use crate::refusal::{Reason, Refusal};

/// Returns the refusal for an HTTP/2 request that h2 has reset. h2 does not report which problem it found.
pub(super) fn malformed_http2() -> Refusal {
    Refusal::new(
        Reason::BadRequest,
        "the request is malformed, or its URL is over 64 KiB; a raw \", < or > in a query must be percent-encoded",
    )
}

/// Encodes a refusal as a complete HTTP/1 response that closes the connection.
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
