//! Obtaining tokens for the proxy's Azure managed identity or workload identity.
//!
//! Each token takes one HTTP request. The credential manager does the caching, early renewal and retries.

mod response;

use std::path::PathBuf;

use jiff::Timestamp;
use reqwest::{Client, RequestBuilder, Url};

pub use self::response::AzureError;
use self::response::{AzureToken, Problem};
use crate::{
    common::{config, config::AzureIdentity, util::files::Files},
    net::{outbound::fetch, tls::client::Trust},
};

/// The application ID that all AKS apiservers share as their audience.
const AKS_AUDIENCE: &str = "6dae42f8-4368-4678-94ff-3960e28e3630";
const METADATA_SERVICE: &str = "http://169.254.169.254";
const PUBLIC_CLOUD: &str = "https://login.microsoftonline.com";

enum Flow {
    Managed,
    Workload { client_id: String, token_file: PathBuf },
}

pub struct Azure {
    identity: AzureIdentity,
    client: Client,
    url: Url,
    flow: Flow,
}

impl Azure {
    /// Validates the settings without contacting Azure.
    pub fn new(config: &config::AzureConfig) -> Result<Self, AzureError> {
        let identity = config.identity;
        Self::build(config).map_err(|problem| AzureError { identity, problem })
    }

    fn build(config: &config::AzureConfig) -> Result<Self, Problem> {
        let (url, flow) = match config.identity {
            AzureIdentity::Managed => (managed_url(config)?, Flow::Managed),
            AzureIdentity::Workload => workload(config)?,
        };
        let client = fetch::client(&Trust::system());
        // The metadata service identifies a machine by the connection's source and answers in plain HTTP, so
        // no proxy may be used.
        let client = if matches!(flow, Flow::Managed) { client.no_proxy() } else { client };
        let client = client.build().map_err(|error| Problem::Unreachable(origin(&url), error.into()))?;
        Ok(Self { identity: config.identity, client, url, flow })
    }

    /// Makes one attempt to fetch a token, with limits on time and size.
    pub async fn fetch(&self) -> Result<AzureToken, AzureError> {
        self.attempt().await.map_err(|problem| AzureError { identity: self.identity, problem })
    }

    async fn attempt(&self) -> Result<AzureToken, Problem> {
        let (request, assertion) = self.request()?;
        let asked_at = Timestamp::now();
        let answer = fetch::send(request).await;
        let answer = answer.map_err(|error| Problem::Unreachable(origin(&self.url), error))?;
        response::read(&answer, asked_at, assertion.as_deref())
    }

    /// Returns the token request, and the secret that the request contains, if any.
    fn request(&self) -> Result<(RequestBuilder, Option<String>), Problem> {
        let Flow::Workload { client_id, token_file } = &self.flow else {
            return Ok((self.client.get(self.url.clone()).header("metadata", "true"), None));
        };
        // The file is read for each request, because the kubelet rotates it.
        let assertion = Files::default().read(token_file)?.trim().to_owned();
        if assertion.is_empty() {
            return Err(Problem::EmptyTokenFile(token_file.clone()));
        }
        let request = self.client.post(self.url.clone()).form(&[
            ("grant_type", "client_credentials"),
            ("client_id", client_id),
            ("scope", &format!("{AKS_AUDIENCE}/.default")),
            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
            ("client_assertion", &assertion),
        ]);
        Ok((request, Some(assertion)))
    }
}

fn managed_url(config: &config::AzureConfig) -> Result<Url, Problem> {
    let chosen = match (given(&config.client_id), given(&config.resource_id)) {
        (Some(_), Some(_)) => {
            return Err(Problem::Setting("upstream.azure", "takes clientId or resourceId, not both"));
        }
        (Some(client), None) => Some(("client_id", client)),
        (None, Some(resource)) => Some(("msi_res_id", resource)),
        (None, None) => None,
    };
    let endpoint = given(&config.endpoint).unwrap_or(METADATA_SERVICE);
    let mut url = below("upstream.azure.endpoint", endpoint, "metadata/identity/oauth2/token")?;
    url.query_pairs_mut()
        .extend_pairs([("api-version", "2018-02-01"), ("resource", AKS_AUDIENCE)])
        .extend_pairs(chosen);
    Ok(url)
}

fn workload(config: &config::AzureConfig) -> Result<(Url, Flow), Problem> {
    if given(&config.resource_id).is_some() {
        return Err(Problem::Setting("upstream.azure.resourceId", "is only for identity: managed"));
    }
    let tenant = variable("AZURE_TENANT_ID")?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '.');
    if tenant.starts_with('.') || !tenant.chars().all(is_plain) {
        return Err(Problem::Setting("AZURE_TENANT_ID", "must be a tenant's id or domain name"));
    }
    let client_id =
        given(&config.client_id).map_or_else(|| variable("AZURE_CLIENT_ID"), |id| Ok(id.into()))?;
    let token_file = variable("AZURE_FEDERATED_TOKEN_FILE")?.into();
    let (setting, authority) = match given(&config.endpoint) {
        Some(endpoint) => ("upstream.azure.endpoint", endpoint.to_owned()),
        None => ("AZURE_AUTHORITY_HOST", variable("AZURE_AUTHORITY_HOST").unwrap_or(PUBLIC_CLOUD.into())),
    };
    let url = below(setting, &authority, &format!("{tenant}/oauth2/v2.0/token"))?;
    if url.scheme() != "https" && !fetch::is_loopback(&url) {
        return Err(Problem::Setting(setting, "must be https, since the federated token is sent to it"));
    }
    Ok((url, Flow::Workload { client_id, token_file }))
}

fn below(setting: &'static str, base: &str, path: &str) -> Result<Url, Problem> {
    let url = Url::parse(&format!("{}/{path}", base.trim_end_matches('/'))).ok();
    url.filter(|url| matches!(url.scheme(), "http" | "https") && url.path().ends_with(path))
        .filter(|url| url.username().is_empty() && url.password().is_none())
        .ok_or(Problem::Setting(setting, "must be an http or https URL with no user, query or fragment"))
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Treats an empty setting as unset, because templates often render an unset value as an empty string.
fn given(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn variable(name: &'static str) -> Result<String, Problem> {
    given(&std::env::var(name).ok()).map(Into::into).ok_or(Problem::Unset(name))
}
