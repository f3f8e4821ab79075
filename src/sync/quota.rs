//! The limit on the memory that one downstream cluster's objects may use in a process that serves many
//! clusters.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use parking_lot::RwLock;

use super::{collection::Collection, view::RancherView};
use crate::resources::rancher::ClusterId;

/// The memory that each collection may use beyond the copies of Rancher's objects. This is enough for 25,000
/// tokens.
const SPARE_BYTES: usize = 16 << 20;
/// The allowance for each of Rancher's tokens, which is about three times the size of a copy.
const BYTES_PER_TOKEN: usize = 2 << 10;
/// The allowance for users, as a multiple of their size in Rancher. A user's copy holds the groups twice, and
/// a directory entry holds them again.
const USER_COPY_FACTOR: usize = 4;

/// The size limits of one cluster. They grow with the number of objects in Rancher and never shrink, because
/// after a mass revocation the copies must still be read in order to be deleted.
pub struct MemoryQuota {
    id: ClusterId,
    rancher: Arc<RwLock<RancherView>>,
    for_tokens: AtomicUsize,
    for_users: AtomicUsize,
}

impl MemoryQuota {
    pub fn new(id: ClusterId, rancher: Arc<RwLock<RancherView>>) -> Self {
        Self { id, rancher, for_tokens: AtomicUsize::new(0), for_users: AtomicUsize::new(0) }
    }

    /// Returns the limit for one downstream collection.
    pub fn max_bytes(&self, of: Collection) -> usize {
        let rancher = self.rancher.read();
        let (highest, current) = match of {
            Collection::TokenCopies | Collection::Secrets => {
                let id = self.id.as_str();
                let tokens = rancher.tokens.count_in_scope(id) + rancher.ext_tokens.count_in_scope(id);
                (&self.for_tokens, BYTES_PER_TOKEN * tokens)
            }
            Collection::UserCopies | Collection::People => {
                (&self.for_users, USER_COPY_FACTOR * (rancher.users.size() + rancher.attributes.size()))
            }
            _ => return SPARE_BYTES,
        };
        SPARE_BYTES + highest.fetch_max(current, Relaxed).max(current)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        apiserver::client::{Object, Records},
        sync::record::Record,
    };

    #[test]
    fn the_limit_grows_with_this_clusters_tokens_and_outlasts_their_revocation() {
        let rancher =
            RancherView { tokens: Records::default().into(), ..RancherView::default() }.into_shared();
        let quota = MemoryQuota::new("c-1".parse().unwrap(), rancher.clone());
        for (name, cluster) in [("a", "c-1"), ("b", "c-1"), ("c", "c-2")] {
            let token =
                Record::read(&Object::named(name, json!({"clusterName": cluster, "userId": "u"})), None);
            rancher.write().tokens.set(name, token.map(Arc::new));
        }
        let with_two_tokens = SPARE_BYTES + 2 * BYTES_PER_TOKEN;
        assert_eq!(quota.max_bytes(Collection::TokenCopies), with_two_tokens);
        rancher.write().tokens.set("a", None);
        assert_eq!(quota.max_bytes(Collection::Secrets), with_two_tokens);
        assert_eq!(quota.max_bytes(Collection::UserCopies), SPARE_BYTES);
    }
}
