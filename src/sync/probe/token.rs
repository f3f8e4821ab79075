//! Writing and removing the token with which a probe logs in.
//!
//! The token is a local one with no groups and no user attribute. Each process makes its own and keeps the secret
//! only in memory, so replicas never depend on each other. The token is written before its Secret and deleted
//! after it, so that listing the tokens finds everything that an interrupted process has left.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::{
    apiserver::client::{ApiError, Object, SECRETS},
    common::util::names::random_hex,
    resources::rancher::{
        Hash, MANAGED_BY, TOKEN_CREATE,
        ace::{AceApi, DESCRIPTION, PROBE_USER, TOKENS, Token, TokenSecret},
    },
    sync::registration::InstallationName,
};

const PROBE_LABEL: &str = "ace-proxy/probe";
const INSTALLATION_LABEL: &str = "ace-proxy/installation";
/// The most tokens that are examined at a time, which bounds the work that a cluster's owner can cause.
const MAX_LISTED: u32 = 50;

#[derive(Clone)]
pub struct ProbeToken {
    name: String,
    pub bearer: SecretString,
    pub expires_at: Timestamp,
}

impl ProbeToken {
    /// Generates a token that has not been written yet.
    pub fn generate(lifetime: Duration) -> Self {
        let name = format!("ace-probe-{}", random_hex::<6>());
        let expires_at = Timestamp::now().saturating_add(lifetime).unwrap_or(Timestamp::MAX);
        Self { bearer: format!("{name}:{}", random_hex::<27>()).into(), name, expires_at }
    }

    /// Writes whichever of the token's objects are missing.
    pub async fn write(&self, ace: &AceApi, installation: &InstallationName) -> Result<(), ApiError> {
        let labels = json!({MANAGED_BY: TOKEN_CREATE, PROBE_LABEL: "true", INSTALLATION_LABEL: installation.to_string()});
        let mut token = Token::encode(PROBE_USER, true, &format!("{:.0}", self.expires_at));
        token["hash"] = "".into();
        token["metadata"] = Token::encode_own_groups(&[]);
        token["metadata"]["annotations"][DESCRIPTION] = "Tests the endpoint, and has no permissions".into();
        let secret =
            TokenSecret::encode(&Hash::encode_sha3(&self.bearer.expose_secret()[self.name.len() + 1..]));
        for (resource, mut fields) in [(TOKENS, token), (SECRETS, secret)] {
            fields["metadata"]["labels"] = labels.clone();
            match ace.of(resource).create(&self.name, fields).await {
                Err(error) if error.is(StatusCode::CONFLICT) => {}
                created => created?,
            }
        }
        Ok(())
    }

    pub async fn delete(&self, ace: &AceApi) -> Result<(), ApiError> {
        delete(ace, &self.name).await
    }
}

async fn delete(ace: &AceApi, name: &str) -> Result<(), ApiError> {
    ace.of(SECRETS).delete(name, None).await?;
    ace.of(TOKENS).delete(name, None).await.map(drop)
}

/// Deletes the probe tokens that have expired, and all those of `installation` if one is given.
pub async fn remove_probe_tokens(
    ace: &AceApi,
    installation: Option<&InstallationName>,
) -> Result<(), ApiError> {
    let listed = match ace.of(TOKENS).with_labels(&format!("{PROBE_LABEL}=true")).sample(MAX_LISTED).await {
        Err(error) if error.is(StatusCode::NOT_FOUND) => return Ok(()),
        listed => listed?,
    };
    let installation = installation.map(InstallationName::to_string);
    let is_unwanted = |object: &&Object| {
        let is_ours = installation.is_some() && object.label(INSTALLATION_LABEL) == installation.as_deref();
        let has_expired = |token: &Token| token.expires_at.is_some_and(|end| end <= Timestamp::now());
        Token::decode(object).is_some_and(|token| token.is_probe() && (is_ours || has_expired(&token)))
    };
    let unwanted: Vec<_> = listed.iter().filter(is_unwanted).map(|object| object.name().to_owned()).collect();
    for name in unwanted {
        delete(ace, &name).await?;
    }
    Ok(())
}
