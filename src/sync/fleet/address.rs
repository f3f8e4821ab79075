//! Where Rancher's server is.

use std::{env, path::PathBuf, sync::Arc};

use crate::{
    k8s::{Api, Client},
    net::{Dialer, Endpoint},
    rancher::{ClusterId, SETTINGS, Setting},
    tls::client::Trust,
    util::files::Files,
};

/// The `Setting`s with the server's URL and its CA, as pods of Rancher's own cluster reach it.
const FROM_INSIDE: [&str; 2] = ["internal-server-url", "internal-cacerts"];
const FROM_OUTSIDE: [&str; 2] = ["server-url", "cacerts"];

/// An address from the command line, in place of Rancher's own `Setting`s.
#[derive(Clone)]
pub struct GivenAddress {
    pub url: String,
    pub ca_file: Option<PathBuf>,
}

/// Why Rancher's server has no usable address.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("Rancher's address is not known: {0}")]
pub struct NoAddress(pub String);

/// Rancher's server, as text. Two that are equal need no new connections.
#[derive(Clone, PartialEq)]
pub struct AddressText {
    pub url: String,
    /// PEM; empty for a public CA.
    authorities: String,
}

/// Rancher's server, with its CA parsed.
pub struct Address {
    pub text: AddressText,
    trust: Trust,
}

impl AddressText {
    /// The addresses that may work, the likelier first.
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

    /// Where Rancher serves one cluster. Only the id goes into it, so no Secret can lead elsewhere.
    pub fn tunnel(&self, id: &ClusterId) -> Result<Endpoint, NoAddress> {
        self.endpoint(&format!("/k8s/clusters/{id}"))
    }

    /// Whether it takes a connection, and shows a certificate that holds.
    pub async fn answers(&self) -> bool {
        let Ok(endpoint) = self.endpoint("") else { return false };
        Dialer::new(&Arc::new(endpoint), None).http1().await.is_ok()
    }

    fn endpoint(&self, path: &str) -> Result<Endpoint, NoAddress> {
        let url = &self.text.url;
        let unusable = || NoAddress(format!("{url:?} is not a URL of the form https://HOST[:PORT]"));
        // Either would swallow the path, and every cluster's requests would go to one place.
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
