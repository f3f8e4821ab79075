//! One context of a user's kubeconfig, with its files read.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::Uri;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use rustls::{
    pki_types::{CertificateDer, ServerName},
    sign::CertifiedKey,
};
use secrecy::{ExposeSecret, SecretString};

use crate::{
    doctor::{finding::Finding, token::PastedToken},
    kubeconfig::write::{parse_server, parse_token},
    rancher::Bearer,
    tls::pem::Certificates,
    util::files::Files,
};

const SHORTEST_REAL_SECRET: usize = 12;
pub const WRITE_CA: &str = "put the CA that signed the endpoint's certificate in the kubeconfig: Rancher takes it from the cluster's ACE setting \"CA Certificates\", and `ace-proxy kubeconfig` from --ca-file";

pub enum Authorities {
    Listed(Vec<CertificateDer<'static>>),
    System,
    Unchecked,
}

pub struct Target {
    pub file: PathBuf,
    pub context: String,
    pub url: Uri,
    pub server_name: ServerName<'static>,
    pub proxy_url: Option<String>,
    pub authorities: Authorities,
    pub certificate: Option<Arc<CertifiedKey>>,
    pub token: Option<SecretString>,
    pub has_plugin: bool,
}

impl Target {
    pub fn new(file: &Path, config: &Kubeconfig, context: &str) -> Result<Self, Finding> {
        let broken = |problem: String| {
            Finding::fail(
                "client.kubeconfig",
                problem,
                "correct the kubeconfig, or download it from Rancher again",
            )
        };
        let (cluster, user) = entries(config, context).map_err(broken)?;
        let server = cluster.server.as_deref().unwrap_or_default();
        // kubectl takes a bare HOST:PORT, but sends no token over plain HTTP.
        let server = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
        let url: Option<Uri> = parse_server(&server).ok().and_then(|server| server.parse().ok());
        let url = url.ok_or_else(|| broken("its server is not of the form https://HOST[:PORT]".into()))?;
        let name =
            filled(&cluster.tls_server_name).or(url.host()).unwrap_or_default().trim_matches(['[', ']']);
        let server_name = name
            .to_owned()
            .try_into()
            .map_err(|_| broken("its tls-server-name is not a host name".into()))?;
        Ok(Self {
            file: file.into(),
            context: context.into(),
            server_name,
            proxy_url: filled(&cluster.proxy_url).map(String::from),
            authorities: authorities(cluster)
                .map_err(|problem| Finding::fail("client.ca", problem, WRITE_CA))?,
            certificate: certificate(&user).map_err(broken)?,
            token: token(&user).map_err(broken)?,
            has_plugin: user.exec.is_some(),
            url,
        })
    }

    pub fn port(&self) -> u16 {
        self.url.port_u16().unwrap_or(443)
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.url.host().unwrap_or_default(), self.port())
    }

    /// `None` unless the credential is a token of Rancher's form.
    pub fn pasted_token(&self) -> Option<PastedToken> {
        self.token.as_ref().map(ExposeSecret::expose_secret).filter(|token| token.contains(':'))?.parse().ok()
    }

    /// `text` from the server, which could repeat what it was sent.
    pub fn without_secret(&self, text: &str) -> String {
        let Some(token) = self.token.as_ref().map(ExposeSecret::expose_secret) else { return text.into() };
        let secret = Bearer::parse(token).map_or(token, |bearer| bearer.secret);
        // A mistyped secret of a few letters is also part of ordinary words.
        let known_by = if secret.len() < SHORTEST_REAL_SECRET { token } else { secret };
        text.replace(known_by, "[redacted]")
    }
}

fn entries<'a>(config: &'a Kubeconfig, context: &str) -> Result<(&'a Cluster, AuthInfo), String> {
    let context = config.contexts.iter().find(|named| named.name == context);
    let context = context.and_then(|named| named.context.as_ref()).ok_or("the context is empty")?;
    let cluster = config.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref());
    let cluster =
        cluster.ok_or_else(|| format!("its cluster {} is not in the kubeconfig", context.cluster))?;
    let Some(name) = filled(&context.user) else { return Ok((cluster, AuthInfo::default())) };
    let user = config.auth_infos.iter().find(|named| named.name == name);
    let user = user.ok_or_else(|| format!("its user {name} is not in the kubeconfig"))?;
    Ok((cluster, user.auth_info.clone().unwrap_or_default()))
}

fn authorities(cluster: &Cluster) -> Result<Authorities, String> {
    let pem = pem(
        "certificate-authority",
        filled(&cluster.certificate_authority_data),
        &cluster.certificate_authority,
    )?;
    match (pem, cluster.insecure_skip_tls_verify == Some(true)) {
        (None, false) => Ok(Authorities::System),
        (None, true) => Ok(Authorities::Unchecked),
        (Some(_), true) => Err("kubectl refuses a CA beside insecure-skip-tls-verify".into()),
        (Some(pem), false) => {
            let listed = Certificates::parse(&pem)
                .map_err(|error| format!("the kubeconfig's CA is unusable: {error}"))?;
            Ok(Authorities::Listed(listed.into_vec()))
        }
    }
}

fn certificate(user: &AuthInfo) -> Result<Option<Arc<CertifiedKey>>, String> {
    let chain = pem("client-certificate", filled(&user.client_certificate_data), &user.client_certificate)?;
    let Some(chain) = chain else { return Ok(None) };
    let key =
        pem("client-key", user.client_key_data.as_ref().map(ExposeSecret::expose_secret), &user.client_key)?;
    let pair = Certificates::parse(&chain).and_then(|chain| chain.with_key(&key.unwrap_or_default()));
    pair.map(Some).map_err(|error| format!("its client certificate or key is unusable: {error}"))
}

fn token(user: &AuthInfo) -> Result<Option<SecretString>, String> {
    let inline =
        user.token.as_ref().map(|token| token.expose_secret().to_owned()).filter(|token| !token.is_empty());
    let text = user.token_file.as_deref().map(read).transpose()?.or(inline);
    Ok(text.as_deref().map(parse_token).transpose()?)
}

/// A field that is either inline, as `FIELD-data`, or the name of a file.
fn pem(field: &str, inline: Option<&str>, file: &Option<String>) -> Result<Option<String>, String> {
    let Some(inline) = inline else { return file.as_deref().map(read).transpose() };
    let bytes = STANDARD
        .decode(inline.replace(['\r', '\n'], ""))
        .map_err(|_| format!("{field}-data is not base64"))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

fn read(file: &str) -> Result<String, String> {
    Files::default().read(Path::new(file)).map_err(|error| error.to_string())
}

fn filled(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}
