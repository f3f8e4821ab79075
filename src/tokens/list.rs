//! What may be shown of each token.

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    k8s::ApiError,
    rancher::ace::{AceApi, Fault, Inventory, Stored, Token, UnreadableResource},
};

#[derive(Debug, thiserror::Error)]
pub enum ListError {
    #[error(
        "the CRD for clusterauthtokens is not installed: start `ace-proxy serve` with ACE on, or run `ace-proxy crds | kubectl apply -f -`"
    )]
    NoCrd,
    #[error(transparent)]
    Api(ApiError),
}

/// One row of `token list`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub user: Option<String>,
    /// `active` exactly if the proxy takes the token, `unknown` if that cannot be told, or else its fault's state.
    pub state: &'static str,
    /// What is wrong, where the state does not say it all.
    pub problem: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
    pub managed_by: Option<String>,
}

pub struct Listing {
    /// In order of name.
    pub tokens: Vec<Summary>,
    /// Why the tokens could be judged only by their own records.
    pub unreadable: Option<UnreadableResource>,
}

pub async fn list(ace: &AceApi, user: Option<&str>, allow_reserved: &[String]) -> Result<Listing, ListError> {
    let mut inventory = Inventory::of_tokens(ace).await.map_err(|error| match error.cause {
        cause if cause.is(StatusCode::NOT_FOUND) => ListError::NoCrd,
        cause => ListError::Api(cause),
    })?;
    inventory.tokens.retain(|_, token| user.is_none_or(|user| *token.record.user == *user));
    let unreadable = match inventory.tokens.is_empty() {
        true => None,
        false => inventory.complete(ace).await.err(),
    };
    let now = Timestamp::now();
    let mut tokens = Vec::new();
    for stored in inventory.tokens.values() {
        let (faults, otherwise) = match unreadable {
            Some(_) => (stored.record.faults(now), "unknown"),
            None => (
                inventory.entry(&stored.record).judge(allow_reserved, now).err().unwrap_or_default(),
                "active",
            ),
        };
        tokens.push(Summary::new(stored, faults.first(), otherwise));
    }
    tokens.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(Listing { tokens, unreadable })
}

impl Summary {
    fn new(stored: &Stored<Token>, fault: Option<&Fault>, otherwise: &'static str) -> Self {
        let token = &stored.record;
        let needs_words = |fault: &&Fault| !matches!(fault, Fault::TokenDisabled | Fault::Expired(_));
        Self {
            name: token.name.as_str().into(),
            user: Some(token.user.to_string()).filter(|user| !user.is_empty()),
            state: fault.map_or(otherwise, Fault::state),
            problem: fault.filter(needs_words).map(Fault::to_string),
            expires_at: token.expires_at,
            last_used_at: stored.last_used_at,
            created_at: stored.created_at,
            managed_by: stored.managed_by.as_deref().map(String::from),
        }
    }
}
