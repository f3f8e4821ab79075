//! A cache with no apiserver behind it, for benchmarks.

use std::convert::Infallible;

use tokio::{sync::watch::Sender, task::JoinSet};

use super::{bookkeeping::Bookkeeper, lookup::Lookups, store::TokenCache, table::Table};
use crate::{
    k8s::Sink,
    rancher::ace::{Record, SecretHash, Token, User},
};

impl TokenCache {
    pub fn detached() -> Self {
        let silence = |_| std::future::pending::<Result<http::Response<kube::client::Body>, Infallible>>();
        let (client, namespace, changes) =
            (kube::Client::new(tower::service_fn(silence), ""), Default::default(), Sender::new(()));
        let (bookkeeper, writer) = Bookkeeper::new(&client, &namespace, Table::new(&namespace, &changes));
        Self {
            tokens: Table::new(&namespace, &changes),
            hashes: Table::new(&namespace, &changes),
            users: Table::new(&namespace, &changes),
            lookups: Lookups::new(client, namespace),
            bookkeeper,
            changes,
            max_age: Sender::default(),
            _tasks: JoinSet::from_iter([writer]),
        }
    }

    /// `token` and `user` are JSON.
    pub fn insert(&self, name: &str, token: &str, hash: &str, (user_name, user): (&str, &str)) {
        self.tokens.apply(name, Token::decode(name, token.as_bytes()));
        self.hashes.apply(name, hash.parse().ok().map(|hash| SecretHash(std::sync::Arc::new(hash))));
        self.users.apply(user_name, User::decode(user_name, user.as_bytes()));
        self.tokens.confirmed();
        self.hashes.confirmed();
        self.users.confirmed();
    }
}
