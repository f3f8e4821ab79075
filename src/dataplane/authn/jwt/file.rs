//! Parsing the `AuthenticationConfiguration` file, and validating its issuers.

use std::{fmt::Display, path::Path};

use reqwest::Url;
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    common::{
        config::RancherIssuer,
        util::{
            files::{Files, ReadError},
            yaml::{Document, YamlError, null_as_default},
        },
    },
    resources::rancher::directory::subject_claim,
};

const API_VERSIONS: [&str; 2] = ["apiserver.config.k8s.io/v1", "apiserver.config.k8s.io/v1beta1"];
const MAX_ISSUERS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum IssuersError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Invalid(#[from] YamlError),
}

/// A problem in the file, and the key at which it occurs.
#[derive(Debug)]
pub struct FieldError {
    key: String,
    problem: String,
}

impl FieldError {
    /// Locates the error in the file's `index`th issuer.
    pub fn in_entry(self, index: usize, document: &Document) -> YamlError {
        document.error(&format!("jwt[{index}].{}", self.key), self.problem)
    }

    /// Locates the error in the config file's `index`th Rancher issuer.
    pub fn in_rancher_issuer(self, index: usize, config: &Document) -> YamlError {
        let field = self.key.trim_start_matches("issuer.");
        config.error(&format!("authentication.rancherIssuers[{index}].{field}"), self.problem)
    }

    pub fn new(key: impl Display, problem: impl Display) -> Self {
        Self { key: key.to_string(), problem: problem.to_string() }
    }

    pub fn unless(holds: bool, key: impl Display, problem: impl Display) -> Result<(), Self> {
        if holds { Ok(()) } else { Err(Self::new(key, problem)) }
    }
}

// As in Go, a string or list that is missing, null or empty counts as unset.

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct AuthenticationConfiguration {
    api_version: String,
    kind: String,
    #[serde(deserialize_with = "null_as_default")]
    jwt: Vec<JwtAuthenticator>,
    #[serde(deserialize_with = "null_as_default")]
    anonymous: Anonymous,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Anonymous {
    enabled: Option<bool>,
    #[serde(deserialize_with = "null_as_default")]
    conditions: Vec<IgnoredAny>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct JwtAuthenticator {
    pub issuer: IssuerSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub claim_validation_rules: Vec<ClaimRuleSpec>,
    pub claim_mappings: MappingsSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub user_validation_rules: Vec<UserRuleSpec>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct IssuerSpec {
    pub url: String,
    #[serde(rename = "discoveryURL")]
    pub discovery_url: Option<String>,
    pub certificate_authority: Option<String>,
    pub audiences: Vec<String>,
    audience_match_policy: Option<String>,
    egress_selector_type: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ClaimRuleSpec {
    pub claim: Option<String>,
    pub required_value: Option<String>,
    pub expression: Option<String>,
    pub message: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserRuleSpec {
    pub expression: Option<String>,
    pub message: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MappingsSpec {
    pub username: SourceSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub groups: SourceSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub uid: SourceSpec,
    #[serde(deserialize_with = "null_as_default")]
    pub extra: Vec<ExtraSpec>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSpec {
    pub claim: Option<String>,
    /// The prefix. This is the only field for which an empty string differs from a missing one.
    pub prefix: Option<String>,
    pub expression: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ExtraSpec {
    pub key: String,
    pub value_expression: Option<String>,
}

pub fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

/// Reads the file and validates everything except the expressions. The returned document locates later
/// errors.
pub fn read(path: &Path, files: &mut Files) -> Result<(Vec<JwtAuthenticator>, Document), IssuersError> {
    let document = Document::new(path, files.read(path)?);
    let file = document.parse::<Option<AuthenticationConfiguration>>()?.unwrap_or_default();
    file.check().map_err(|error| document.error(&error.key, error.problem))?;
    for (index, entry) in file.jwt.iter().enumerate() {
        entry.issuer.check().map_err(|error| error.in_entry(index, &document))?;
    }
    Ok((file.jwt, document))
}

impl AuthenticationConfiguration {
    fn check(&self) -> Result<(), FieldError> {
        let versions = API_VERSIONS.join(" or ");
        let wrong_version = format!("must be {versions}, not {:?}", self.api_version);
        FieldError::unless(API_VERSIONS.contains(&self.api_version.as_str()), "apiVersion", wrong_version)?;
        FieldError::unless(
            self.kind == "AuthenticationConfiguration",
            "kind",
            "must be AuthenticationConfiguration",
        )?;
        let never = "is not supported: the proxy serves nobody without a credential";
        FieldError::unless(self.anonymous.enabled != Some(true), "anonymous.enabled", never)?;
        FieldError::unless(self.anonymous.conditions.is_empty(), "anonymous.conditions", never)?;
        FieldError::unless(
            self.jwt.len() <= MAX_ISSUERS,
            "jwt",
            format!("takes at most {MAX_ISSUERS} issuers"),
        )?;
        distinct("jwt", ".issuer.url", self.jwt.iter().map(|entry| Some(entry.issuer.url.as_str())))?;
        distinct(
            "jwt",
            ".issuer.discoveryURL",
            self.jwt.iter().map(|entry| given(&entry.issuer.discovery_url)),
        )
    }
}

impl JwtAuthenticator {
    /// Returns the entry that is equivalent to a self-contained Rancher issuer. The entry maps no groups,
    /// because groups depend on settings in the directory.
    pub fn for_rancher(listed: &RancherIssuer) -> Result<Self, FieldError> {
        let (claim, prefix) = subject_claim(&listed.provider).ok_or_else(|| {
            let problem = "Rancher reads no JWT for this provider, so leave out audiences, and give the issuer an entry \
                           with claimMappings in authentication.configFile";
            FieldError::new("provider", problem)
        })?;
        let issuer = IssuerSpec {
            url: listed.url.clone(),
            certificate_authority: listed.certificate_authority.clone(),
            audiences: listed.audiences.clone().unwrap_or_default(),
            audience_match_policy: Some("MatchAny".into()),
            ..IssuerSpec::default()
        };
        issuer.check()?;
        let username = SourceSpec { claim: Some(claim.into()), prefix: Some(prefix), expression: None };
        Ok(Self {
            issuer,
            claim_mappings: MappingsSpec { username, ..MappingsSpec::default() },
            ..Self::default()
        })
    }
}

impl IssuerSpec {
    /// Returns whether keys that were fetched for `other` are also valid for this issuer.
    pub fn has_same_keys(&self, other: &Self) -> bool {
        (&self.url, &self.discovery_url, &self.certificate_authority)
            == (&other.url, &other.discovery_url, &other.certificate_authority)
    }

    fn check(&self) -> Result<(), FieldError> {
        https_url("issuer.url", &self.url)?;
        if let Some(discovery) = given(&self.discovery_url) {
            let differs = discovery.trim_end_matches('/') != self.url.trim_end_matches('/');
            FieldError::unless(differs, "issuer.discoveryURL", "must differ from url")?;
        }
        FieldError::unless(!self.audiences.is_empty(), "issuer.audiences", "needs at least one audience")?;
        FieldError::unless(
            !self.audiences.contains(&String::new()),
            "issuer.audiences",
            "holds an empty audience",
        )?;
        distinct("issuer.audiences", "", self.audiences.iter().map(|audience| Some(audience.as_str())))?;
        FieldError::unless(
            given(&self.audience_match_policy)
                .map_or(self.audiences.len() == 1, |policy| policy == "MatchAny"),
            "issuer.audienceMatchPolicy",
            "must be MatchAny, and may be left out only with a single audience",
        )?;
        FieldError::unless(
            given(&self.egress_selector_type).is_none(),
            "issuer.egressSelectorType",
            "is not supported: the proxy reaches issuers directly, or through HTTPS_PROXY",
        )
    }
}

pub fn https_url(key: &str, text: &str) -> Result<Url, FieldError> {
    FieldError::unless(!text.is_empty(), key, "is required")?;
    let url = Url::parse(text).map_err(|error| FieldError::new(key, format!("is not a URL: {error}")))?;
    // The URL parser tolerates text that would never equal a token's `iss`.
    let is_exact = !text.contains(char::is_whitespace) && text.contains("://");
    FieldError::unless(url.scheme() == "https" && is_exact, key, "must be an https URL")?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    FieldError::unless(!has_user, key, "must not hold a user name or password")?;
    FieldError::unless(url.query().is_none_or(str::is_empty), key, "must not hold a query")?;
    FieldError::unless(url.fragment().is_none_or(str::is_empty), key, "must not hold a fragment")?;
    Ok(url)
}

/// Fails on the first `field` in `list` that repeats an earlier one.
pub fn distinct<'a>(
    list: &str,
    field: &str,
    values: impl Iterator<Item = Option<&'a str>>,
) -> Result<(), FieldError> {
    let mut seen = std::collections::HashSet::new();
    match values.enumerate().find(|(_, value)| value.is_some_and(|value| !seen.insert(value))) {
        Some((index, _)) => {
            Err(FieldError::new(format!("{list}[{index}]{field}"), "is a duplicate of an earlier one"))
        }
        None => Ok(()),
    }
}
