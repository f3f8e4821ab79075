//! Deleting a token and its Secret. The user stays: its groups were not ours to remove.

use super::{
    name::TokenName,
    objects::{ApiError, Object, Objects},
};
use crate::{
    config::Namespace,
    k8s::{SECRETS, TOKENS},
    rancher::ace::SecretHash,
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
    /// A mirror would bring it back.
    pub was_mirrored: bool,
    /// A Secret of the same name holds something else, and was left.
    pub spared_secret: bool,
}

/// The token goes first: that ends access, whichever of the two holds the hash.
pub async fn revoke(objects: &Objects, name: &TokenName) -> Result<Revoked, RevokeError> {
    let token_error = |error| RevokeError::Token(name.clone(), error);
    let secret_error = |error| RevokeError::Secret(name.clone(), error);
    let Some(token) = objects.get(TOKENS, name.as_str()).await.map_err(token_error)? else {
        // What an interrupted `create` or `revoke` left. With no token to go by, only our label is proof.
        let Some(secret) =
            objects.get(SECRETS, name.as_str()).await.ok().flatten().filter(Object::is_from_token_create)
        else {
            return Err(RevokeError::Unknown(name.clone(), objects.namespace.clone()));
        };
        objects.delete(SECRETS, name.as_str(), Some(&secret.metadata.uid)).await.map_err(secret_error)?;
        return Ok(Revoked { was_mirrored: false, spared_secret: false });
    };
    objects.delete(TOKENS, name.as_str(), None).await.map_err(token_error)?;
    let secret = objects.get(SECRETS, name.as_str()).await.map_err(secret_error)?;
    let spared_secret = secret.as_ref().is_some_and(|secret| !holds_only_a_hash(secret));
    if let Some(secret) = secret.filter(|_| !spared_secret) {
        objects.delete(SECRETS, name.as_str(), Some(&secret.metadata.uid)).await.map_err(secret_error)?;
    }
    Ok(Revoked { was_mirrored: !token.is_from_token_create(), spared_secret })
}

/// Rancher does not label a token's Secret, so it is known by its shape.
fn holds_only_a_hash(secret: &Object) -> bool {
    let fields = secret.fields();
    fields["type"] == "Opaque"
        && fields["data"].as_object().is_some_and(|data| data.len() == 1)
        && (secret.is_from_token_create() || secret.decode::<SecretHash>().is_some())
}
