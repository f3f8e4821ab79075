//! The stage that reviews `--as`.

use super::{authenticate::Authenticated, exchange::Exchange};
use crate::{
    authn::Caller,
    budget::costs,
    identity::{Claims, Identity, REVIEWS_IN_FLIGHT, is_impersonation},
    refusal::{Reason, Refusal},
};

/// A request that may be forwarded. Only [`impersonate`] makes one.
pub(super) struct Authorized {
    exchange: Box<Exchange>,
    caller: Caller,
    acting_as: Option<Identity>,
}

impl Authorized {
    /// The request, its caller, and whom RBAC has allowed them to act as, if they asked.
    pub fn into_parts(self) -> (Box<Exchange>, Caller, Option<Identity>) {
        (self.exchange, self.caller, self.acting_as)
    }
}

pub(super) async fn impersonate(request: Authenticated) -> Result<Authorized, Refusal> {
    let (mut exchange, caller) = request.into_parts();
    let headers = &exchange.head.headers;
    let Some(identity) = caller.identity().filter(|_| headers.keys().any(is_impersonation)) else {
        return Ok(Authorized { exchange, caller, acting_as: None });
    };
    let target = Claims::to_impersonate(headers)
        .map_err(|problem| Refusal::new(Reason::BadRequest, format!("cannot impersonate: {problem}")))?;
    if let Some(trail) = &exchange.trail {
        trail.impersonating(identity, &target);
    }
    // Each review has a connection, and several copies of the caller's groups.
    let review = costs::UPSTREAM_CONNECTION + 4 * identity.header_count() * costs::HEADER_LINE;
    let values = 1 + target.groups().len() + target.extra().len() + usize::from(target.uid().is_some());
    let _reviews = exchange.peer.account.charge(review * values.min(REVIEWS_IN_FLIGHT));
    exchange.charge.grow(2 * costs::headers(headers));
    let acting_as = Box::pin(identity.impersonate(target, &exchange.worker.proxy.reviewer)).await?;
    Ok(Authorized { exchange, caller, acting_as: Some(acting_as) })
}
