//! Fetching an issuer's keys (OpenID Connect Discovery, section 4).

use std::sync::Arc;

use http::StatusCode;
use reqwest::{Client, Url, redirect::Policy};
use serde_json::Value;

use super::{
    file::{FieldError, IssuerSpec, given, https_url},
    key::PublicKey,
};
use crate::{
    common::util::text::{clipped, printable},
    net::{
        outbound::{fetch, fetch::FetchError},
        tls::client::Trust,
    },
};

const MAX_REDIRECTS: usize = 5;
/// The maximum number of keys of one issuer, which bounds the work for a token without a `kid`.
const MAX_KEYS: usize = 256;

#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", clipped(url, 200))]
pub struct DiscoveryError {
    url: String,
    problem: DiscoveryProblem,
}

#[derive(Debug, thiserror::Error)]
enum DiscoveryProblem {
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the server did not answer with JSON")]
    NotJson,
    #[error("the server calls the issuer {0}, which issuer.url must equal exactly")]
    OtherIssuer(String),
    #[error("the server gives no https jwks_uri")]
    NoKeysUrl,
    #[error("the server gives no list of keys")]
    NoKeys,
    #[error("the server gives more than {MAX_KEYS} keys")]
    TooManyKeys,
}

impl DiscoveryProblem {
    fn at(self, url: &Url) -> DiscoveryError {
        DiscoveryError { url: url.as_str().split('?').next().unwrap_or_default().into(), problem: self }
    }
}

#[derive(Clone)]
pub struct Discovery {
    pub issuer: String,
    url: Url,
    client: Client,
}

impl Discovery {
    pub fn new(spec: &IssuerSpec) -> Result<Self, FieldError> {
        let well_known = || {
            format!("{}/.well-known/openid-configuration", spec.url.strip_suffix('/').unwrap_or(&spec.url))
        };
        let url = match given(&spec.discovery_url) {
            Some(url) => https_url("issuer.discoveryURL", url)?,
            None => https_url("issuer.url", &well_known())?,
        };
        let trust = match given(&spec.certificate_authority) {
            Some(pem) => {
                Trust::from_pem(pem).map_err(|error| FieldError::new("issuer.certificateAuthority", error))?
            }
            None => Trust::system(),
        };
        let client = fetch::client(&trust).https_only(true).redirect(Policy::limited(MAX_REDIRECTS));
        let client = client.build().map_err(|error| FieldError::new("issuer", FetchError::from(error)))?;
        Ok(Self { issuer: spec.url.clone(), url, client })
    }

    pub async fn keys_url(&self) -> Result<Url, DiscoveryError> {
        let document = self.get(&self.url).await.map_err(|problem| problem.at(&self.url))?;
        if document["issuer"] != self.issuer {
            let other = printable(clipped(&document["issuer"].to_string(), 200));
            return Err(DiscoveryProblem::OtherIssuer(other).at(&self.url));
        }
        let url = document["jwks_uri"].as_str().and_then(|url| Url::parse(url).ok());
        url.filter(|url| url.scheme() == "https").ok_or_else(|| DiscoveryProblem::NoKeysUrl.at(&self.url))
    }

    /// Fetches the keys and skips the unusable ones. An empty list is a valid result: it means that all keys
    /// were withdrawn.
    pub async fn keys(&self, url: &Url) -> Result<Vec<Arc<PublicKey>>, DiscoveryError> {
        let document = self.get(url).await.map_err(|problem| problem.at(url))?;
        let keys = document["keys"].as_array().ok_or_else(|| DiscoveryProblem::NoKeys.at(url))?;
        if keys.len() > MAX_KEYS {
            return Err(DiscoveryProblem::TooManyKeys.at(url));
        }
        Ok(keys.iter().filter_map(PublicKey::from_jwk).map(Arc::new).collect())
    }

    async fn get(&self, url: &Url) -> Result<Value, DiscoveryProblem> {
        let answer = fetch::send(self.client.get(url.clone())).await?;
        if answer.status != StatusCode::OK {
            return Err(DiscoveryProblem::Status(answer.status));
        }
        serde_json::from_slice(&answer.body).map_err(|_| DiscoveryProblem::NotJson)
    }
}
