//! Decoding the events of a watch.

use std::io;

use futures_util::{Stream, StreamExt, TryStreamExt};
use http::StatusCode;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    io::StreamReader,
};

use super::{error::ApiError, object::Object, rest::MAX_OBJECT_BYTES};
use crate::apiserver::upstream::ReplyBody;

/// The initial buffer size, which fits a bookmark. Most watches carry nothing else.
const FIRST_BUFFER_BYTES: usize = 512;

/// Decodes a watch's body as a stream of events.
pub(super) fn events(body: ReplyBody) -> impl Stream<Item = Result<(Change, Object), ApiError>> + Unpin {
    let bytes =
        StreamReader::new(body.into_data_stream().map_err(|error| io::Error::other(ApiError::from(error))));
    let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_OBJECT_BYTES);
    FramedRead::with_capacity(bytes, codec, FIRST_BUFFER_BYTES).map(|line| {
        parse_event(&line.map_err(|error| ApiError::Failed(format!("the watch broke: {error}")))?)
    })
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Change {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// Parses one line of a watch. An `ERROR` event becomes an `Err`.
pub(super) fn parse_event(line: &[u8]) -> Result<(Change, Object), ApiError> {
    #[derive(Deserialize)]
    struct WatchEvent {
        r#type: Change,
        object: Box<RawValue>,
    }
    let event: WatchEvent = serde_json::from_slice(line).map_err(|_| ApiError::Malformed)?;
    if event.r#type == Change::Error {
        let status: Value = serde_json::from_str(event.object.get()).unwrap_or_default();
        let code = status["code"].to_string().parse().unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        return Err(ApiError::from_status(code, event.object.get().as_bytes()));
    }
    Ok((event.r#type, Object::new(event.object).ok_or(ApiError::Malformed)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const EVENT: &str =
        r#"{"type":"DELETED","object":{"metadata":{"name":"a","resourceVersion":"7"},"enabled":[]}}"#;

    #[test]
    fn an_error_event_carries_its_own_code() {
        let event = br#"{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old\n"}}"#;
        let error = parse_event(event).err().unwrap();
        assert!(error.is(StatusCode::GONE));
        assert_eq!(error.to_string(), "too old (HTTP 410)");
    }

    #[test]
    fn an_event_that_is_not_understood_is_never_passed_over() {
        let (change, object) = parse_event(EVENT.as_bytes()).unwrap();
        assert!(change == Change::Deleted && object.name() == "a");
        for odd in [EVENT.replace("DELETED", "MOVED"), EVENT.replace("metadata", "other")] {
            assert_eq!(parse_event(odd.as_bytes()).err(), Some(ApiError::Malformed));
        }
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn an_event_cut_short_is_no_event(length in 0..EVENT.len()) {
            prop_assert_eq!(parse_event(&EVENT.as_bytes()[..length]).err(), Some(ApiError::Malformed));
        }
    }
}
