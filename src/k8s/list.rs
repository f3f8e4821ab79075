//! Listing a collection while holding only one of its objects at a time.
//!
//! A page of unrelated Secrets can be hundreds of megabytes, so it is decoded as it arrives.

use std::{
    fmt,
    io::{self, BufReader, Read},
    sync::Arc,
    time::Duration,
};

use bytes::{Buf, Bytes};
use http_body_util::BodyExt;
use kube::Client;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tokio::{sync::mpsc, task::spawn_blocking, time::timeout};

use super::follow::{Decoder, Query, Records, WatchError, get};

const PAGE_SIZE: &str = "1000";
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub resource_version: String,
    r#continue: Option<String>,
}

impl Metadata {
    pub fn of(json: &[u8]) -> Option<Self> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        serde_json::from_slice::<Object>(json).ok().map(|object| object.metadata)
    }
}

/// Every record, and the resourceVersion to watch from. Never a part of them.
pub async fn all<R: Send + Sync + 'static>(
    client: &Client,
    query: &Query,
    decode: Decoder<R>,
) -> Result<(Records<R>, String), WatchError> {
    let mut page = Page { records: Records::default(), decode };
    let mut next = String::new();
    loop {
        let mut body = get(client, query, &[("limit", PAGE_SIZE), ("continue", &next)]).await?;
        let (chunks, receiver) = mpsc::channel(4);
        let decoder = spawn_blocking(move || {
            let metadata = page.read(Chunks { receiver, current: Bytes::new() });
            (page, metadata)
        });
        while let Some(frame) =
            timeout(SILENCE_TIMEOUT, body.frame()).await.map_err(|_| WatchError::Silent)?
        {
            if chunks.send(frame?.into_data().unwrap_or_default()).await.is_err() {
                break;
            }
        }
        drop(chunks);
        let metadata;
        (page, metadata) = decoder.await.map_err(|_| WatchError::Garbled)?;
        let metadata = metadata.ok_or(WatchError::Garbled)?;
        match metadata.r#continue.filter(|token| !token.is_empty()) {
            Some(token) => next = token,
            None => return Ok((page.records, metadata.resource_version)),
        }
    }
}

/// The body of a page, for the decoding thread.
struct Chunks {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buffer)
    }
}

/// Adds each page's items to `records`.
struct Page<R> {
    records: Records<R>,
    decode: Decoder<R>,
}

impl<R> Page<R> {
    fn read(&mut self, body: impl Read) -> Option<Metadata> {
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(body));
        let metadata = json.deserialize_map(&mut *self).ok()?;
        json.end().ok().map(|()| metadata)
    }
}

impl<'de, R> Visitor<'de> for &mut Page<R> {
    type Value = Metadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Metadata, A::Error> {
        let (mut metadata, mut has_items) = (None, false);
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => has_items = fields.next_value_seed(Items(self)).map(|()| true)?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        // Any other JSON must not pass for an empty list.
        metadata.filter(|_| has_items).ok_or_else(|| A::Error::custom("not a list"))
    }
}

struct Items<'a, R>(&'a mut Page<R>);

impl<'de, R> DeserializeSeed<'de> for Items<'_, R> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de, R> Visitor<'de> for Items<'_, R> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            let json = item.get().as_bytes();
            if let Some(Metadata { name, .. }) = Metadata::of(json)
                && let Some(record) = (self.0.decode)(&name, json)
            {
                self.0.records.insert(name.into(), Arc::new(record));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rancher::ace::{Record, Token};

    const LIST: &str = r#"{"items":[{"metadata":{"name":"a"}},7,{"metadata":{"name":"b"},"enabled":[]}],"metadata":{"resourceVersion":"9"}}"#;

    fn names(json: &str) -> Option<Vec<Box<str>>> {
        let mut page = Page { records: Records::default(), decode: Box::new(Token::decode) };
        page.read(json.as_bytes())?;
        let mut names: Vec<_> = page.records.into_keys().collect();
        names.sort();
        Some(names)
    }

    #[test]
    fn an_odd_object_hurts_only_itself() {
        assert_eq!(names(LIST).unwrap(), ["a".into(), "b".into()]);
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        assert_eq!(names(&LIST.replace("[]", &deep)).unwrap(), ["a".into()]);
    }

    #[test]
    fn only_a_list_is_an_empty_list() {
        assert_eq!(names(r#"{"metadata":{},"items":null}"#), Some(vec![]));
        assert_eq!(names(r#"{"kind":"Status","metadata":{}}"#), None);
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn a_list_cut_short_is_no_list(length in 0..LIST.len()) {
            prop_assert_eq!(names(&LIST[..length]), None);
        }
    }
}
