//! Listing a collection while holding only one of its objects at a time.
//!
//! A page of unrelated Secrets can be hundreds of megabytes, so it is decoded as it arrives.

use std::{
    collections::HashMap,
    fmt,
    io::{BufReader, Read},
    sync::Arc,
};

use http_body_util::BodyExt;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tokio::{io::AsyncWriteExt, task::spawn_blocking};
use tokio_util::io::SyncIoBridge;

use super::{
    client::{DEADLINE, within},
    error::ApiError,
    object::Object,
    proof::{Census, Revision},
};

const PIPE_BYTES: usize = 64 << 10;

/// What is kept of each object, by its name.
pub type Records<R> = HashMap<Box<str>, Arc<R>, foldhash::fast::RandomState>;

/// A function from an object to its record. `None` counts as the object's absence.
pub type Decode<R> = dyn Fn(&Object) -> Option<R> + Send + Sync;

/// A whole list.
pub struct Listed<R> {
    pub records: Records<R>,
    pub(super) census: Census,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListMetadata {
    resource_version: String,
    r#continue: Option<String>,
    remaining_item_count: Option<usize>,
}

impl ListMetadata {
    pub fn revision(&self) -> Result<Revision, ApiError> {
        self.resource_version.parse().map_err(|_| ApiError::Garbled)
    }

    /// How many objects come after this page, if that is known.
    pub fn remaining(&self) -> Option<usize> {
        if self.next_page().is_some() { self.remaining_item_count } else { Some(0) }
    }

    fn next_page(&self) -> Option<&str> {
        self.r#continue.as_deref().filter(|token| !token.is_empty())
    }
}

/// Adds up the pages of a list.
pub(super) struct ListReader<R> {
    pub listed: Listed<R>,
    pub spans_namespaces: bool,
    decode: Box<Decode<R>>,
}

impl<R: Send + Sync + 'static> ListReader<R> {
    pub fn new(decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static) -> Self {
        Self {
            listed: Listed { records: Records::default(), census: Census::default() },
            spans_namespaces: false,
            decode: Box::new(decode),
        }
    }

    /// Decodes `body` on another thread. Gives the reader back, with the token for the next page if there is one.
    pub async fn read_page(
        mut self,
        mut body: kube::client::Body,
    ) -> Result<(Self, Option<String>), ApiError> {
        let (mut pipe, far_end) = tokio::io::duplex(PIPE_BYTES);
        let page = SyncIoBridge::new(far_end);
        let decoding = spawn_blocking(move || self.read(page).map(|next| (self, next)));
        while let Some(frame) = within(DEADLINE, body.frame()).await? {
            let data = frame?.into_data().unwrap_or_default();
            if pipe.write_all(&data).await.is_err() {
                break;
            }
        }
        drop(pipe);
        decoding.await.map_err(ApiError::failed)?
    }

    pub fn read(&mut self, page: impl Read) -> Result<Option<String>, ApiError> {
        let mut json = serde_json::Deserializer::from_reader(BufReader::new(page));
        let metadata = json.deserialize_map(&mut *self).map_err(|_| ApiError::Garbled)?;
        json.end().map_err(|_| ApiError::Garbled)?;
        self.listed.census.revision = metadata.revision().unwrap_or_default();
        Ok(metadata.next_page().map(String::from))
    }
}

impl<'de, R> Visitor<'de> for &mut ListReader<R> {
    type Value = ListMetadata;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<ListMetadata, A::Error> {
        let mut metadata = None;
        let mut has_items = false;
        while let Some(field) = fields.next_key::<String>()? {
            match field.as_str() {
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => {
                    fields.next_value_seed(Items(self))?;
                    has_items = true;
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        // Any other JSON must not pass for an empty list.
        metadata.filter(|_| has_items).ok_or_else(|| A::Error::custom("not a list"))
    }
}

struct Items<'a, R>(&'a mut ListReader<R>);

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
            let Some(object) = Object::new(item) else { continue };
            let key = object.key(self.0.spans_namespaces);
            self.0.listed.census.objects.insert(&key, object.revision().unwrap_or_default());
            if let Some(record) = (self.0.decode)(&object) {
                self.0.listed.records.insert(key.into(), Arc::new(record));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const LIST: &str = r#"{"items":[{"metadata":{"name":"a"}},7,{"metadata":{"name":"b"},"enabled":[]}],"metadata":{"resourceVersion":"9"}}"#;

    fn names(json: &str) -> Option<Vec<Box<str>>> {
        let mut reader = ListReader::new(Object::fields::<serde_json::Value>);
        reader.read(json.as_bytes()).ok()?;
        let mut names: Vec<_> = reader.listed.records.into_keys().collect();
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
        assert_eq!(names(r#"{"metadata":{"resourceVersion":"1"},"items":null}"#), Some(vec![]));
        assert_eq!(names(r#"{"kind":"Status","metadata":{"resourceVersion":"1"}}"#), None);
    }

    proptest! {
        #![proptest_config(crate::util::testing::seeded())]

        #[test]
        fn a_list_cut_short_is_no_list(length in 0..LIST.len()) {
            prop_assert_eq!(names(&LIST[..length]), None);
        }
    }
}
