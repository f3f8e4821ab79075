//! A one-time list of all tokens in a namespace, for commands that do not watch.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    api::{AceApi, TOKENS, USER_ATTRIBUTES, UnreadableResource},
    token::{DESCRIPTION, Token, TokenSecret},
    user::User,
    validation::TokenEntry,
};
use crate::{
    apiserver::client::{Api, Object, Records},
    resources::rancher::labels::{CREATED_BY, MANAGED_BY},
};

/// A record together with the metadata that commands display and the proxy does not need.
pub struct Stored<R> {
    pub record: Arc<R>,
    pub created_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    pub managed_by: Option<Box<str>>,
    pub created_by: Option<Box<str>>,
    pub description: Option<Box<str>>,
}

impl<R> Stored<R> {
    fn new(record: R, object: &Object) -> Self {
        Self {
            record: Arc::new(record),
            created_at: object.metadata.creation_timestamp,
            last_used_at: Token::last_used(object),
            managed_by: object.label(MANAGED_BY).map(Box::from),
            created_by: object.annotation(CREATED_BY).map(Box::from),
            description: object.annotation(DESCRIPTION).map(Box::from),
        }
    }
}

/// The tokens, and the objects that they depend on.
#[derive(Default)]
pub struct Inventory {
    pub tokens: Records<Stored<Token>>,
    /// The Secrets that hold a hash.
    pub secrets: Records<TokenSecret>,
    pub users: Records<Stored<User>>,
}

impl Inventory {
    /// Lists only the tokens.
    pub async fn of_tokens(api: &AceApi) -> Result<Self, UnreadableResource> {
        let tokens = list(api.of(TOKENS), |object| Some(Stored::new(Token::decode(object)?, object))).await?;
        Ok(Self { tokens, ..Self::default() })
    }

    /// Lists the Secrets and the users, which are needed to tell whether a token is valid.
    pub async fn complete(&mut self, api: &AceApi) -> Result<(), UnreadableResource> {
        self.secrets = list(api.opaque_secrets(), TokenSecret::decode_if_hash).await?;
        self.users =
            list(api.of(USER_ATTRIBUTES), |object| Some(Stored::new(User::decode(object), object))).await?;
        Ok(())
    }

    pub fn entry(&self, token: &Arc<Token>) -> TokenEntry {
        TokenEntry {
            token: Some(token.clone()),
            secret: self.secrets.get(token.name.as_str()).cloned(),
            user: self.users.get(&token.user).map(|user| user.record.clone()),
        }
    }
}

async fn list<R: Send + Sync + 'static>(
    api: Api,
    decode: fn(&Object) -> Option<R>,
) -> Result<Records<R>, UnreadableResource> {
    let listed =
        api.list(decode).await.map_err(|cause| UnreadableResource { resource: api.resource, cause })?;
    Ok(listed.records)
}
