//! Listing a collection with only one of its objects in memory at a time.
//!
//! A page of unrelated Secrets can be hundreds of megabytes, so a page is decoded as it arrives.
//!
//! serde can stream only from a blocking reader, which would need a thread for each list, and a fleet runs
//! thousands of lists at once. This parser therefore tracks the punctuation around the page's fields and
//! items, and lets serde parse each value.

use std::{collections::HashMap, sync::Arc};

use http_body_util::BodyExt;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use super::{
    error::ApiError,
    object::Object,
    rest::{DEADLINE, MAX_OBJECT_BYTES, within},
    tracker::{MetadataList, Revision},
};
use crate::apiserver::upstream::ReplyBody;

/// The cached record of each object, by the object's name.
pub type Records<R> = HashMap<Box<str>, Arc<R>, foldhash::fast::RandomState>;

/// A function that converts an object to its record. If it returns `None`, the object is treated as absent.
pub type Decode<R> = dyn Fn(&Object) -> Option<R> + Send + Sync;

/// The result of a complete list.
pub struct Listed<R> {
    pub records: Records<R>,
    pub(super) metadata_list: MetadataList,
}

/// The limit on the memory that the records of one collection may use.
pub struct SizeLimit<R> {
    pub max_bytes: usize,
    /// Estimates the size of one record.
    pub size_of: fn(&R) -> usize,
}

impl<R> SizeLimit<R> {
    pub const NONE: Self = Self { max_bytes: usize::MAX, size_of: |_| 0 };

    pub fn check(&self, size: usize) -> Result<(), ApiError> {
        if size > self.max_bytes { Err(ApiError::TooLarge(self.max_bytes)) } else { Ok(()) }
    }
}

/// Estimates the memory that an object uses besides its record: its name, and its entries in the indexes.
pub fn entry_size(name: &str) -> usize {
    128 + 2 * name.len()
}

/// A reader that accumulates the pages of a list.
pub(super) struct ListReader<R> {
    pub listed: Listed<R>,
    pub spans_namespaces: bool,
    decode: Box<Decode<R>>,
    limit: SizeLimit<R>,
    size: usize,
}

impl<R> ListReader<R> {
    pub fn new(limit: SizeLimit<R>, decode: impl Fn(&Object) -> Option<R> + Send + Sync + 'static) -> Self {
        Self {
            listed: Listed { records: Records::default(), metadata_list: MetadataList::default() },
            spans_namespaces: false,
            decode: Box::new(decode),
            limit,
            size: 0,
        }
    }

    /// Reads one page, and returns the continue token if there is another page.
    pub async fn read_page(&mut self, mut body: ReplyBody) -> Result<Option<String>, ApiError> {
        let mut page = Page::default();
        while let Some(frame) = within(DEADLINE, body.frame()).await? {
            page.push(&frame?.into_data().unwrap_or_default(), |object| self.keep(&object))?;
            self.limit.check(self.size)?;
        }
        let metadata = page.finish(|object| self.keep(&object))?;
        self.limit.check(self.size)?;
        self.listed.metadata_list.revision = metadata.revision().unwrap_or_default();
        Ok(metadata.next_page().map(String::from))
    }

    fn keep(&mut self, object: &Object) {
        let key = object.key(self.spans_namespaces);
        self.listed.metadata_list.objects.insert(&key, object.revision().unwrap_or_default());
        self.size += entry_size(&key);
        if let Some(record) = (self.decode)(object) {
            self.size += (self.limit.size_of)(&record);
            self.listed.records.insert(key.into(), Arc::new(record));
        }
    }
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
        self.resource_version.parse().map_err(|_| ApiError::Malformed)
    }

    /// Returns the number of objects after this page, if the number is known.
    pub fn remaining(&self) -> Option<usize> {
        if self.next_page().is_some() { self.remaining_item_count } else { Some(0) }
    }

    pub fn next_page(&self) -> Option<&str> {
        self.r#continue.as_deref().filter(|token| !token.is_empty())
    }
}

/// The state of parsing one page.
#[derive(Default)]
pub(super) struct Page {
    unread: Vec<u8>,
    /// The length that `unread` must reach before the next parse attempt. The length doubles, so that a large
    /// object is not parsed again for every chunk.
    worth_reading_at: usize,
    expected: Expected,
    metadata: Option<ListMetadata>,
    has_items: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    #[default]
    Start,
    Key,
    Colon(Field),
    Value(Field),
    FirstItem,
    Item,
    AfterItem,
    AfterField,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Field {
    Metadata,
    Items,
    #[serde(other)]
    Other,
}

impl Page {
    /// Takes the next bytes, and passes each complete object to `keep`.
    pub fn push(&mut self, bytes: &[u8], keep: impl FnMut(Object)) -> Result<(), ApiError> {
        self.unread.extend_from_slice(bytes);
        if self.unread.len() < self.worth_reading_at {
            return Ok(());
        }
        self.read(keep);
        self.worth_reading_at = 2 * self.unread.len();
        if self.unread.len() > MAX_OBJECT_BYTES { Err(ApiError::Malformed) } else { Ok(()) }
    }

    /// Passes the last objects to `keep`. This fails unless the input was one complete list, so that no other
    /// JSON is mistaken for an empty list.
    pub fn finish(mut self, keep: impl FnMut(Object)) -> Result<ListMetadata, ApiError> {
        self.read(keep);
        let is_whole = self.expected == Expected::Nothing && self.unread.is_empty() && self.has_items;
        self.metadata.filter(|_| is_whole).ok_or(ApiError::Malformed)
    }

    /// Parses as much as possible. Invalid input stays in `unread`, as incomplete input does.
    fn read(&mut self, mut keep: impl FnMut(Object)) {
        let mut unread = std::mem::take(&mut self.unread);
        let mut rest = unread.trim_ascii_start();
        while let Some((expected, length)) = self.step(rest, &mut keep) {
            self.expected = expected;
            rest = rest[length..].trim_ascii_start();
        }
        unread.drain(..unread.len() - rest.len());
        self.unread = unread;
    }

    /// Parses one punctuation mark or one value. Returns the next state and the number of bytes consumed.
    fn step(&mut self, json: &[u8], keep: &mut impl FnMut(Object)) -> Option<(Expected, usize)> {
        match (self.expected, json.first()?) {
            (Expected::Start, b'{') | (Expected::AfterField, b',') => Some((Expected::Key, 1)),
            (Expected::Key, b'"') => {
                first_value(json).map(|(field, length)| (Expected::Colon(field), length))
            }
            (Expected::Colon(field), b':') => Some((Expected::Value(field), 1)),
            (Expected::Value(Field::Items), b'[') => {
                self.has_items = true;
                Some((Expected::FirstItem, 1))
            }
            (Expected::Value(field), _) => Some((Expected::AfterField, self.read_field(field, json)?)),
            (Expected::FirstItem | Expected::AfterItem, b']') => Some((Expected::AfterField, 1)),
            (Expected::FirstItem | Expected::Item, _) => {
                let (item, length) = first_value::<Box<RawValue>>(json)?;
                if let Some(object) = Object::new(item) {
                    keep(object);
                }
                Some((Expected::AfterItem, length))
            }
            (Expected::AfterItem, b',') => Some((Expected::Item, 1)),
            (Expected::AfterField, b'}') => Some((Expected::Nothing, 1)),
            _ => None,
        }
    }

    /// Parses the value of a field other than the array of items, and returns the value's length.
    fn read_field(&mut self, field: Field, json: &[u8]) -> Option<usize> {
        match field {
            Field::Metadata => {
                let (metadata, length) = first_value(json)?;
                self.metadata = Some(metadata);
                Some(length)
            }
            // Go writes an empty list as `null`.
            Field::Items => {
                let ((), length) = first_value(json)?;
                self.has_items = true;
                Some(length)
            }
            Field::Other => first_value::<IgnoredAny>(json).map(|(_, length)| length),
        }
    }
}

/// Parses the value at the start of `json`, and returns it with its length. More input must follow the value,
/// because a number could otherwise be incomplete.
fn first_value<T: DeserializeOwned>(json: &[u8]) -> Option<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(json).into_iter();
    let value = values.next()?.ok()?;
    let length = values.byte_offset();
    (length < json.len()).then_some((value, length))
}

/// Parses a page that arrives in chunks of `piece` bytes.
#[cfg(any(test, feature = "fuzz"))]
pub(super) fn read_in_pieces(json: &[u8], piece: usize) -> Result<Vec<Object>, ApiError> {
    let mut objects = Vec::new();
    let mut page = Page::default();
    for bytes in json.chunks(piece) {
        page.push(bytes, |object| objects.push(object))?;
    }
    page.finish(|object| objects.push(object))?;
    Ok(objects)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    const LIST: &str = r#"{"items":[{"metadata":{"name":"a"}},-7.5e1,{"metadata":{"name":"b"},"enabled":[]}],"metadata":{"resourceVersion":"9"}}"#;

    fn names(json: &str, piece: usize) -> Option<Vec<String>> {
        let objects = read_in_pieces(json.as_bytes(), piece).ok()?;
        let readable = objects.iter().filter(|object| object.fields::<Value>().is_some());
        Some(readable.map(|object| object.name().into()).collect())
    }

    #[test]
    fn an_odd_object_hurts_only_itself() {
        for piece in 1..=LIST.len() {
            assert_eq!(names(LIST, piece).unwrap(), ["a", "b"], "in pieces of {piece}");
        }
        let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
        assert_eq!(names(&LIST.replace("[]", &deep), 100).unwrap(), ["a"]);
    }

    #[test]
    fn only_a_list_is_an_empty_list() {
        for items in ["null", "[]", "[ ]"] {
            let list = format!(r#"{{"metadata":{{"resourceVersion":"1"}},"items":{items}}}"#);
            assert_eq!(names(&(list + "\n"), 3), Some(vec![]));
        }
        let others = [
            r#"{"kind":"Status","metadata":{"resourceVersion":"1"}}"#,
            r#"{"items":[]}"#,
            r#"{"metadata":{},"items":{}}"#,
            r#"{"metadata":{},"items":[1,]}"#,
            r#"{"metadata":{},"items":[],}"#,
            r#"{"metadata":{},"items":[]}{}"#,
        ];
        for other in others {
            assert_eq!(names(other, 3), None, "{other}");
        }
    }

    #[test]
    fn a_value_without_end_is_not_held_without_end() {
        let mut page = Page::default();
        page.push(br#"{"items":[""#, drop).unwrap();
        let piece = vec![b'a'; MAX_OBJECT_BYTES / 2];
        assert!((0..5).any(|_| page.push(&piece, drop) == Err(ApiError::Malformed)));
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_list_cut_short_is_no_list(length in 0..LIST.len(), piece in 1..40usize) {
            prop_assert_eq!(names(&LIST[..length], piece), None);
        }

        #[test]
        fn text_that_looks_like_punctuation_stays_text(
            given in prop::collection::vec(r#"[\]\[{}",:\\ é☃a]{0,12}"#, 0..6),
            piece in 1..60usize,
        ) {
            let items: Vec<_> = given.iter().map(|name| json!({"metadata": {"name": name}})).collect();
            let list = json!({"kind": given, "metadata": {}, "items": items, "count": 1234});
            prop_assert_eq!(names(&format!("{list:#}"), piece), Some(given.clone()));
            prop_assert_eq!(names(&list.to_string(), piece), Some(given));
        }
    }
}
