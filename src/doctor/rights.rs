//! Whether the credential may do what `serve` does, as the apiserver's authorizer sees it.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::finding::Finding;
use crate::{
    config::Config,
    k8s::{ApiError, CONFIG_MAPS, Resource, SECRETS},
    rancher::ace::{AceApi, DEBOUNCE_NAME, TOKENS, USER_ATTRIBUTES},
    util::{files::Files, yaml::Document},
};

const CHECK: &str = "cluster.rights";
const REVIEWS_PATH: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const AUTHENTICATION: &str = "authentication.k8s.io";
const REMEDY: &str = "grant that, as the Helm chart's roles do; if this is not the proxy's credential, run doctor with --config";

/// What goes wrong without a right.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Loss {
    Cache,
    Forwarding,
    As,
    Bookkeeping,
    Crds,
}

impl Loss {
    fn finding(self, rights: &[String]) -> Finding {
        let message = |effect| format!("the credential may not {}, so {effect}", rights.join(", "));
        match self {
            Self::Cache => Finding::fail(CHECK, message("the proxy cannot load its tokens"), REMEDY),
            Self::Forwarding => Finding::fail(CHECK, message("the proxy cannot act for its callers"), REMEDY),
            Self::As => Finding::warn(CHECK, message("`kubectl --as` fails, wholly or in part"), REMEDY),
            Self::Bookkeeping => Finding::warn(
                CHECK,
                message("Rancher may not learn of a token's use, or refresh its user"),
                REMEDY,
            ),
            Self::Crds => Finding::warn(CHECK, message("missing CRDs must be installed by hand"), REMEDY),
        }
    }
}

struct Right {
    loss: Loss,
    /// A review's `resourceAttributes`.
    attributes: Value,
    description: String,
}

pub async fn examine(ace: &AceApi, config: &Config) -> Vec<Finding> {
    let rights = rights(config);
    let verdicts = match try_join_all(rights.iter().map(|right| is_allowed(ace, right))).await {
        Ok(verdicts) => verdicts,
        Err(error) => {
            let remedy = "let the credential create selfsubjectaccessreviews, as every user may by default";
            return vec![Finding::fail(
                CHECK,
                format!("cannot ask what the credential may do: {error}"),
                remedy,
            )];
        }
    };
    let mut missing = BTreeMap::<Loss, Vec<String>>::new();
    for (right, _) in rights.into_iter().zip(verdicts).filter(|(_, allowed)| !allowed) {
        missing.entry(right.loss).or_default().push(right.description);
    }
    if missing.is_empty() {
        return vec![Finding::ok(CHECK, "the credential has every right that the proxy uses")];
    }
    missing.into_iter().map(|(loss, rights)| loss.finding(&rights)).collect()
}

async fn is_allowed(ace: &AceApi, right: &Right) -> Result<bool, ApiError> {
    let question = json!({"spec": {"resourceAttributes": right.attributes}});
    Ok(ace.client.post::<Value>(REVIEWS_PATH, &question).await?["status"]["allowed"] == true)
}

fn rights(config: &Config) -> Vec<Right> {
    let namespace = config.namespace.as_str();
    let namespaced = |loss, verb, Resource { group, plural, .. }, name: Option<&str>| Right {
        loss,
        attributes: json!({"verb": verb, "group": group, "resource": plural, "namespace": namespace, "name": name}),
        description: format!(
            "{verb} {plural}{} in {namespace}",
            name.map(|name| format!("/{name}")).unwrap_or_default()
        ),
    };
    let global = |loss, verb, group, path: &str| {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes =
            json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource});
        Right { loss, attributes, description: format!("{verb} {path}") }
    };
    let extra = |loss, key: &str| global(loss, "impersonate", AUTHENTICATION, &format!("userextras/{key}"));
    let needed_if = |needed| if needed { Loss::Forwarding } else { Loss::As };
    let mappings = claim_mappings(config);
    let certificates = config.authentication.client_certificates;

    let mut rights = Vec::new();
    for resource in [TOKENS, USER_ATTRIBUTES, SECRETS] {
        rights.extend(["get", "list", "watch"].map(|verb| namespaced(Loss::Cache, verb, resource, None)));
    }
    rights.extend(
        ["list", "watch"].map(|verb| namespaced(Loss::Bookkeeping, verb, CONFIG_MAPS, Some(DEBOUNCE_NAME))),
    );
    rights.extend(
        [TOKENS, USER_ATTRIBUTES].map(|resource| namespaced(Loss::Bookkeeping, "patch", resource, None)),
    );
    rights.extend(["users", "groups"].map(|resource| global(Loss::Forwarding, "impersonate", "", resource)));
    rights.extend(["principalid", "username", "requesttokenid"].map(|key| extra(Loss::Forwarding, key)));
    let mapped = mappings.iter().filter_map(|mapping| mapping["extra"].as_array()).flatten();
    rights.extend(mapped.filter_map(|entry| entry["key"].as_str()).map(|key| extra(Loss::Forwarding, key)));
    rights.extend([
        global(
            needed_if(mappings.iter().any(|it| it["uid"].is_object())),
            "impersonate",
            AUTHENTICATION,
            "uids",
        ),
        extra(needed_if(certificates || !mappings.is_empty()), "authentication.kubernetes.io/credential-id"),
        extra(Loss::As, "impersonator"),
        global(Loss::As, "impersonate", "", "serviceaccounts"),
        global(Loss::As, "create", "authorization.k8s.io", "subjectaccessreviews"),
        global(Loss::Crds, "create", "apiextensions.k8s.io", "customresourcedefinitions"),
    ]);
    rights
}

/// Each JWT issuer's `claimMappings`. What is wrong with that file is for another check to say.
fn claim_mappings(config: &Config) -> Vec<Value> {
    let read = |file| Document::new(file, Files::default().read(file).ok()?).parse::<Value>().ok();
    let document = config.authentication.config_file.as_deref().and_then(read).unwrap_or_default();
    document["jwt"].as_array().into_iter().flatten().map(|issuer| issuer["claimMappings"].clone()).collect()
}
