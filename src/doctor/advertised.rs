//! Checking whether the address and the CA that a cluster's users are given lead to a working ace-proxy.

use super::{finding::Finding, plaintext};
use crate::{
    resources::rancher::{CA_ANNOTATION, FQDN_ANNOTATION},
    sync::{AdvertisedEndpoint, ClusterSurvey, InstallationName, ProbeFailure, ProbeStep, log_in_once},
};

const CHECK: &str = "fleet.endpoint";
/// A token in Rancher's format that belongs to nobody. A proxy refuses it with 401 only if it is switched on
/// and has a fresh cache.
const NOBODYS_TOKEN: &str = "ace-proxy-doctor:none";

/// Checks the endpoint. Only if `logs_in` is a token written to the cluster.
pub async fn examine(cluster: &ClusterSurvey, logs_in: bool) -> Finding {
    let fqdn = &cluster.advertised.fqdn;
    let endpoint = match AdvertisedEndpoint::parse(&cluster.advertised) {
        None => return Finding::warn(CHECK, "not checked: no FQDN", set_address(cluster)),
        Some(Err(failure)) => return failed(cluster, &failure),
        Some(Ok(endpoint)) => endpoint,
    };
    let downstream = cluster.downstream.as_ref().filter(|_| logs_in && cluster.survey.is_ok());
    let result = match downstream {
        Some(ace) => log_in_once(ace, &InstallationName::of_doctor(), &endpoint).await,
        None => endpoint.log_in(NOBODYS_TOKEN).await,
    };
    match result {
        Ok(()) if downstream.is_some() => Finding::ok(CHECK, format!("{fqdn}: a login works")),
        Ok(()) => {
            let remedy = "find out which server answers at that address";
            Finding::fail(CHECK, format!("{fqdn}: lets in a token that does not exist"), remedy)
        }
        Err(ProbeFailure { step: ProbeStep::Token, .. }) if !logs_in => {
            Finding::ok(CHECK, format!("{fqdn}: an ace-proxy answers; no login was tried (see --probe)"))
        }
        Err(ProbeFailure { step: ProbeStep::Token, .. }) if downstream.is_none() => {
            let message = format!("{fqdn}: an ace-proxy answers; no token can be written for a login");
            Finding::warn(CHECK, message, "run doctor again when the cluster can be reached")
        }
        Err(failure @ ProbeFailure { step: ProbeStep::Connection, .. }) => {
            let mismatch = plaintext::proxy_protocol_mismatch(CHECK, &endpoint.0).await;
            mismatch.unwrap_or_else(|| failed(cluster, &failure))
        }
        Err(failure) => failed(cluster, &failure),
    }
}

fn failed(cluster: &ClusterSurvey, ProbeFailure { step, message }: &ProbeFailure) -> Finding {
    let fqdn = &cluster.advertised.fqdn;
    let check_proxy = "run `ace-proxy doctor --config FILE` for that cluster's proxy";
    let or_address =
        |first: &str| format!("{first}. If Rancher has the wrong address or CA, {}", set_address(cluster));
    let remedy = match step {
        ProbeStep::ClientCertificate => {
            let remedy = "test it with `ace-proxy doctor --client-kubeconfig FILE`";
            return Finding::warn(CHECK, format!("{fqdn}: not checked: {message}"), remedy);
        }
        ProbeStep::Write => "let the credential create and delete tokens and Secrets in that cluster".into(),
        ProbeStep::Address => set_address(cluster),
        ProbeStep::Dns | ProbeStep::Connection => {
            or_address("check DNS, the load balancer and the proxy's Service")
        }
        ProbeStep::Certificate => or_address("check the names and the issuer of the proxy's certificate"),
        ProbeStep::Token => {
            or_address("check that this is the right cluster's proxy, and that it reads this namespace")
        }
        ProbeStep::Proxy => or_address(check_proxy),
        ProbeStep::Cache | ProbeStep::Impersonation | ProbeStep::Apiserver => check_proxy.into(),
    };
    Finding::fail(CHECK, format!("{fqdn} ({}): {message}", step.label()), remedy)
}

/// Returns the command that sets the cluster's address and CA. It contains only names that Kubernetes has validated.
fn set_address(cluster: &ClusterSurvey) -> String {
    let id = &cluster.id;
    let patch = r#"--type merge -p "$(jq -n --arg fqdn HOST:PORT --rawfile ca ace-ca.crt '{spec: {localClusterAuthEndpoint: {fqdn: $fqdn, caCerts: $ca}}}')""#;
    let command = match &cluster.provisioned {
        _ if !cluster.is_switched_on => format!(
            "kubectl annotate --overwrite clusters.management.cattle.io {id} {FQDN_ANNOTATION}=HOST:PORT {CA_ANNOTATION}=\"$(cat ace-ca.crt)\""
        ),
        // Rancher overwrites the settings of such a cluster with those of its provisioning object.
        Some(provisioned) if id.as_str().starts_with("c-m-") => {
            format!(
                "kubectl -n {} patch clusters.provisioning.cattle.io {} {patch}",
                provisioned.namespace, provisioned.name
            )
        }
        _ => format!("kubectl patch clusters.management.cattle.io {id} {patch}"),
    };
    format!("set the proxy's address and CA in Rancher's cluster with: {command}")
}
