//! Refusals, which are the error responses that the proxy itself sends.

use std::borrow::Cow;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};

use crate::common::util::text::{abridged, printable};

/// The prefix of every refusal's message.
pub const REFUSAL_PREFIX: &str = "ace-proxy: ";

/// The API group of ace-proxy's own resources, which also marks a `Status` as a refusal by the proxy.
pub const API_GROUP: &str = "ace-proxy.internal";

macro_rules! reasons {
    ($($variant:ident => $status:ident, $label:literal;)*) => {
        /// The reason why a request was refused. Status 401 is used only when the caller's own credential is
        /// bad.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason { $($variant),* }

        impl Reason {
            pub fn status(self) -> StatusCode {
                match self { $(Self::$variant => StatusCode::$status),* }
            }

            fn from_label(label: &str) -> Option<Self> {
                match label {
                    $($label => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Returns the reason's name in metrics, logs, audit records and the `Status`.
            pub fn label(self) -> &'static str {
                match self { $(Self::$variant => $label),* }
            }
        }
    };
}

reasons! {
    BadRequest => BAD_REQUEST, "bad_request";
    ProxyProtocol => BAD_REQUEST, "proxy_protocol";
    NoCredential => UNAUTHORIZED, "no_credential";
    ForeignToken => UNAUTHORIZED, "foreign_token";
    InvalidToken => UNAUTHORIZED, "invalid_token";
    InvalidJwt => UNAUTHORIZED, "invalid_jwt";
    InvalidCertificate => UNAUTHORIZED, "invalid_certificate";
    Expired => UNAUTHORIZED, "expired";
    TokenDisabled => UNAUTHORIZED, "token_disabled";
    UserDisabled => UNAUTHORIZED, "user_disabled";
    UserMissing => UNAUTHORIZED, "user_missing";
    MalformedRecord => UNAUTHORIZED, "malformed_record";
    BadIdentity => UNAUTHORIZED, "bad_identity";
    IdentityChanged => UNAUTHORIZED, "identity_changed";
    NoDirectory => UNAUTHORIZED, "no_directory";
    WrongAcr => UNAUTHORIZED, "wrong_acr";
    UnknownPrincipal => UNAUTHORIZED, "unknown_principal";
    AmbiguousPrincipal => UNAUTHORIZED, "ambiguous_principal";
    AccessMode => FORBIDDEN, "access_mode";
    NotMember => FORBIDDEN, "not_member";
    ImpersonationDenied => FORBIDDEN, "impersonation_denied";
    Forbidden => FORBIDDEN, "forbidden";
    Locked => FORBIDDEN, "locked";
    SessionEnded => FORBIDDEN, "session_ended";
    NotFound => NOT_FOUND, "not_found";
    MethodNotAllowed => METHOD_NOT_ALLOWED, "method_not_allowed";
    BodyTooLarge => PAYLOAD_TOO_LARGE, "body_too_large";
    SlowReply => REQUEST_TIMEOUT, "slow_reply";
    RateLimited => TOO_MANY_REQUESTS, "rate_limited";
    AuditBacklog => TOO_MANY_REQUESTS, "audit_backlog";
    HeadersTooLarge => REQUEST_HEADER_FIELDS_TOO_LARGE, "headers_too_large";
    UpstreamUnreachable => BAD_GATEWAY, "upstream_unreachable";
    SwitchedOff => SERVICE_UNAVAILABLE, "switched_off";
    CacheUnavailable => SERVICE_UNAVAILABLE, "cache_unavailable";
    DirectoryExpired => SERVICE_UNAVAILABLE, "directory_expired";
    IssuerUnavailable => SERVICE_UNAVAILABLE, "issuer_unavailable";
    ProxyCredential => SERVICE_UNAVAILABLE, "proxy_credential";
    ProxyRights => SERVICE_UNAVAILABLE, "proxy_rights";
    ReviewFailed => SERVICE_UNAVAILABLE, "review_failed";
    NotRecorded => SERVICE_UNAVAILABLE, "not_recorded";
    ShuttingDown => SERVICE_UNAVAILABLE, "shutting_down";
    NotReady => SERVICE_UNAVAILABLE, "not_ready";
    Overloaded => SERVICE_UNAVAILABLE, "overloaded";
}

impl Reason {
    /// Returns whether the reason is an outage of the proxy or of a dependency, which is expected to end by
    /// itself.
    pub fn is_outage(self) -> bool {
        matches!(
            self,
            Self::UpstreamUnreachable
                | Self::CacheUnavailable
                | Self::IssuerUnavailable
                | Self::ProxyCredential
                | Self::ReviewFailed
                | Self::ShuttingDown
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub reason: Reason,
    /// The explanation that the caller receives.
    pub message: Cow<'static, str>,
    /// Further detail that only the log receives, because an unauthenticated caller must not learn it.
    pub detail: Option<Box<str>>,
    retry_soon: bool,
    /// Whether the status is 429 regardless of the reason.
    is_retriable: bool,
}

/// Returns a `Warning` header (RFC 7234, section 5.5). Many kubectl commands drop the message of a `Status`, but
/// all of them print warnings.
pub fn warning(message: &str) -> HeaderValue {
    let quoted = printable(message).replace('\\', "\\\\").replace('"', "\\\"");
    HeaderValue::from_bytes(format!("299 - \"{REFUSAL_PREFIX}{quoted}\"").as_bytes())
        .expect("the line is printable")
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<Cow<'static, str>>) -> Self {
        let mut message = message.into();
        if let Cow::Owned(shorter) = abridged(&message) {
            message = shorter.into();
        }
        Self { reason, message, detail: None, retry_soon: false, is_retriable: false }
    }

    /// Parses a `Status` that ace-proxy wrote, and returns `None` for any other JSON.
    pub fn from_status(status: &Value) -> Option<Self> {
        let cause =
            Some(&status["details"]["causes"][0]).filter(|_| status["details"]["group"] == API_GROUP)?;
        let message = cause["message"].as_str()?.trim_start_matches(REFUSAL_PREFIX).to_owned();
        Some(Self::new(Reason::from_label(cause["reason"].as_str()?)?, message))
    }

    pub fn cut_short() -> Self {
        Self::new(Reason::BadRequest, "the request's body did not arrive whole")
    }

    pub fn with_detail(mut self, detail: impl AsRef<str>) -> Self {
        self.detail = Some(abridged(detail.as_ref()).into());
        self
    }

    /// Appends the operator's note to the message, unless the note is empty.
    pub fn with_note(mut self, note: &str) -> Self {
        if !note.is_empty() {
            self.message = format!("{}. {note}", self.message.trim_end_matches('.')).into();
        }
        self
    }

    /// Adds `Retry-After`. kubectl then retries silently, so use this only if recovery is seconds away.
    pub fn retry_soon(mut self) -> Self {
        self.retry_soon = true;
        self
    }

    /// Returns the message as the caller receives it.
    pub fn line(&self) -> String {
        format!("{REFUSAL_PREFIX}{}", printable(&self.message))
    }

    /// Changes the status to 429 if the reason is an outage. After any other status an informer lists again,
    /// instead of retrying its watch.
    pub fn for_a_watch(self) -> Self {
        Self { is_retriable: self.reason.is_outage(), ..self }
    }

    pub fn status(&self) -> StatusCode {
        if self.is_retriable { StatusCode::TOO_MANY_REQUESTS } else { self.reason.status() }
    }

    /// Returns the `reason` field of the Kubernetes `Status`.
    pub fn status_reason(&self) -> &'static str {
        match self.status().as_u16() {
            400 | 431 => "BadRequest",
            401 => "Unauthorized",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            413 => "RequestEntityTooLarge",
            429 => "TooManyRequests",
            _ => "ServiceUnavailable",
        }
    }

    /// Returns the refusal as a Kubernetes `Status`.
    pub fn to_status(&self) -> Value {
        json!({
            "kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Failure",
            "message": self.line(), "reason": self.status_reason(), "code": self.status().as_u16(),
            // Programs read the reason from here. Client libraries also expect a failed exec to have a cause.
            "details": {"group": API_GROUP, "causes": [{"reason": self.reason.label(), "message": self.line()}]},
        })
    }

    pub fn to_warning(&self) -> HeaderValue {
        warning(&self.message)
    }

    pub fn to_response(&self) -> Response<Bytes> {
        let mut response = Response::new(Bytes::from(format!("{}\n", self.to_status())));
        *response.status_mut() = self.status();
        let headers = response.headers_mut();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        headers.insert(header::WARNING, self.to_warning());
        if self.reason.status() == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if self.retry_soon {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quotes_and_line_ends_stay_inside_the_warning() {
        let refusal = Refusal::new(Reason::BadIdentity, "the group \"a\\b\"\r\nX: y");
        assert_eq!(refusal.to_warning(), r#"299 - "ace-proxy: the group \"a\\b\"\\r\\nX: y""#);
    }

    #[test]
    fn a_long_value_is_cut_out_of_the_message_and_the_detail_and_its_cause_stays() {
        let long = format!("the group {:?} holds a control character", "é".repeat(100_000));
        let refusal = Refusal::new(Reason::BadIdentity, long.clone()).with_detail(long);
        for text in [&*refusal.message, refusal.detail.as_deref().unwrap()] {
            assert!(text.len() < 320 && text.starts_with("the group") && text.ends_with("control character"));
        }
    }

    #[test]
    fn the_detail_is_not_told_to_the_caller() {
        let response = Refusal::new(Reason::InvalidToken, "no").with_detail("wrong secret").to_response();
        assert!(!format!("{response:?}").contains("wrong secret"));
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn any_message_makes_a_bounded_response(message in "(?s).{0,2000}") {
            let response = Refusal::new(Reason::BadRequest, message).to_response();
            prop_assert!(response.headers()[header::WARNING].len() < 8 << 10);
            prop_assert!(serde_json::from_slice::<Value>(response.body()).is_ok());
        }
    }
}
