//! Checking for differences between signing in through the proxy and logging in to Rancher.

use std::collections::BTreeSet;

use serde_json::json;

use super::finding::Finding;
use crate::{
    apiserver::client::{Api, Client},
    common::{config::RancherIssuer, identity::Claims, util::text::some_of},
    dataplane::authn::jwt::Issuers,
    resources::rancher::{
        SETTINGS, Setting,
        directory::{Assertion, GroupSource, LoginSettings, Person, provider_of_group, subject_claim},
    },
};

const MAPPING: &str = "sign-in.mapping";
const LOGIN_FILTER: &str = "sign-in.login-filter";
const GROUPS: &str = "sign-in.groups";
const RETENTION: &str = "sign-in.retention";
const RETENTION_SETTINGS: [&str; 2] = ["disable-inactive-user-after", "delete-inactive-user-after"];

/// Compares how the proxy treats one issuer's JWTs with how Rancher treats a login at the same provider.
pub async fn examine_issuer(
    listed: &RancherIssuer,
    issuers: &Issuers,
    login: &LoginSettings,
) -> Vec<Finding> {
    let RancherIssuer { url, provider, .. } = listed;
    let mut findings = Vec::new();
    if login.providers.get(provider.as_str()).is_some_and(|settings| settings.has_user_login_filter) {
        let message = format!(
            "{provider} has a userLoginFilter, which the proxy cannot evaluate: somebody who no longer passes it \
             can still sign in through {url}"
        );
        findings.push(Finding::warn(LOGIN_FILTER, message, "apply the same filter at that issuer"));
    }
    if !listed.is_self_contained() {
        findings.extend(mapping_difference(listed, issuers, login).await.map(|difference| {
            let remedy =
                "give its entry in authentication.rancherIssuers audiences, and take it out of the JWT file";
            Finding::warn(
                MAPPING,
                format!("the claimMappings of {url} differ from Rancher's: {difference}"),
                remedy,
            )
        }));
    } else if login.rancher_version.is_none() {
        let message =
            format!("the directory lacks Rancher's version, so the roles in a JWT from {url} give no groups");
        let remedy = "run a current `ace-proxy sync` that may read the Setting server-version";
        findings.push(Finding::warn(MAPPING, message, remedy));
    }
    findings
}

/// Describes the first sample JWT that an explicit mapping treats differently from Rancher.
async fn mapping_difference(
    listed: &RancherIssuer,
    issuers: &Issuers,
    login: &LoginSettings,
) -> Option<String> {
    let RancherIssuer { url, provider, .. } = listed;
    let (subject, prefix) = subject_claim(provider).filter(|_| issuers.has(url))?;
    let custom = login.providers.get(provider.as_str()).map(|settings| settings.groups_claim.as_str());
    let custom = custom.filter(|claim| !claim.is_empty()).unwrap_or("cognito:groups");
    let samples = [
        json!({"groups": ["group"]}),
        json!({"groups": ["group"], "roles": ["role"]}),
        json!({"groups": ["child"], "full_group_path": ["/parent/child"]}),
        json!({"groups": ["group"], custom: ["team"]}),
    ];
    for sample in samples {
        let mut claims = sample.clone();
        claims["sub"] = "SUB".into();
        claims["oid"] = "OID".into();
        let Some((user, groups)) = issuers.try_mappings(url, &claims).await else {
            return Some(format!(
                "they fail for a JWT with only {subject} and {sample}, which Rancher takes"
            ));
        };
        let expected = format!("{prefix}{}", subject.to_uppercase());
        if user != expected {
            return Some(format!("they name the user {user}, and Rancher names them {expected}"));
        }
        let groups = Vec::from_iter(BTreeSet::from_iter(groups));
        let expected = login.groups(provider, &claims, &[]);
        if issuers.group_source(url) == GroupSource::Mapping && groups != expected {
            return Some(format!(
                "for {sample} they give [{}], and Rancher gives [{}]",
                some_of(&groups),
                some_of(&expected)
            ));
        }
    }
    None
}

/// Warns if Rancher has recorded groups for a `person` that the person's JWT does not contain.
pub fn examine_groups(assertion: &Assertion, person: &Person, signed_in: &Claims) -> Option<Finding> {
    let is_missing = |group: &&str| {
        provider_of_group(group) == Some(&assertion.provider)
            && signed_in.groups().iter().all(|given| given.as_str() != *group)
    };
    let missing: Vec<&str> = person.groups.iter().map(AsRef::as_ref).filter(is_missing).collect();
    let message = format!(
        "Rancher has recorded groups that this JWT does not give: {}. Rancher also reads the provider's UserInfo \
         endpoint, and the proxy reads only the JWT",
        some_of(&missing)
    );
    let remedy = "unless the person has left those groups, have the provider put them in the ID token";
    (!missing.is_empty()).then(|| Finding::warn(GROUPS, message, remedy))
}

/// Warns if Rancher disables or deletes users who do not log in to it.
pub async fn examine_retention(management: &Client) -> Vec<Finding> {
    let mut findings = Vec::new();
    for name in RETENTION_SETTINGS {
        match Api::new(management, SETTINGS, None).get(name).await {
            Ok(setting) => {
                let period = setting.as_ref().and_then(Setting::decode).map(|setting| setting.value);
                // Any spelling of a zero duration, such as `0s`, switches retention off.
                let period = period.filter(|period| period.contains(|digit| matches!(digit, '1'..='9')));
                findings.extend(period.map(|period| {
                    let message = format!(
                        "Rancher's {name} is {period:?}, and signing in here does not count as a login to Rancher"
                    );
                    let remedy = "have people log in to Rancher within that time, or exempt them in their UserAttribute";
                    Finding::warn(RETENTION, message, remedy)
                }));
            }
            Err(error) => {
                let message = format!("cannot tell whether Rancher's {name} is set: {error}");
                findings.push(Finding::warn(
                    RETENTION,
                    message,
                    "use a credential that may read that Setting",
                ));
            }
        }
    }
    findings
}
