//! Reading one token from the apiserver after a cache miss. The rate is limited, so that guessed tokens
//! cannot overload the apiserver.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{
    apiserver::client::ApiError,
    common::{
        refusal::{Reason, Refusal},
        telemetry::Metrics,
        util::names::is_dns_subdomain,
    },
    resources::rancher::ace::{AceApi, TokenEntry},
};

const PER_SECOND: NonZeroU32 = NonZeroU32::new(20).expect("not zero");
/// The cost of a lookup for a cached name. Such a lookup makes three reads, and rarely finds a new token.
const COST_IF_KNOWN: NonZeroU32 = NonZeroU32::new(3).expect("not zero");
/// How long a caller waits for a lookup.
const TIMEOUT: Duration = Duration::from_secs(5);

type Found = Result<TokenEntry, Refusal>;
type Lookup = WeakShared<BoxFuture<'static, Found>>;

pub(super) struct Lookups {
    ace: AceApi,
    metrics: Arc<Metrics>,
    budget: DefaultDirectRateLimiter,
    /// The lookups that a request is waiting for. A result is never cached, because a missing token may be
    /// created at any moment.
    in_flight: Mutex<Vec<(Box<str>, Lookup)>>,
}

impl Lookups {
    pub(super) fn new(ace: AceApi, metrics: Arc<Metrics>) -> Self {
        let budget = RateLimiter::direct(Quota::per_second(PER_SECOND));
        Self { ace, metrics, budget, in_flight: Mutex::default() }
    }

    /// Reads the token. Returns `None` if the rate limit is reached, or if `name` is not a valid object name.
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
                    let cost = if is_known { COST_IF_KNOWN } else { NonZeroU32::MIN };
                    if !matches!(self.budget.check_n(cost), Ok(Ok(()))) {
                        self.metrics.cache_lookups.inc(["throttled"]);
                        return None;
                    }
                    let lookup =
                        read(self.ace.clone(), name.to_owned(), self.metrics.clone()).boxed().shared();
                    in_flight.extend(lookup.downgrade().map(|weak| (name.into(), weak)));
                    lookup
                }
            }
        };
        Some(lookup.await)
    }
}

async fn read(ace: AceApi, name: String, metrics: Arc<Metrics>) -> Found {
    let unavailable = |detail: String| {
        let message =
            "the token cannot be checked: the apiserver is unreachable, or refuses the proxy's credential";
        Refusal::new(Reason::CacheUnavailable, message).with_detail(detail)
    };
    let found = match timeout(TIMEOUT, ace.read_entry(&name)).await {
        Ok(read) => read.map_err(|error| unavailable(error.to_string())),
        Err(_) => Err(unavailable(ApiError::Silent(TIMEOUT).to_string())),
    };
    metrics.cache_lookups.inc([match &found {
        Ok(TokenEntry { token: Some(_), .. }) => "found",
        Ok(_) => "missing",
        Err(_) => "failed",
    }]);
    found
}
