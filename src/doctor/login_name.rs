//! Finding the principal of a person who is named by their login name or their user name.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{cluster, finding::Finding};
use crate::{
    apiserver::{
        client::{Api, Object},
        upstream::credential::ClusterSource,
    },
    common::{config::Config, util::text::some_of},
    resources::rancher::{
        RANCHER_ATTRIBUTES,
        ace::People,
        directory::{LOCAL_PROVIDER, provider_of_user},
    },
};

const CHECK: &str = "sign-in.person";
const GIVE_PRINCIPAL: &str = "give a user's whole principal, such as genericoidc_user://SUBJECT";

/// Returns the principal that `typed` stands for, from the cluster's records or else from Rancher's.
pub async fn principal_of(
    typed: &str,
    config: &Config,
    management: Option<&ClusterSource>,
) -> Result<String, Finding> {
    if typed.contains("://") {
        return Ok(typed.into());
    }
    let mut principals = BTreeSet::new();
    // The cluster's own checks report it if the cluster cannot be reached.
    if let Some(ace) =
        cluster::reach(&ClusterSource::from_config(config), &config.namespace, &mut Vec::new()).await
    {
        let people = People::list(&ace).await;
        let user = people
            .resolve(typed, false)
            .map_err(|error| Finding::fail(CHECK, error.to_string(), GIVE_PRINCIPAL))?;
        let records = user.map(|user| people.records(&user)).unwrap_or_default();
        principals
            .extend(records.aliases().filter(|alias| provider_of_user(alias).is_some()).map(String::from));
    }
    if let Some(source) = management.filter(|_| principals.is_empty()) {
        principals = in_rancher(typed, source).await?;
    }
    let issuers = &config.authentication.rancher_issuers;
    let rank = |principal: &String| {
        let provider = provider_of_user(principal).unwrap_or_default();
        (issuers.iter().any(|issuer| issuer.provider == provider), provider != LOCAL_PROVIDER)
    };
    let best = principals.iter().map(rank).max();
    match &principals.iter().filter(|principal| Some(rank(principal)) == best).collect::<Vec<_>>()[..] {
        [principal] => Ok(principal.to_string()),
        [] => {
            let message = format!(
                "{typed:?} is not a user's principal, nor the login name of anybody who is known here"
            );
            Err(Finding::fail(CHECK, message, format!("{GIVE_PRINCIPAL}, or give --management-kubeconfig")))
        }
        several => {
            Err(Finding::fail(CHECK, format!("{typed:?} could be {}", some_of(several)), GIVE_PRINCIPAL))
        }
    }
}

async fn in_rancher(typed: &str, source: &ClusterSource) -> Result<BTreeSet<String>, Finding> {
    let rancher = cluster::reach_management(source).await?;
    let typed = typed.to_lowercase();
    let principals = move |attribute: &Object| {
        let fields = attribute.fields::<Value>()?;
        let is_named = |extras: &&Value| {
            attribute.name() == typed
                || extras["username"][0].as_str().is_some_and(|name| name.to_lowercase() == typed)
        };
        let named = fields["ExtraByProvider"].as_object()?.values().filter(is_named);
        let found: Vec<_> =
            named.filter_map(|extras| Some(extras["principalid"][0].as_str()?.to_owned())).collect();
        Some(found).filter(|found| !found.is_empty())
    };
    let listed = Api::new(&rancher, RANCHER_ATTRIBUTES, None).list(principals).await.map_err(|error| {
        Finding::fail(CHECK, format!("cannot read Rancher's users: {error}"), GIVE_PRINCIPAL)
    })?;
    Ok(listed.records.values().flat_map(|principals| principals.iter().cloned()).collect())
}
