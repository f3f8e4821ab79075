//! A user as the audit log describes them.

use std::sync::Arc;

use serde::Serialize;

use super::{admitted::Identity, claims::Claims};

/// A Kubernetes `UserInfo`. Unlike an [`Identity`], it gives no right to send a request for the user.
#[derive(Serialize)]
#[serde(transparent)]
pub struct UserInfo(Identity);

impl UserInfo {
    pub fn name(&self) -> &str {
        self.0.user().as_str()
    }

    /// The user whom this one asks to impersonate, whether or not they may.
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
