//! The `tls` and `admin.tls` sections of the config file.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};

use super::values::InvalidValue;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Tls {
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub min_version: Option<TlsVersion>,
    pub cipher_suites: SuiteNames,
    pub client_auth: Requirement,
    #[serde(rename = "clientCAFile")]
    pub client_ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct AdminTls {
    pub mode: Requirement,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    #[serde(rename = "clientCAFile")]
    pub client_ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    #[default]
    None,
    Optional,
    Required,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum TlsVersion {
    /// TLS 1.0 or 1.1. Rancher accepts these as a minimum, but ace-proxy never negotiates a version below
    /// 1.2.
    Legacy,
    V1_2,
    V1_3,
}

impl FromStr for TlsVersion {
    type Err = InvalidValue;

    /// Parses Rancher's `1.2`, OpenSSL's `TLSv1.2` and Kubernetes' `VersionTLS12`.
    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let lower = text.trim().to_ascii_lowercase();
        let number = ["versiontls", "tlsv", "tls"].iter().find_map(|prefix| lower.strip_prefix(prefix));
        match number.unwrap_or(&lower) {
            "1.0" | "10" | "1.1" | "11" => Ok(Self::Legacy),
            "1.2" | "12" => Ok(Self::V1_2),
            "1.3" | "13" => Ok(Self::V1_3),
            _ => Err(InvalidValue::new(text, "a TLS version", "write 1.2 or 1.3")),
        }
    }
}

impl TryFrom<String> for TlsVersion {
    type Error = InvalidValue;

    fn try_from(text: String) -> Result<Self, InvalidValue> {
        text.parse()
    }
}

/// Cipher suite names, written as a list or as one comma-separated string.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SuiteNames(pub Vec<String>);

impl From<&str> for SuiteNames {
    fn from(text: &str) -> Self {
        let names = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|name| !name.is_empty());
        Self(names.map(str::to_owned).collect())
    }
}

impl<'de> Deserialize<'de> for SuiteNames {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for SuiteNames {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of cipher suites, or one comma-separated string")
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<String>()? {
            self.0.extend(Self::from(item.as_str()).0);
        }
        Ok(self)
    }
}
