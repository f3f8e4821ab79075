//! The `Record` implementations for the downstream cluster's objects.

use serde_json::json;

use super::kind::{ANYWHERE, IndexKey, Record, size_of_names};
use crate::{
    apiserver::client::Object,
    resources::rancher::{
        ClusterId, MANAGED_BY, SYNC,
        ace::{Token, TokenSecret, User},
        directory::{Access, Person},
        is_from_rancher, is_from_token_create,
    },
    sync::{
        collection::Collection,
        copy::{DirectoryCopy, Meta, SecretCopy, SettingCopy, TokenCopy, UserCopy},
    },
};

/// The largest object that is decoded if a mirror or `token create` has labelled it. This fits about 5,000
/// groups.
const MAX_LABELLED_BYTES: usize = 512 << 10;
const MAX_UNLABELLED_BYTES: usize = 16 << 10;
/// The approximate size of a parsed hash.
const HASH_BYTES: usize = 128;

/// Decodes an object that the cluster's owner may have written. If the object is too large to have come from
/// Rancher, only its metadata is kept. It then counts as malformed, and is overwritten if Rancher has an
/// object of that name.
fn decode_bounded<T>(object: &Object, id: &ClusterId, decode: fn(&Object, &ClusterId) -> T) -> T {
    let is_labelled =
        object.label(MANAGED_BY) == Some(SYNC) || is_from_rancher(object) || is_from_token_create(object);
    let max_bytes = if is_labelled { MAX_LABELLED_BYTES } else { MAX_UNLABELLED_BYTES };
    if object.size() <= max_bytes { decode(object, id) } else { decode(&object.without_fields(), id) }
}

fn size_with_meta<R>(meta: &Meta) -> usize {
    size_of::<R>() + size_of_names([&meta.version].into_iter().chain(&meta.other_cluster))
}

impl Record for TokenCopy {
    const COLLECTION: Collection = Collection::TokenCopies;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        decode_bounded(object, id?, Self::decode)
    }

    fn size(&self) -> usize {
        let own_claims = self.token.own_claims.as_ref().map_or(0, |claims| claims.footprint());
        // The user's name is also stored in the index.
        let user = 2 * self.token.user.len();
        size_with_meta::<Self>(&self.meta) + size_of::<Token>() + HASH_BYTES + user + own_claims
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }

    fn index_keys(&self) -> Vec<IndexKey<'_>> {
        vec![(ANYWHERE, &self.token.user)]
    }
}

impl Record for SecretCopy {
    const COLLECTION: Collection = Collection::Secrets;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(decode_bounded(object, id?, Self::decode))
    }

    fn size(&self) -> usize {
        size_with_meta::<Self>(&self.meta) + size_of::<TokenSecret>() + HASH_BYTES
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for UserCopy {
    const COLLECTION: Collection = Collection::UserCopies;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(decode_bounded(object, id?, Self::decode))
    }

    fn size(&self) -> usize {
        let claims = self.user.claims.as_ref().map_or(0, |claims| claims.footprint());
        size_with_meta::<Self>(&self.meta) + size_of::<User>() + self.fields_size() + claims
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for SettingCopy {
    const COLLECTION: Collection = Collection::ConfigMaps;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(decode_bounded(object, id?, Self::decode))
    }

    fn size(&self) -> usize {
        size_with_meta::<Self>(&self.meta) + self.debounce.0.len()
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for DirectoryCopy<Person> {
    const COLLECTION: Collection = Collection::People;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(decode_bounded(object, id?, |object, id| Self {
            meta: Meta::decode(object, id),
            spec: Person::decode(object),
        }))
    }

    fn size(&self) -> usize {
        let spec = self.spec.as_ref().map_or(0, |person| {
            let Person { login_name, principals, ambiguous, groups, allowed_by, bound_as, .. } = person;
            let lists = [principals, ambiguous, groups, allowed_by, bound_as];
            login_name.len() + size_of_names(lists.into_iter().flatten())
        });
        size_with_meta::<Self>(&self.meta) + spec
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

impl Record for DirectoryCopy<Access> {
    const COLLECTION: Collection = Collection::Access;

    fn read(object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        Some(decode_bounded(object, id?, |object, id| Self {
            meta: Meta::decode(object, id),
            spec: Access::decode(object),
        }))
    }

    fn size(&self) -> usize {
        let spec = self.spec.as_ref().map_or(0, |Access { groups, providers, login, .. }| {
            let allowed = providers.values().flat_map(|provider| &provider.allowed_groups);
            size_of_names(groups.iter().chain(providers.keys()).chain(allowed))
                + json!(login).to_string().len()
        });
        size_with_meta::<Self>(&self.meta) + spec
    }

    fn meta(&self) -> Option<&Meta> {
        Some(&self.meta)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_user_is_kept_whole_only_with_a_mirrors_label_and_never_passes_for_a_disabled_one() {
        let read = |labels, groups: usize| {
            let fields =
                json!({"metadata": {"labels": labels}, "enabled": true, "groups": vec!["group"; groups]});
            UserCopy::read(&Object::named("u", fields), Some(&"c-1".parse().unwrap())).unwrap()
        };
        let ranchers = json!({"cattle.io/creator": "norman"});
        assert_eq!(read(&ranchers, 5000).fields().profile().unwrap().groups.len(), 5000);
        let unlabelled = json!({});
        for copy in [read(&unlabelled, 5000), read(&ranchers, 200_000)] {
            assert!(
                copy.size() < 1024 && copy.fields().enabled().is_none() && copy.fields().profile().is_none()
            );
        }
    }
}
