//! A user as the audit log describes them.

use std::sync::Arc;

use serde::Serialize;

use super::{admitted::Identity, claims::Claims};

/// A Kubernetes `UserInfo` for the audit log. Unlike an [`Identity`], a `UserInfo` cannot be used to send a
/// request.
#[derive(Serialize)]
#[serde(transparent)]
pub struct UserInfo(Identity);

impl UserInfo {
    pub fn name(&self) -> &str {
        self.0.user().as_str()
    }

    /// Returns the user whom this user asks to impersonate, whether or not the impersonation is allowed.
    pub fn impersonating(&self, target: &Claims) -> Self {
        Self(self.0.acting_as(target.clone()))
    }
}

impl From<Identity> for UserInfo {
    fn from(identity: Identity) -> Self {
        Self(identity)
    }
}

impl From<Arc<Claims>> for UserInfo {
    fn from(claims: Arc<Claims>) -> Self {
        Self(Identity::of(claims, None))
    }
}
