//! Tokens that the proxy passes through for the apiserver to authenticate.

use std::{sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::authentication::v1::{SelfSubjectReview, UserInfo};

use super::jwt::Digest;
use crate::{
    apiserver::upstream::{Forwarder, Outbound},
    common::{
        identity::{ANONYMOUS_USER, Claims, ExtraKey, IdentityError, Name},
        refusal::{Reason, Refusal},
    },
    net::request::CallersImpersonation,
};

/// How long a SelfSubjectReview's result is cached. The apiserver still authenticates each request itself, so
/// this does not extend the life of a revoked token.
const REVIEW_LIFETIME: Duration = Duration::from_mins(1);
const MAX_CACHED_BYTES: u64 = 8 << 20;
/// The approximate size of a cache entry, excluding its claims.
const ENTRY_BYTES: usize = 256;
const MAX_REVIEW_BYTES: usize = 1 << 20;

/// A token that is passed through, and the user that the apiserver authenticated it as.
#[derive(Clone)]
pub struct PassedThrough {
    pub authorization: HeaderValue,
    pub claims: Arc<Claims>,
}

/// A cache of the user behind each passed-through token, so that locks, limits and the audit log apply to
/// that user.
pub struct Passthrough {
    forwarder: Forwarder,
    reviews: moka::future::Cache<Digest, Arc<Claims>>,
}

impl Passthrough {
    pub fn new(forwarder: Forwarder) -> Self {
        let weight = |claims: &Claims| (ENTRY_BYTES + claims.footprint()).try_into().unwrap_or(u32::MAX);
        let reviews = moka::future::Cache::builder()
            .max_capacity(MAX_CACHED_BYTES)
            .time_to_live(REVIEW_LIFETIME)
            .weigher(move |_, claims: &Arc<Claims>| weight(claims))
            .build();
        Self { forwarder, reviews }
    }

    /// Identifies the holder of `token`. Concurrent requests share one review, and a refusal is not cached.
    pub async fn identify(&self, token: &str) -> Result<PassedThrough, Refusal> {
        // The apiserver splits the header at white space, and would treat an empty first part as no
        // credential.
        if token.contains(char::is_whitespace) {
            return Err(Refusal::new(Reason::ForeignToken, "the bearer token holds white space"));
        }
        let mut authorization = HeaderValue::try_from(format!("Bearer {token}"))
            .map_err(|_| Refusal::new(Reason::ForeignToken, "the bearer token holds control characters"))?;
        authorization.set_sensitive(true);
        let claims = self.reviews.try_get_with(Digest::of(token), self.review(&authorization)).await;
        Ok(PassedThrough { claims: claims.map_err(Arc::unwrap_or_clone)?, authorization })
    }

    async fn review(&self, authorization: &HeaderValue) -> Result<Arc<Claims>, Refusal> {
        let mut request = Outbound::self_subject_review();
        let response = self
            .forwarder
            .pass_through(authorization, &CallersImpersonation::default(), &mut request)
            .await?;
        match response.status() {
            StatusCode::UNAUTHORIZED => return Err(refused_by_apiserver()),
            status if !status.is_success() => return Err(review_failed(&format!("answers {status}"))),
            _ => {}
        }
        let body = Limited::new(response.into_body(), MAX_REVIEW_BYTES).collect().await.ok();
        let review = body.and_then(|body| serde_json::from_slice::<SelfSubjectReview>(&body.to_bytes()).ok());
        let user = review
            .and_then(|review| review.status?.user_info)
            .ok_or_else(|| review_failed("names no user"))?;
        if user.username.as_deref() == Some(ANONYMOUS_USER) {
            return Err(refused_by_apiserver());
        }
        to_claims(user).map(Arc::new).map_err(|error| Refusal::new(Reason::BadIdentity, error.to_string()))
    }
}

pub fn refused_by_apiserver() -> Refusal {
    Refusal::new(Reason::ForeignToken, "the token was passed through, and the apiserver refused it")
}

fn review_failed(answer: &str) -> Refusal {
    let message = format!(
        "cannot learn whose token this is: asked for a SelfSubjectReview, the apiserver {answer}. Passthrough needs \
         Kubernetes 1.28 or later, and every user must be allowed to create selfsubjectreviews"
    );
    Refusal::new(Reason::ReviewFailed, message)
}

/// Converts the apiserver's answer to claims. These claims are never forwarded, so a group that no lock could
/// name is omitted.
fn to_claims(user: UserInfo) -> Result<Claims, IdentityError> {
    let groups = user.groups.iter().flatten().map(|group| group.trim());
    let groups = groups.filter(|group| Name::new("group", group).is_ok());
    let mut claims = Claims::new(user.username.unwrap_or_default().trim(), groups)?;
    if let Some(uid) = user.uid.filter(|uid| Name::new("uid", uid).is_ok()) {
        claims = claims.with_uid(&uid)?;
    }
    for (key, values) in user.extra.unwrap_or_default() {
        if let Ok(key) = ExtraKey::new(&key) {
            claims = values.iter().fold(claims, |claims, value| claims.with_description(key.clone(), value));
        }
    }
    Ok(claims)
}
