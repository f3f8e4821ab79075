//! The address and CA certificates that a generated kubeconfig gives to clients.

use std::path::{Path, PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::Uri;
use rustls::pki_types::{CertificateDer, ServerName, pem::PemObject};
use serde_json::Value;

use crate::{
    common::util::files::{Files, ReadError},
    net::{
        outbound::is_host_and_port,
        tls::pem::{Certificates, PemError},
    },
};

const PEM_LINE: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum AuthorityError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("cannot use {} as a CA: {}", .0.display(), .1)]
    Pem(PathBuf, PemError),
}

pub struct AceEndpoint {
    pub server: String,
    /// The CA certificates as PEM, or `None` to use the client's own trust store.
    pub authorities: Option<String>,
    pub server_name: Option<String>,
}

impl AceEndpoint {
    /// Sets the address and the CA of a kubeconfig's `cluster`, and keeps the cluster's other fields.
    pub(super) fn write_into(&self, cluster: &mut Value) {
        let fields = [
            ("server", Some(self.server.clone())),
            ("certificate-authority-data", self.authorities.as_ref().map(|pem| STANDARD.encode(pem))),
            ("tls-server-name", self.server_name.clone()),
            ("certificate-authority", None),
            ("insecure-skip-tls-verify", None),
        ];
        let Some(cluster) = cluster.as_object_mut() else { return };
        for (key, value) in fields {
            match value {
                Some(value) => cluster.insert(key.into(), value.into()),
                None => cluster.shift_remove(key),
            };
        }
    }
}

/// Parses `--server`. Only `https://` is accepted, because kubectl sends no token to an `http://` server.
pub fn parse_server(text: &str) -> Result<String, &'static str> {
    let is_valid = |url: Uri| {
        let host = url.host().unwrap_or_default();

        url.scheme_str() == Some("https")
            && ServerName::try_from(host.trim_matches(['[', ']'])).is_ok()
            && url.authority().is_some_and(is_host_and_port)
    };
    if text.contains(['?', '#']) || !text.parse().is_ok_and(is_valid) {
        return Err("write it as https://HOST or https://HOST:PORT");
    }
    Ok(text.trim_end_matches('/').to_owned())
}

pub fn parse_server_name(text: &str) -> Result<String, &'static str> {
    ServerName::try_from(text)
        .map(|_| text.to_owned())
        .map_err(|_| "the name is not a DNS name or an IP address")
}

/// Reads the certificates in `file`.
pub fn read_authorities(file: &Path) -> Result<String, AuthorityError> {
    only_certificates(&Files::default().read_pem(file)?)
        .map_err(|error| AuthorityError::Pem(file.into(), error))
}

/// Encodes the certificates in `text` again, so that a key or other text beside them is not copied.
pub fn only_certificates(text: &str) -> Result<String, PemError> {
    Certificates::parse(text)?;
    let mut pem = String::new();
    for certificate in CertificateDer::pem_slice_iter(text.as_bytes()).flatten() {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(PEM_LINE / 4 * 3) {
            STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_an_https_url_and_nothing_more() {
        for good in
            ["https://ace.example.com", "https://10.0.0.1:8443", "https://[::1]:6443", "https://a/prefix"]
        {
            assert_eq!(parse_server(&format!("{good}/")).as_deref(), Ok(good));
        }
        let bad =
            ["", "a", "a:443", "http://a", "https://", "https://u:p@a", "https://a:0", "https://a:65536"];
        for bad in
            bad.into_iter().chain(["https://a:x", "https://a?b", "https://a#b", "https://a b", "https://a\n"])
        {
            assert!(parse_server(bad).is_err(), "{bad:?}");
        }
    }
}
