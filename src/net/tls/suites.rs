//! The cryptography provider, and the translation of IANA's and Go's cipher suite names into rustls' suites.

use std::sync::{Arc, LazyLock};

use rustls::{
    SupportedCipherSuite,
    crypto::{CryptoProvider, aws_lc_rs},
};

/// The suites that Go has and that rustls deliberately omits: CBC, RC4, 3DES and static RSA.
const LACKING: [&str; 16] = [
    "TLS_RSA_WITH_RC4_128_SHA",
    "TLS_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA",
    "TLS_RSA_WITH_AES_256_CBC_SHA",
    "TLS_RSA_WITH_AES_128_CBC_SHA256",
    "TLS_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "TLS_ECDHE_RSA_WITH_RC4_128_SHA",
    "TLS_ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA256",
];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SuiteError {
    #[error("{0:?} is not a cipher suite that ace-proxy knows: use IANA's or Go's names")]
    Unknown(String),
    #[error("ace-proxy has no CBC, RC4 or static-RSA suites, so it lacks all of {}", .0.join(", "))]
    AllLacking(Vec<String>),
}

#[derive(Debug)]
pub struct SuiteSelection {
    pub suites: Vec<SupportedCipherSuite>,
    /// The suites that were named but that rustls lacks. The setting is an allowlist, so omitting them
    /// weakens nothing.
    pub lacking: Vec<String>,
}

/// Selects the cipher suites. As in Go, `names` apply only to TLS 1.2, and an empty list selects all suites.
pub fn select(names: &[String]) -> Result<SuiteSelection, SuiteError> {
    let all = &PROVIDER.cipher_suites;
    if names.is_empty() {
        return Ok(SuiteSelection { suites: all.clone(), lacking: Vec::new() });
    }
    let mut named = Vec::new();
    let mut lacking = Vec::new();
    for name in names {
        let mut iana = name.to_ascii_uppercase();
        if iana.ends_with("_CHACHA20_POLY1305") {
            iana.push_str("_SHA256");
        }
        match all.iter().find(|suite| iana_name(suite) == iana) {
            Some(suite) => named.push(*suite),
            None if !LACKING.contains(&iana.as_str()) => return Err(SuiteError::Unknown(name.clone())),
            None if lacking.contains(&iana) => {}
            None => lacking.push(iana),
        }
    }
    if named.is_empty() {
        return Err(SuiteError::AllLacking(lacking));
    }
    let suites = all.iter().filter(|suite| suite.tls13().is_some() || named.contains(suite));
    Ok(SuiteSelection { suites: suites.copied().collect(), lacking })
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

pub const ALPN_HTTP2: &[u8] = b"h2";
pub const ALPN_HTTP1: &[u8] = b"http/1.1";

#[cfg(test)]
mod tests {
    use super::*;

    fn tls12(names: &[&str]) -> Result<(Vec<String>, Vec<String>), SuiteError> {
        let selection = select(&names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        let (tls13, tls12): (Vec<_>, Vec<_>) =
            selection.suites.iter().partition(|suite| suite.tls13().is_some());
        assert_eq!(tls13.len(), 3, "the list never limits TLS 1.3");
        Ok((tls12.into_iter().map(iana_name).collect(), selection.lacking))
    }

    #[test]
    fn gos_short_names_and_repeats_are_taken() {
        let short = "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305";
        let (suites, _) = tls12(&[short, short, "TLS_AES_128_GCM_SHA256"]).unwrap();
        assert_eq!(suites, ["TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256"]);
    }

    #[test]
    fn a_suite_that_we_lack_is_named() {
        let cbc = "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA";
        assert_eq!(tls12(&[cbc, "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"]).unwrap().1, [cbc]);
        assert_eq!(tls12(&[cbc]), Err(SuiteError::AllLacking(vec![cbc.into()])));
        assert_eq!(tls12(&["TLS_TYPO"]), Err(SuiteError::Unknown("TLS_TYPO".into())));
    }
}
