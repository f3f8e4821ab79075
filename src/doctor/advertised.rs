//! Whether the FQDN and the CA that Rancher writes into kubeconfigs lead to a working ace-proxy.

use std::net::IpAddr;

use http::StatusCode;
use reqwest::Url;
use serde_json::Value;
use tokio::net::lookup_host;

use super::finding::Finding;
use crate::{
    kubeconfig::write::parse_server,
    net::fetch::{self, Answer},
    rancher::Advertised,
    refusal::REFUSAL_PREFIX,
    tls::client::Trust,
    util::text::clipped,
};

const CHECK: &str = "fleet.endpoint";
/// A token of Rancher's form that is nobody's. To refuse it with 401, the proxy must be on and have a fresh cache.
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
        Err(problem) => return Finding::fail(CHECK, format!("{fqdn}: {problem}"), CORRECT),
    };
    let status: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    match status["message"].as_str().and_then(|message| message.strip_prefix(REFUSAL_PREFIX)) {
        Some(_) if answer.status == StatusCode::UNAUTHORIZED => {
            Finding::ok(CHECK, format!("{fqdn}: ace-proxy works"))
        }
        Some(cause) => {
            let remedy = "run `ace-proxy doctor --config FILE` for that proxy";
            Finding::fail(CHECK, format!("{fqdn}: ace-proxy says: {}", clipped(cause, 300)), remedy)
        }
        None => {
            Finding::fail(CHECK, format!("{fqdn}: answers {}, and is not ace-proxy", answer.status), CORRECT)
        }
    }
}

async fn ask(fqdn: &str, ca_certs: &str) -> Result<Answer, String> {
    let server = parse_server(&format!("https://{fqdn}")).map_err(|_| "it is not HOST or HOST:PORT")?;
    let url = Url::parse(&format!("{server}/api")).map_err(|error| error.to_string())?;
    // A cluster's owner chooses the FQDN, and must not be able to aim this machine at its own cloud's metadata.
    let host = format!("{}:443", url.host_str().unwrap_or_default());
    if lookup_host(host).await.is_ok_and(|mut addresses| addresses.any(|address| is_link_local(address.ip())))
    {
        return Err("it is a link-local address, which is not contacted".into());
    }
    let trust = match ca_certs {
        "" => Trust::system(),
        pem => Trust::from_pem(pem).map_err(|error| format!("the CA in Rancher cannot be used: {error}"))?,
    };
    let client = fetch::client(&trust).build().map_err(|error| error.to_string())?;
    fetch::send(client.get(url).bearer_auth(NOBODYS_TOKEN)).await.map_err(|error| error.to_string())
}

fn is_link_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
