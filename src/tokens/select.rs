//! Selecting the tokens that `token revoke --user` and `token prune` delete.

use jiff::Timestamp;

use super::list::{ListError, all_tokens, keep_users};
use crate::rancher::{
    TokenName,
    ace::{AceApi, Inventory, People, Token},
};

#[derive(Debug, thiserror::Error)]
pub enum SelectError {
    #[error(transparent)]
    List(#[from] ListError),
    #[error("{0}")]
    Unknown(String),
}

/// Returns a description of the user that `typed` refers to, and that user's tokens.
pub async fn of_user(ace: &AceApi, typed: &str) -> Result<(String, Vec<TokenName>), SelectError> {
    let mut inventory = all_tokens(ace).await?;
    let people = People::list(ace).await;
    if let Some(unknown) = keep_users(&mut inventory, &people, typed)? {
        return Err(SelectError::Unknown(unknown));
    }
    let user = inventory.tokens.values().next().map_or(typed, |token| &token.record.user);
    Ok((people.describe(user), names(&inventory, |_| true)))
}

/// Returns the expired tokens that `token create` made. A mirror removes its own expired tokens.
pub async fn expired_local(ace: &AceApi) -> Result<Vec<TokenName>, ListError> {
    let inventory = all_tokens(ace).await?;
    let now = Timestamp::now();
    Ok(names(&inventory, |token| token.is_local && token.expires_at.is_some_and(|end| end <= now)))
}

fn names(inventory: &Inventory, is_wanted: impl Fn(&Token) -> bool) -> Vec<TokenName> {
    let wanted = inventory.tokens.values().filter(|token| is_wanted(&token.record));
    let mut names: Vec<_> = wanted.map(|token| TokenName::of(&token.record)).collect();
    names.sort();
    names
}
