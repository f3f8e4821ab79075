//! Finding the URL and the CA of Rancher's server.

use std::{env, path::PathBuf, sync::Arc};

use crate::{
    apiserver::client::{Api, Client},
    common::util::files::Files,
    net::{
        outbound::{Dialer, Endpoint},
        tls::client::Trust,
    },
    resources::rancher::{ClusterId, SETTINGS, Setting},
};

/// The `Setting`s with the server's URL and CA for pods in Rancher's own cluster.
const FROM_INSIDE: [&str; 2] = ["internal-server-url", "internal-cacerts"];
const FROM_OUTSIDE: [&str; 2] = ["server-url", "cacerts"];

/// An address from the command line, which replaces Rancher's own `Setting`s.
#[derive(Clone)]
pub struct GivenAddress {
    pub url: String,
    pub ca_file: Option<PathBuf>,
}

/// Why Rancher's server has no usable address.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("Rancher's address is not known: {0}")]
pub struct NoAddress(pub String);

/// The URL and CA of Rancher's server, as text. If the text is unchanged, connections are kept.
#[derive(Clone, PartialEq)]
pub struct AddressText {
    pub url: String,
    /// The CA certificates as PEM, or an empty string for a public CA.
    authorities: String,
}

/// The address of Rancher's server, with its CA parsed.
pub struct Address {
    pub text: AddressText,
    trust: Trust,
}

impl AddressText {
    /// Returns the addresses that may work, the most likely first.
    pub async fn candidates(
        management: &Client,
        given: Option<&GivenAddress>,
    ) -> Result<Vec<Self>, NoAddress> {
        if let Some(GivenAddress { url, ca_file }) = given {
            let pem = ca_file.as_deref().map(|file| Files::default().read_pem(file)).transpose();
            return Ok(vec![Self::new(url, pem.map_err(no_address)?.unwrap_or_default())]);
        }
        let is_in_pod = env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let mut candidates = Vec::new();
        for [url, authorities] in
            if is_in_pod { [FROM_INSIDE, FROM_OUTSIDE] } else { [FROM_OUTSIDE, FROM_INSIDE] }
        {
            if let Some(url) = setting(management, url).await? {
                candidates.push(Self::new(&url, setting(management, authorities).await?.unwrap_or_default()));
            }
        }
        candidates.dedup();
        Ok(candidates)
    }

    fn new(url: &str, authorities: String) -> Self {
        Self { url: url.trim().trim_end_matches('/').into(), authorities }
    }
}

impl Address {
    pub fn new(text: AddressText) -> Result<Self, NoAddress> {
        let trust = match text.authorities.trim() {
            "" => Trust::system(),
            pem => {
                Trust::from_pem(pem).map_err(|error| NoAddress(format!("the CA of {}: {error}", text.url)))?
            }
        };
        let address = Self { text, trust };
        address.endpoint("")?;
        Ok(address)
    }

    /// Returns the endpoint at which Rancher serves one cluster. The path is built only from the id, so no
    /// Secret can redirect it.
    pub fn tunnel(&self, id: &ClusterId) -> Result<Endpoint, NoAddress> {
        self.endpoint(&format!("/k8s/clusters/{id}"))
    }

    /// Returns whether the server accepts a connection and presents a valid certificate.
    pub async fn answers(&self) -> bool {
        let Ok(endpoint) = self.endpoint("") else { return false };
        Dialer::new(&Arc::new(endpoint), None).http1().await.is_ok()
    }

    fn endpoint(&self, path: &str) -> Result<Endpoint, NoAddress> {
        let url = &self.text.url;
        let unusable = || NoAddress(format!("{url:?} is not a URL of the form https://HOST[:PORT]"));
        // Either character would swallow the path, and every cluster's requests would go to the same URL.
        if url.contains(['?', '#']) {
            return Err(unusable());
        }
        Endpoint::new(&format!("{url}{path}"), None, None, self.trust.clone()).map_err(|_| unusable())
    }
}

async fn setting(management: &Client, name: &str) -> Result<Option<String>, NoAddress> {
    let object = Api::new(management, SETTINGS, None).get(name).await;
    let object = object.map_err(|error| NoAddress(format!("cannot read the Setting {name}: {error}")))?;
    Ok(object.as_ref().and_then(Setting::decode).map(|setting| setting.value))
}

fn no_address(cause: impl ToString) -> NoAddress {
    NoAddress(cause.to_string())
}
