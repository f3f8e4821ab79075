//! Access to ACE's objects in a downstream cluster.

use std::sync::Arc;

use super::{
    debounce::DEBOUNCE_NAME,
    token::{Token, TokenSecret},
    user::User,
    validation::TokenEntry,
};
use crate::{
    apiserver::client::{Api, ApiError, CONFIG_MAPS, Client, Object, Records, Resource, SECRETS},
    common::config::Namespace,
};

pub const TOKENS: Resource = cattle("ClusterAuthToken", "clusterauthtokens");
pub const USER_ATTRIBUTES: Resource = cattle("ClusterUserAttribute", "clusteruserattributes");

const fn cattle(kind: &'static str, plural: &'static str) -> Resource {
    Resource { group: "cluster.cattle.io", version: "v3", kind, plural, is_optional: true }
}

/// A client for the namespace that holds a cluster's tokens.
#[derive(Clone)]
pub struct AceApi {
    pub client: Client,
    pub namespace: Namespace,
}

impl AceApi {
    pub fn of(&self, resource: Resource) -> Api {
        Api::new(&self.client, resource, Some(self.namespace.as_str()))
    }

    /// Returns the Secrets that can hold a hash. The selector excludes Helm releases, service account tokens
    /// and TLS keys.
    pub fn opaque_secrets(&self) -> Api {
        self.of(SECRETS).with_fields("type=Opaque")
    }

    pub fn debounce(&self) -> Api {
        self.of(CONFIG_MAPS).only(DEBOUNCE_NAME)
    }

    /// Lists a custom resource. The list is empty if the CRD is missing.
    pub async fn list_if_served<R: Send + Sync + 'static>(
        &self,
        resource: Resource,
        decode: fn(&Object) -> Option<R>,
    ) -> Result<Records<R>, UnreadableResource> {
        self.of(resource).list_if_served(decode).await.map_err(|cause| UnreadableResource { resource, cause })
    }

    /// Reads one token, its Secret and its user.
    pub async fn read_entry(&self, name: &str) -> Result<TokenEntry, UnreadableResource> {
        let Some(token) = self.get(TOKENS, name).await?.as_ref().and_then(Token::decode) else {
            return Ok(TokenEntry::default());
        };
        let secret = async {
            match token.inline_hash {
                Some(_) => Ok(None),
                None => self.get(SECRETS, name).await,
            }
        };
        let (secret, user) = tokio::try_join!(secret, self.get(USER_ATTRIBUTES, &token.user))?;
        Ok(TokenEntry {
            token: Some(Arc::new(token)),
            secret: secret.map(|secret| Arc::new(TokenSecret::decode(&secret))),
            user: user.map(|user| Arc::new(User::decode(&user))),
        })
    }

    async fn get(&self, resource: Resource, name: &str) -> Result<Option<Object>, UnreadableResource> {
        self.of(resource).get(name).await.map_err(|cause| UnreadableResource { resource, cause })
    }
}

/// A failed read, with the resource that could not be read.
#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", resource.plural)]
pub struct UnreadableResource {
    pub resource: Resource,
    pub cause: ApiError,
}
