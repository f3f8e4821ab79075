//! Checking whether the credential has the RBAC permissions that `serve` needs.

use std::collections::BTreeMap;

use super::finding::Finding;
use crate::{
    app::{Loss, missing_rights, rights},
    common::config::Config,
    dataplane::authn::jwt::Issuers,
    resources::rancher::ace::AceApi,
};

const CHECK: &str = "cluster.rights";
const REMEDY: &str = "grant that, as the Helm chart's roles do; if this is not the proxy's credential, run doctor with --config";

fn finding(loss: Loss, rights: &[String]) -> Finding {
    let message = |effect| format!("the credential may not {}, so {effect}", rights.join(", "));
    match loss {
        Loss::Cache => Finding::fail(CHECK, message("the proxy cannot load its tokens"), REMEDY),
        Loss::Forwarding => Finding::fail(CHECK, message("the proxy cannot act for its callers"), REMEDY),
        Loss::Locks => Finding::fail(
            CHECK,
            message(
                "nobody gets in once there is a CRD for locks, or with `locks.required: false`, no lock stops anybody",
            ),
            REMEDY,
        ),
        Loss::SignIn => Finding::fail(CHECK, message("nobody can sign in as their Rancher user"), REMEDY),
        Loss::Verification => Finding::warn(
            CHECK,
            message("a change to the directory goes unnoticed if the apiserver's watch cache loses it"),
            REMEDY,
        ),
        Loss::As => Finding::warn(
            CHECK,
            message("`kubectl --as` fails, wholly or in part, and so may a certificate with a uid"),
            REMEDY,
        ),
        Loss::Bookkeeping => Finding::warn(
            CHECK,
            message("Rancher may not learn of a token's use, or refresh its user"),
            REMEDY,
        ),
        Loss::Headers => Finding::warn(
            CHECK,
            message("headers that Kubernetes' own clients do not send are dropped"),
            REMEDY,
        ),
        Loss::Sessions => Finding::warn(CHECK, message("sessions can be neither listed nor ended"), REMEDY),
        Loss::Crds => Finding::warn(CHECK, message("missing CRDs must be installed by hand"), REMEDY),
    }
}

pub async fn examine(ace: &AceApi, config: &Config, issuers: Option<&Issuers>) -> Vec<Finding> {
    let needed = rights(config, issuers.unwrap_or(&Issuers::default()));
    let lacking = match missing_rights(&ace.client, needed).await {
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
    let mut missing = BTreeMap::<Loss, Vec<String>>::new();
    for right in lacking {
        missing.entry(right.loss).or_default().push(right.description);
    }
    if missing.is_empty() {
        return vec![Finding::ok(CHECK, "the credential has every right that the proxy uses")];
    }
    missing.into_iter().map(|(loss, rights)| finding(loss, &rights)).collect()
}
