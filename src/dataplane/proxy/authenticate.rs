//! The first two stages: authenticating the caller, and applying the caller's limits.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, Method, header::AUTHORIZATION};
use tokio::time::timeout;

use super::state::Exchange;
use crate::{
    common::{
        identity::{Claims, is_impersonation},
        refusal::{Reason, Refusal},
    },
    dataplane::authn::Caller,
    net::request::{bearer::bearer_token, has_whole_escapes},
};

/// The maximum number of header lines, which allows several hundred `--as-group` values.
pub const MAX_HEADER_LINES: usize = 1100;
/// How long a request waits for another request on its connection to authenticate, when the unauthenticated
/// connection has too many in flight.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A request whose caller has been authenticated. Only [`authenticate`] creates this type.
pub(super) struct Authenticated {
    exchange: Box<Exchange>,
    caller: Caller,
}

impl Authenticated {
    pub fn into_parts(self) -> (Box<Exchange>, Caller) {
        (self.exchange, self.caller)
    }
}

pub(super) async fn authenticate(exchange: Box<Exchange>) -> Result<Authenticated, Refusal> {
    let Exchange { head, snapshot, peer, now, audit, .. } = &*exchange;
    if peer.account.is_largest_consumer() && head.headers.contains_key(AUTHORIZATION) {
        // A controller opens all its watches at once, and the first of them is about to authenticate.
        let _ = Box::pin(timeout(LOGIN_TIMEOUT, peer.account.authenticated())).await;
    }
    check_form(&exchange)?;
    let authenticator = snapshot.authenticator()?;
    let token = bearer_token(&head.headers)?;
    let certificate = peer.certificate.beside(token.is_some(), &snapshot.tls.clients, now.wall)?;
    let credential = authenticator.authenticate(token.as_deref(), certificate, *now).await?;
    if let Some(audit) = audit {
        audit.authenticated(&credential);
    }
    let acting_as = acting_as(&head.headers)?;
    if let (Some(audit), Some(target)) = (audit, &acting_as) {
        audit.impersonating(target);
    }
    let caller = authenticator.let_in(credential, acting_as, *now)?;
    exchange.worker.proxy.metrics.authenticated(caller.credential().counted_kind());
    Ok(Authenticated { exchange, caller })
}

/// Returns the user whom the caller asks to impersonate, if any.
fn acting_as(headers: &HeaderMap) -> Result<Option<Arc<Claims>>, Refusal> {
    if !headers.keys().any(is_impersonation) {
        return Ok(None);
    }
    let target = Claims::to_impersonate(headers)
        .map_err(|problem| Refusal::new(Reason::BadRequest, format!("cannot impersonate: {problem}")))?;
    Ok(Some(Arc::new(target)))
}

/// Checks the parts of the request that can be refused before authentication.
fn check_form(Exchange { head, peer, snapshot, .. }: &Exchange) -> Result<(), Refusal> {
    let limits = &snapshot.limits;
    if peer.account.is_largest_consumer() {
        let message = "too many requests at once on a connection that has not authenticated";
        return Err(Refusal::new(Reason::Overloaded, message).retry_soon());
    }
    if head.headers.len() > MAX_HEADER_LINES {
        return Err(Refusal::new(
            Reason::HeadersTooLarge,
            format!("there are more than {MAX_HEADER_LINES} headers"),
        ));
    }
    if head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
        > limits.max_header_bytes
    {
        let message =
            format!("the headers are over {} bytes (limits.maxHeaderBytes)", limits.max_header_bytes);
        return Err(Refusal::new(Reason::HeadersTooLarge, message));
    }
    // CONNECT asks for a tunnel to another host, and TRACE would echo the proxy's credential.
    if matches!(head.method, Method::CONNECT | Method::TRACE) {
        return Err(Refusal::new(Reason::MethodNotAllowed, format!("{} is not forwarded", head.method)));
    }
    let path = head.uri.path();
    if !path.starts_with('/') || !has_whole_escapes(path) {
        return Err(Refusal::new(Reason::BadRequest, "the request's target is not a well-formed path"));
    }
    Ok(())
}

pub(super) fn limit(request: Result<Authenticated, Refusal>) -> Result<Authenticated, Refusal> {
    let request = request?;
    let Authenticated { exchange, caller } = &request;
    let account = &exchange.peer.account;
    account.check_capacity(|| caller.owner())?;
    account.authenticate(|| caller.owner())?;
    if let Some(rate_limit) = &exchange.snapshot.rate_limit {
        rate_limit.check(caller)?;
    }
    Ok(request)
}
