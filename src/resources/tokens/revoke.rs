//! Selecting and deleting tokens and their Secrets. A user is kept, because Rancher or other tokens may need
//! the user.

use jiff::Timestamp;

use super::list::{ListError, all_tokens, keep_users};
use crate::{
    apiserver::client::{ApiError, Object, SECRETS},
    common::config::Namespace,
    resources::rancher::{
        TokenName,
        ace::{AceApi, Inventory, People, TOKENS, Token, TokenSecret},
        is_from_token_create,
    },
};

#[derive(Debug, thiserror::Error)]
pub enum RevokeError {
    #[error("there is no token named {0} in the namespace {1}; `ace-proxy token list` shows those there are")]
    Unknown(TokenName, Namespace),
    #[error("cannot revoke the token {0}: {1}")]
    Token(TokenName, ApiError),
    #[error("the token {0} no longer works, but its Secret could not be removed: {1}")]
    Secret(TokenName, ApiError),
}

pub struct Revoked {
    /// Whether a mirror wrote the token, and so would restore it.
    pub was_mirrored: bool,
    /// Whether a Secret of the same name was kept because it holds other data.
    pub spared_secret: bool,
}

/// Revokes a token. The token is deleted before its Secret, because that ends access wherever the hash is
/// stored.
pub async fn revoke(ace: &AceApi, name: &TokenName) -> Result<Revoked, RevokeError> {
    let token_error = |error| RevokeError::Token(name.clone(), error);
    let secret_error = |error| RevokeError::Secret(name.clone(), error);
    let tokens = ace.of(TOKENS);
    let secrets = ace.of(SECRETS);
    let delete_secret = async |secret: Object| {
        secrets.delete(name.as_str(), Some(&secret.metadata.resource_version)).await.map_err(secret_error)
    };

    let Some(token) = tokens.get(name.as_str()).await.map_err(token_error)? else {
        // An interrupted `create` or `revoke` can leave a Secret behind. Without a token, only the label
        // shows that the Secret is ace-proxy's.
        let secret = secrets.get(name.as_str()).await.ok().flatten().filter(is_from_token_create);
        delete_secret(secret.ok_or_else(|| RevokeError::Unknown(name.clone(), ace.namespace.clone()))?)
            .await?;
        return Ok(Revoked { was_mirrored: false, spared_secret: false });
    };
    tokens.delete(name.as_str(), None).await.map_err(token_error)?;

    let secret = secrets.get(name.as_str()).await.map_err(secret_error)?;
    let spared_secret = secret.as_ref().is_some_and(|secret| !holds_only_a_hash(secret));
    if let Some(secret) = secret.filter(|_| !spared_secret) {
        delete_secret(secret).await?;
    }
    Ok(Revoked { was_mirrored: !is_from_token_create(&token), spared_secret })
}

fn holds_only_a_hash(object: &Object) -> bool {
    let secret = TokenSecret::decode(object);
    secret.has_ranchers_shape && (secret.hash.is_ok() || is_from_token_create(object))
}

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

/// Returns the tokens of the user who has exactly this user name.
pub async fn of_user_name(ace: &AceApi, user: &str) -> Result<Vec<TokenName>, ListError> {
    Ok(names(&all_tokens(ace).await?, |token| *token.user == *user))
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
