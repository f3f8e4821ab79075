//! Asking the apiserver for one token, at a rate that guesses cannot raise.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::Request;
use kube::Client;
use parking_lot::Mutex;

use super::store::Entry;
use crate::{
    config::Namespace,
    rancher::ace::{Record, SecretHash, Token, User},
    refusal::{Reason, Refusal},
    telemetry::METRICS,
    upstream::describe,
    util::names::is_dns_subdomain,
};

const PER_SECOND: NonZeroU32 = NonZeroU32::new(20).expect("not zero");
/// A wrong secret for a known name makes three reads, and is seldom a new token: it pays for all three.
const COST_IF_KNOWN: NonZeroU32 = NonZeroU32::new(3).expect("not zero");
const TIMEOUT: Duration = Duration::from_secs(5);

type Found = Result<Entry, Refusal>;
type Lookup = WeakShared<BoxFuture<'static, Found>>;

pub(super) struct Lookups {
    reader: Arc<Reader>,
    budget: DefaultDirectRateLimiter,
    /// Only while somebody waits. A "no such token" is never kept: it may be created next.
    in_flight: Mutex<Vec<(Box<str>, Lookup)>>,
}

struct Reader {
    client: Client,
    namespace: Namespace,
}

impl Lookups {
    pub(super) fn new(client: Client, namespace: Namespace) -> Self {
        let budget = RateLimiter::direct(Quota::per_second(PER_SECOND));
        Self { reader: Arc::new(Reader { client, namespace }), budget, in_flight: Mutex::default() }
    }

    /// `None` if the budget is spent, or no object can have this name.
    pub(super) async fn find(&self, name: &str, is_known: bool) -> Option<Found> {
        if !is_dns_subdomain(name) {
            return None;
        }
        let lookup = {
            let mut in_flight = self.in_flight.lock();
            in_flight.retain(|(_, lookup)| lookup.upgrade().is_some_and(|lookup| lookup.peek().is_none()));
            match in_flight
                .iter()
                .find(|(other, _)| **other == *name)
                .and_then(|(_, lookup)| lookup.upgrade())
            {
                Some(joined) => joined,
                None => {
                    self.spend(if is_known { COST_IF_KNOWN } else { NonZeroU32::MIN })?;
                    let lookup = self.reader.clone().find(name.to_owned()).boxed().shared();
                    in_flight.extend(lookup.downgrade().map(|weak| (name.into(), weak)));
                    lookup
                }
            }
        };
        Some(lookup.await)
    }

    fn spend(&self, cost: NonZeroU32) -> Option<()> {
        self.budget.check_n(cost).ok().and_then(Result::ok).or_else(|| {
            count("throttled");
            None
        })
    }
}

impl Reader {
    async fn find(self: Arc<Self>, name: String) -> Found {
        let read = tokio::time::timeout(TIMEOUT, self.read_entry(&name)).await;
        let found = read.unwrap_or_else(|_| Err("the apiserver did not answer".into()));
        count(match &found {
            Ok(Entry { token: Some(_), .. }) => "found",
            Ok(_) => "missing",
            Err(_) => "failed",
        });
        found.map_err(|why| {
            let message = "the token cannot be checked: the apiserver is unreachable, or refuses the proxy's credential";
            Refusal::new(Reason::CacheUnavailable, message).with_detail(why)
        })
    }

    async fn read_entry(&self, name: &str) -> Result<Entry, String> {
        let Some(token) = self.read::<Token>(name).await? else { return Ok(Entry::default()) };
        let hash = async {
            Ok(match &token.inline_hash {
                Some(inline) => inline.as_ref().ok().cloned(),
                None => self.read::<SecretHash>(name).await?.map(|secret| secret.0),
            })
        };
        let (hash, user) = tokio::try_join!(hash, self.read::<User>(&token.user))?;
        Ok(Entry { token: Some(Arc::new(token)), hash, user: user.map(Arc::new) })
    }

    async fn read<R: Record>(&self, name: &str) -> Result<Option<R>, String> {
        if !is_dns_subdomain(name) {
            return Ok(None);
        }
        let request = Request::get(format!("{}/{name}", R::RESOURCE.path(&self.namespace))).body(Vec::new());
        match self.client.request_text(request.map_err(|error| error.to_string())?).await {
            Ok(json) => Ok(R::decode(name, json.as_bytes())),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(describe(&error)),
        }
    }
}

fn count(result: &'static str) {
    METRICS.cache_lookups.get_or_create(&[("result", result)]).inc();
}
