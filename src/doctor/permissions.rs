//! Checking whether the credential has the RBAC permissions that `serve` needs.

use std::collections::BTreeMap;

use super::finding::Finding;
use crate::{
    app::{Feature, missing_permissions, permissions},
    common::{config::Config, identity::ImpersonationMode},
    dataplane::authn::jwt::Issuers,
    resources::rancher::ace::AceApi,
};

const CHECK: &str = "cluster.rights";
const REMEDY: &str = "grant that, as the Helm chart's roles do; if this is not the proxy's credential, run doctor with --config";

fn finding(loss: Feature, permissions: &[String]) -> Finding {
    let message = |effect| format!("the credential may not {}, so {effect}", permissions.join(", "));
    match loss {
        Feature::Cache => Finding::fail(CHECK, message("the proxy cannot load its tokens"), REMEDY),
        Feature::Forwarding => Finding::fail(CHECK, message("the proxy cannot act for its callers"), REMEDY),
        Feature::Locks => Finding::fail(
            CHECK,
            message(
                "nobody gets in once there is a CRD for locks, or with `locks.required: false`, no lock stops anybody",
            ),
            REMEDY,
        ),
        Feature::SignIn => Finding::fail(CHECK, message("nobody can sign in as their Rancher user"), REMEDY),
        Feature::Verification => Finding::warn(
            CHECK,
            message("a change to the directory goes unnoticed if the apiserver's watch cache loses it"),
            REMEDY,
        ),
        Feature::As => Finding::warn(
            CHECK,
            message("`kubectl --as` fails, wholly or in part, and so may a certificate with a uid"),
            REMEDY,
        ),
        Feature::Bookkeeping => Finding::warn(
            CHECK,
            message("Rancher may not learn of a token's use, or refresh its user"),
            REMEDY,
        ),
        Feature::Headers => Finding::warn(
            CHECK,
            message("headers that Kubernetes' own clients do not send are dropped"),
            REMEDY,
        ),
        Feature::Sessions => {
            Finding::warn(CHECK, message("sessions can be neither listed nor ended"), REMEDY)
        }
        Feature::Crds => Finding::warn(CHECK, message("missing CRDs must be installed by hand"), REMEDY),
    }
}

pub async fn examine(
    ace: &AceApi,
    config: &Config,
    issuers: Option<&Issuers>,
    mode: ImpersonationMode,
) -> Vec<Finding> {
    let needed = permissions(config, issuers.unwrap_or(&Issuers::default()));
    let lacking = match missing_permissions(&ace.client, needed, mode).await {
        Ok(lacking) => lacking,
        Err(error) => {
            let remedy = "let the credential create selfsubjectaccessreviews, as every user may by default";
            return vec![Finding::fail(
                CHECK,
                format!("cannot ask what the credential may do: {error}"),
                remedy,
            )];
        }
    };
    let mut missing = BTreeMap::<Feature, Vec<String>>::new();
    for permission in lacking {
        missing.entry(permission.loss).or_default().push(permission.description);
    }
    if missing.is_empty() {
        return vec![Finding::ok(CHECK, "the credential has every permission that the proxy uses")];
    }
    missing.into_iter().map(|(loss, permissions)| finding(loss, &permissions)).collect()
}
