//! The fixture for `benches/authenticate.rs`. It is compiled only with the `bench` feature, and is not a
//! public API.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use serde_json::json;
use tokio::sync::watch;

use crate::{
    apiserver::{
        client::{Client, Object},
        upstream::Upstream,
    },
    common::{config::Limits, util::clock::Now},
    dataplane::authn::{Authenticator, LockCache, RancherTokens, SlowHashes, TokenCache},
    resources::rancher::{
        Hash,
        ace::{AceApi, Token, TokenSecret},
    },
};

/// A secret of the same length as Rancher's.
pub const SECRET: &str = "examplebcdfghjklmnpqrstvwxz2456789examplebcdfghjklmnpq";

/// An authenticator over generated tokens, ten for each user.
pub struct Fixture {
    authenticator: Authenticator,
    bearer: String,
}

impl Fixture {
    /// Creates `count` tokens, and `locks` locks on other users, groups and tokens. The caller must have
    /// entered a current-thread runtime and must not run it, so that the caches' watches never start.
    pub fn new(count: usize, locks: usize) -> Self {
        let ace = AceApi { client: Client::new(&Upstream::detached()), namespace: Default::default() };
        let changes = watch::Sender::new(());
        let lock_cache = LockCache::start(&ace, Duration::MAX, changes.clone());
        lock_cache.watches.assume_current();
        for (number, kind) in (0..locks).zip(["user", "group", "token"].iter().cycle()) {
            let name = format!("locked-{number}");
            lock_cache.insert(&Object::named(&name, json!({"spec": {*kind: name}})));
        }
        let cache = TokenCache::start(&ace, Duration::MAX, changes, &Arc::default());
        cache.watches.assume_current();
        for number in 0..count {
            let name = format!("kubeconfig-{number:09}");
            let user = format!("u-{:09}", number / 10);
            cache.insert(&[
                Object::named(&name, Token::encode(&user, true, "2999-01-01T00:00:00Z")),
                Object::named(&name, TokenSecret::encode(&Hash::encode_sha3(SECRET))),
                Object::named(
                    &user,
                    json!({
                        "enabled": true,
                        "groups": ["github_org://1", "github_team://12"],
                        "extraByProvider": {"github": {"principalid": ["github_user://7"], "username": ["Jo"]}},
                    }),
                ),
            ]);
        }
        let tokens = RancherTokens {
            cache: Arc::new(cache),
            slow_hashes: Arc::new(SlowHashes::new(&Limits::default())),
        };
        let authenticator = Authenticator {
            tokens,
            issuers: Arc::default(),
            sign_in: None,
            passthrough: None,
            locks: lock_cache,
            settings: Default::default(),
        };
        Self { authenticator, bearer: format!("kubeconfig-{:09}:{SECRET}", count / 2) }
    }

    /// Runs everything that a request's token goes through, from reading the clocks to the lock check.
    pub fn authenticate(&self) -> bool {
        let now = Now::read();
        let result = self.authenticator.authenticate(Some(&self.bearer), None, now).now_or_never();
        result
            .and_then(Result::ok)
            .is_some_and(|credential| self.authenticator.let_in(credential, None, now).is_ok())
    }
}
