//! The stage that decides which identity the apiserver receives, and that authorizes `--as`.

use http::HeaderValue;

use super::{authenticate::Authenticated, state::Exchange};
use crate::{
    apiserver::upstream::Delegation,
    common::{
        identity::{Claims, Identity, REVIEWS_IN_FLIGHT},
        refusal::Refusal,
    },
    dataplane::authn::{Caller, Credential},
    net::budget::costs,
};

/// A request that may be forwarded. Only [`impersonate`] creates this type.
pub(super) struct Authorized {
    exchange: Box<Exchange>,
    caller: Caller,
    route: Forwarding,
}

/// The credential with which a request is forwarded.
pub(super) enum Forwarding {
    Delegated(Delegation),
    /// The request is sent with the caller's own `Authorization`.
    PassedThrough(HeaderValue),
}

impl Authorized {
    pub fn into_parts(self) -> (Box<Exchange>, Caller, Forwarding) {
        (self.exchange, self.caller, self.route)
    }
}

pub(super) async fn impersonate(request: Authenticated) -> Result<Authorized, Refusal> {
    let (mut exchange, caller) = request.into_parts();
    let target = caller.acting_as().map(|target| Box::new(Claims::clone(target)));
    if target.is_some() {
        exchange.charge.grow(3 * costs::headers(&exchange.head.headers));
    }
    let route = match caller.credential() {
        Credential::Known { identity, .. } => {
            Forwarding::Delegated(delegate(&exchange, identity, target).await?)
        }
        Credential::Passthrough(token) => Forwarding::PassedThrough(token.authorization.clone()),
    };
    Ok(Authorized { exchange, caller, route })
}

async fn delegate(
    exchange: &Exchange,
    identity: &Identity,
    target: Option<Box<Claims>>,
) -> Result<Delegation, Refusal> {
    let snapshot = &exchange.snapshot;
    let caller =
        snapshot.only_groups.as_ref().map_or_else(|| identity.clone(), |filter| identity.narrowed(filter));
    Ok(match (&snapshot.front_proxy, target) {
        (Some(front), acting_as) => Delegation::FrontProxy { front: front.clone(), caller, acting_as },
        (None, None) => Delegation::Impersonating(caller),
        (None, Some(target)) => {
            // Each review needs a connection and several copies of the caller's groups.
            let review = costs::UPSTREAM_CONNECTION + 4 * caller.header_count() * costs::HEADER_LINE;
            let _reviews =
                exchange.peer.account.charge(review * target.header_count().min(REVIEWS_IN_FLIGHT));
            Delegation::Impersonating(
                Box::pin(caller.impersonate(*target, &exchange.worker.proxy.reviewer)).await?,
            )
        }
    })
}
