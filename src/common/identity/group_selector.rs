//! Applying `upstream.onlyGroups` to an identity.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;

use super::{claims::Claims, user::Identity};
use crate::common::config::GroupFilter;

const MAX_CACHE_BYTES: u64 = 16 << 20;
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);

/// A group filter that remembers its results. All requests of a user share one `Claims`, so the patterns are
/// matched once for each user and not once for each request.
pub struct GroupSelector {
    filter: GroupFilter,
    /// The results, by the address of the original claims.
    results: Cache<usize, Selection, foldhash::fast::RandomState>,
}

#[derive(Clone)]
struct Selection {
    /// The original claims, which are kept so that no other claims can get their address.
    original: Arc<Claims>,
    selected: Arc<Claims>,
}

impl GroupSelector {
    pub fn new(filter: GroupFilter) -> Self {
        let weight = |_: &usize, selection: &Selection| {
            (selection.original.footprint() + selection.selected.footprint()).try_into().unwrap_or(u32::MAX)
        };
        let cache = Cache::builder().max_capacity(MAX_CACHE_BYTES).weigher(weight).time_to_idle(IDLE_TIMEOUT);
        Self { filter, results: cache.build_with_hasher(Default::default()) }
    }

    /// Returns the same identity with only the groups that match the filter.
    pub fn apply(&self, identity: &Identity) -> Identity {
        let original = identity.claims();
        let selection = self.results.get_with(Arc::as_ptr(original).addr(), || Selection {
            selected: Arc::new(original.keeping_groups(|group| self.filter.keeps(group.as_str()))),
            original: original.clone(),
        });
        identity.with_claims(selection.selected)
    }
}
