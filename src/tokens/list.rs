//! What may be shown of each token.

use jiff::Timestamp;
use serde::Serialize;

use super::objects::{ApiError, Object, Objects};
use crate::rancher::ace::{Token, parse_time};

/// Of the token's own record. Whether its Secret and its user are in order is for `doctor` to say.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub name: String,
    pub user: Option<String>,
    /// `active`, `expired`, `disabled` or `malformed`.
    pub state: &'static str,
    pub problem: Option<String>,
    pub expires_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    pub created_at: Option<Timestamp>,
    pub managed_by: Option<String>,
}

/// In order of name.
pub async fn list(objects: &Objects, user: Option<&str>) -> Result<Vec<Summary>, ApiError> {
    let (mut summaries, now) = (Vec::new(), Timestamp::now());
    let wanted = |summary: &Summary| user.is_none() || summary.user.as_deref() == user;
    objects
        .for_each::<Token>(|object| summaries.extend(Some(Summary::of(&object, now)).filter(wanted)))
        .await?;
    summaries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(summaries)
}

impl Summary {
    fn of(object: &Object, now: Timestamp) -> Self {
        let token = object.decode::<Token>();
        let problem = match &token {
            None => Some("it cannot be read".to_owned()),
            Some(Token { inline_hash: Some(Err(error)), .. }) => {
                Some(format!("its hash is unusable: {error}"))
            }
            Some(token) => token.defect.map(String::from),
        };
        let expires_at = token.as_ref().and_then(|token| token.expires_at);
        let state = match &token {
            _ if problem.is_some() => "malformed",
            Some(token) if !token.enabled => "disabled",
            _ if expires_at.is_some_and(|end| end <= now) => "expired",
            _ => "active",
        };
        Self {
            name: object.metadata.name.clone(),
            user: token.map(|token| token.user.into_string()).filter(|user| !user.is_empty()),
            state,
            problem,
            expires_at,
            last_used_at: object.fields()["lastUsedAt"].as_str().and_then(parse_time),
            created_at: object.metadata.creation_timestamp,
            managed_by: object.managed_by().map(String::from),
        }
    }
}
