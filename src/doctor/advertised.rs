//! Checking whether the FQDN and the CA that Rancher writes into kubeconfigs lead to a working ace-proxy.

use std::{fmt::Display, net::IpAddr};

use http::StatusCode;
use serde_json::Value;
use tokio::net::lookup_host;

use super::{finding::Finding, plaintext};
use crate::{
    apiserver::kubeconfig::write::parse_server,
    common::{refusal::Refusal, util::text::clipped},
    net::{
        outbound::{Endpoint, fetch, fetch::FetchedDocument},
        tls::client::Trust,
    },
    resources::rancher::Advertised,
};

const CHECK: &str = "fleet.endpoint";
/// A token in Rancher's format that belongs to nobody. A proxy refuses it with 401 only if it is switched on
/// and has a fresh cache.
const NOBODYS_TOKEN: &str = "ace-proxy-doctor:none";
const CORRECT: &str = "correct the cluster's ACE settings in Rancher, or the proxy's Service and certificate";

pub async fn examine(Advertised { fqdn, ca_certs, .. }: &Advertised) -> Finding {
    if fqdn.is_empty() {
        let remedy =
            "if the cluster has an ace-proxy, set its address as the FQDN in the cluster's ACE settings";
        return Finding::warn(CHECK, "no FQDN", remedy);
    }
    let answer = match ask(fqdn, ca_certs).await {
        Ok(answer) => answer,
        Err(finding) => return finding,
    };
    let status: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    match Refusal::from_status(&status) {
        Some(_) if answer.status == StatusCode::UNAUTHORIZED => {
            Finding::ok(CHECK, format!("{fqdn}: ace-proxy works"))
        }
        Some(cause) => {
            let remedy = "run `ace-proxy doctor --config FILE` for that proxy";
            Finding::fail(CHECK, format!("{fqdn}: ace-proxy says: {}", clipped(&cause.message, 300)), remedy)
        }
        None => {
            Finding::fail(CHECK, format!("{fqdn}: answers {}, and is not ace-proxy", answer.status), CORRECT)
        }
    }
}

async fn ask(fqdn: &str, ca_certs: &str) -> Result<FetchedDocument, Finding> {
    let fail = |problem: &dyn Display| Finding::fail(CHECK, format!("{fqdn}: {problem}"), CORRECT);
    let server =
        parse_server(&format!("https://{fqdn}")).map_err(|_| fail(&"the FQDN is not HOST or HOST:PORT"))?;
    let trust = match ca_certs {
        "" => Trust::system(),
        pem => Trust::from_pem(pem)
            .map_err(|error| fail(&format!("the CA in Rancher cannot be used: {error}")))?,
    };
    let endpoint = Endpoint::new(&server, None, None, trust).map_err(|error| fail(&error))?;
    // A cluster's owner chooses the FQDN, and must not be able to direct this machine to its cloud's metadata
    // service.
    if lookup_host(endpoint.address())
        .await
        .is_ok_and(|mut found| found.any(|address| is_link_local(address.ip())))
    {
        return Err(fail(&"the FQDN is a link-local address, which is not contacted"));
    }
    let client = fetch::client(&endpoint.trust).build().map_err(|error| fail(&error))?;
    match fetch::send(client.get(format!("{server}/api")).bearer_auth(NOBODYS_TOKEN)).await {
        Ok(answer) => Ok(answer),
        Err(error) => {
            Err(plaintext::proxy_protocol_mismatch(CHECK, &endpoint).await.unwrap_or_else(|| fail(&error)))
        }
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
