//! The stage that decides which identity the apiserver receives, and that authorizes `--as`.

use std::sync::Arc;

use http::HeaderValue;

use super::{authenticate::Authenticated, state::Exchange};
use crate::{
    apiserver::upstream::FrontProxy,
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
    /// The proxy impersonates the identity with its own credential. If the caller used `--as`, this is the
    /// authorized target.
    Impersonating(Identity),
    /// The proxy acts as a front proxy. The apiserver authorizes `acting_as` with the caller's own permissions.
    FrontProxy { front: Arc<FrontProxy>, caller: Identity, acting_as: Option<Box<Claims>> },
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
        Credential::Known { identity, .. } => delegate(&exchange, identity, target).await?,
        Credential::Passthrough(token) => Forwarding::PassedThrough(token.authorization.clone()),
    };
    Ok(Authorized { exchange, caller, route })
}

async fn delegate(
    exchange: &Exchange,
    identity: &Identity,
    target: Option<Box<Claims>>,
) -> Result<Forwarding, Refusal> {
    let snapshot = &exchange.snapshot;
    let caller =
        snapshot.only_groups.as_ref().map_or_else(|| identity.clone(), |selector| selector.apply(identity));
    Ok(match (&snapshot.front_proxy, target) {
        (Some(front), acting_as) => Forwarding::FrontProxy { front: front.clone(), caller, acting_as },
        (None, None) => Forwarding::Impersonating(caller),
        (None, Some(target)) => {
            // Each review needs a connection and several copies of the caller's groups.
            let review = costs::UPSTREAM_CONNECTION + 4 * caller.claims().header_count() * costs::HEADER_LINE;
            let _reviews =
                exchange.peer.account.charge(review * target.header_count().min(REVIEWS_IN_FLIGHT));
            Forwarding::Impersonating(
                Box::pin(caller.impersonate(*target, &exchange.worker.proxy.reviewer)).await?,
            )
        }
    })
}
