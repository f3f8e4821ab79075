//! Asking the apiserver what a user may do, with SubjectAccessReviews.

use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use serde::Serialize;
use serde_json::{Value, json};

use super::{error::ApiError, rest::Client};
use crate::common::identity::Authorizer;

const REVIEWS_PATH: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
const SELF_REVIEWS_PATH: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// A client that can only create access reviews. Unlike a [`Client`], it is safe to use while handling a
/// caller's request.
pub struct Reviewer(Client);

impl Reviewer {
    pub fn new(client: Client) -> Self {
        Self(client)
    }

    /// Returns whether the client's own credential may do what the `resourceAttributes` describe.
    pub async fn allows_self(&self, attributes: impl Serialize) -> Result<bool, ApiError> {
        self.review_self(json!({"resourceAttributes": attributes})).await
    }

    /// Returns whether the client's own credential may use `verb` on a non-resource `path`.
    pub async fn allows_self_on_path(&self, verb: &str, path: &str) -> Result<bool, ApiError> {
        self.review_self(json!({"nonResourceAttributes": {"verb": verb, "path": path}})).await
    }

    async fn review_self(&self, spec: Value) -> Result<bool, ApiError> {
        let review = json!({"spec": spec});
        Ok(self.0.post::<Value>(SELF_REVIEWS_PATH, &review).await?["status"]["allowed"] == true)
    }
}

impl Authorizer for Reviewer {
    type Error = ApiError;

    async fn allows(&self, spec: SubjectAccessReviewSpec) -> Result<bool, ApiError> {
        let review = SubjectAccessReview { spec, ..Default::default() };
        match self.0.post::<SubjectAccessReview>(REVIEWS_PATH, &review).await {
            Ok(answer) => Ok(answer.status.is_some_and(|status| status.allowed)),
            // The caller sees this error, and a plugin's error text is only for the operator.
            Err(ApiError::Credential(_)) => {
                Err(ApiError::Failed("the proxy's own credential is at fault".into()))
            }
            Err(error) => Err(error),
        }
    }
}
