//! Listing a collection with only one of its objects in memory at a time.
//!
//! A page of unrelated Secrets can be hundreds of megabytes, so a page is decoded as it arrives.

use std::{collections::HashMap, sync::Arc};

use http_body_util::BodyExt;

use super::{
    client::{DEADLINE, within},
    error::ApiError,
    object::Object,
    page::Page,
    proof::Census,
};
use crate::upstream::ReplyBody;

/// The cached record of each object, by the object's name.
pub type Records<R> = HashMap<Box<str>, Arc<R>, foldhash::fast::RandomState>;

/// A function that converts an object to its record. If it returns `None`, the object is treated as absent.
pub type Decode<R> = dyn Fn(&Object) -> Option<R> + Send + Sync;

/// The result of a complete list.
pub struct Listed<R> {
    pub records: Records<R>,
    pub(super) census: Census,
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
            listed: Listed { records: Records::default(), census: Census::default() },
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
        self.listed.census.revision = metadata.revision().unwrap_or_default();
        Ok(metadata.next_page().map(String::from))
    }

    fn keep(&mut self, object: &Object) {
        let key = object.key(self.spans_namespaces);
        self.listed.census.objects.insert(&key, object.revision().unwrap_or_default());
        self.size += entry_size(&key);
        if let Some(record) = (self.decode)(object) {
            self.size += (self.limit.size_of)(&record);
            self.listed.records.insert(key.into(), Arc::new(record));
        }
    }
}
