//! The optional limit on requests per user.

use std::num::NonZeroU32;

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};

use crate::{
    common::{
        config::Limits,
        refusal::{Reason, Refusal},
    },
    dataplane::authn::Caller,
    net::budget::Owner,
};

pub struct RateLimit {
    per_second: NonZeroU32,
    burst: NonZeroU32,
    buckets: DefaultKeyedRateLimiter<Owner>,
}

impl RateLimit {
    pub fn new(limits: &Limits) -> Option<Self> {
        let per_second = limits.requests_per_second_per_user?;
        let burst = limits.burst_per_user.unwrap_or(per_second.saturating_add(per_second.get()));
        Some(Self {
            per_second,
            burst,
            buckets: RateLimiter::keyed(Quota::per_second(per_second).allow_burst(burst)),
        })
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.per_second, self.burst) == (other.per_second, other.burst)
    }

    /// Removes the buckets that are full again, to free their memory.
    pub fn forget_idle(&self) {
        self.buckets.retain_recent();
    }

    pub(super) fn check(&self, caller: &Caller) -> Result<(), Refusal> {
        self.buckets.check_key(&caller.owner()).map_err(|_| {
            let message =
                format!("too many requests: the rate limit is {} a second for each user", self.per_second);
            Refusal::new(Reason::RateLimited, message).retry_soon()
        })
    }
}
