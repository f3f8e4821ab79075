//! JWTs, judged by a Kubernetes `AuthenticationConfiguration`.

use std::{path::Path, sync::Arc};

use jiff::Timestamp;

use crate::{files::Files, identity::Claims, status::Refusal};

#[derive(Debug, thiserror::Error)]
#[error("authentication.configFile is not built yet")]
pub struct LoadError;

/// A JWT that passed.
pub struct Verified {
    pub claims: Arc<Claims>,
    pub expires_at: Timestamp,
}

/// One version of the file. Every reload builds a new one.
#[derive(Default)]
pub struct Issuers;

impl Issuers {
    /// Reads the file through `files`. Contacts nothing. Keys carry over from `previous` where an issuer is unchanged.
    pub fn load(_path: &Path, _files: &mut Files, _previous: Option<&Self>) -> Result<Self, LoadError> {
        Err(LoadError)
    }

    /// Starts fetching keys in the background on the current runtime, until this is dropped.
    pub fn start(&self) {}

    /// `None` if the token does not name one of these issuers, and so may be passed through.
    pub async fn verify(&self, _token: &str, _now: Timestamp) -> Option<Result<Arc<Verified>, Refusal>> {
        None
    }

    /// For an open stream: what this version of the file makes of a token that any version verified.
    /// Called for every open stream on every change, so it is quick where `self` did the verifying.
    pub fn recheck(&self, verified: &Verified) -> Result<Arc<Claims>, Refusal> {
        Ok(verified.claims.clone())
    }
}
