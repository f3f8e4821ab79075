//! Sending a request to the address that a cluster advertises.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use http::{StatusCode, header};
use serde_json::Value;
use tokio::{net::lookup_host, time::timeout};

use super::failure::{ProbeFailure, ProbeStep};
use crate::{
    apiserver::{
        kubeconfig::write::parse_server,
        upstream::{WHOAMI_PATH, self_subject_review_body},
    },
    common::refusal::Refusal,
    net::{
        outbound::{Endpoint, fetch, fetch::FetchError},
        tls::client::Trust,
    },
    resources::rancher::{Advertised, ace::PROBE_USER},
};

const DNS_TIMEOUT: Duration = Duration::from_secs(10);

/// An advertised address and CA that are well-formed.
pub struct AdvertisedEndpoint(pub Endpoint);

impl AdvertisedEndpoint {
    /// Parses the address and the CA. Returns `None` if the cluster advertises no address.
    pub fn parse(Advertised { fqdn, ca_certs, .. }: &Advertised) -> Option<Result<Self, ProbeFailure>> {
        let parse = || {
            let malformed = |_| ProbeStep::Address.failed("the FQDN is not HOST or HOST:PORT");
            let server = parse_server(&format!("https://{fqdn}")).map_err(malformed)?;
            let trust = match ca_certs.as_str() {
                "" => Trust::system(),
                pem => Trust::from_pem(pem).map_err(|error| {
                    ProbeStep::Address.failed(format!("the CA in Rancher cannot be used: {error}"))
                })?,
            };
            Endpoint::new(&server, None, None, trust)
                .map(Self)
                .map_err(|error| ProbeStep::Address.failed(error))
        };
        (!fqdn.is_empty()).then(parse)
    }

    /// Logs in with `bearer` on a new connection, and expects to be the probe's user.
    pub async fn log_in(&self, bearer: &str) -> Result<(), ProbeFailure> {
        let mut client = fetch::client(&self.0.trust);
        if let Some(addresses) = self.resolve().await? {
            client = client.resolve_to_addrs(&self.0.server_name.to_str(), &addresses);
        }
        let client = client.build().map_err(|error| ProbeStep::Address.failed(error))?;
        let request = client.post(format!("{}{WHOAMI_PATH}", self.0)).bearer_auth(bearer);
        let request = request
            .header(header::CONTENT_TYPE, "application/json")
            .body(self_subject_review_body().to_string());
        let answer = fetch::send(request).await.map_err(|error| match error {
            FetchError::Certificate(_) => ProbeStep::Certificate.failed(error),
            FetchError::ClientCertificateRequired => ProbeStep::ClientCertificate.failed(error),
            FetchError::TooLarge => ProbeStep::Proxy.failed(error),
            FetchError::Timeout | FetchError::Failed(_) => ProbeStep::Connection.failed(error),
        })?;
        // The server could repeat the token, and its text is logged.
        let text = String::from_utf8_lossy(&answer.body).replace(bearer, "[redacted]");
        validate(answer.status, &serde_json::from_str(&text).unwrap_or_default())
    }

    /// Returns the addresses to connect to, or `None` if only an HTTP proxy can resolve the name.
    async fn resolve(&self) -> Result<Option<Vec<SocketAddr>>, ProbeFailure> {
        let addresses: Vec<_> = match timeout(DNS_TIMEOUT, lookup_host(self.0.address())).await {
            Ok(Ok(addresses)) => addresses.collect(),
            _ if self.0.proxy_url().is_some() => return Ok(None),
            Ok(Err(error)) => return Err(ProbeStep::Dns.failed(error)),
            Err(_) => {
                return Err(
                    ProbeStep::Dns.failed(format!("the name was not resolved within {DNS_TIMEOUT:?}"))
                );
            }
        };
        // A cluster's owner chooses the FQDN, and must not be able to direct this machine to its cloud's metadata
        // service. The connection uses these very addresses, so a second DNS answer cannot do that either.
        if addresses.iter().any(|address| may_be_metadata_service(address.ip())) {
            return Err(ProbeStep::Address
                .failed("the FQDN is a link-local or metadata address, which is not contacted"));
        }
        Ok(Some(addresses))
    }
}

fn validate(status: StatusCode, body: &Value) -> Result<(), ProbeFailure> {
    if let Some(refusal) = Refusal::from_status(body) {
        return Err(ProbeStep::of(refusal.reason).failed(format!("ace-proxy says: {}", refusal.message)));
    }
    match (body["kind"].as_str(), &body["status"]["userInfo"]["username"]) {
        (Some("SelfSubjectReview"), user) if status.is_success() && user == PROBE_USER => Ok(()),
        (Some("SelfSubjectReview"), user) => {
            Err(ProbeStep::Impersonation.failed(format!("the apiserver takes the caller for {user}")))
        }
        (Some("Status"), _) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
            Err(ProbeStep::Apiserver.failed(format!("the apiserver answers {status}: {}", body["message"])))
        }
        // The apiserver has accepted the user, although RBAC does not let every user ask who they are.
        (Some("Status"), _)
            if body["message"]
                .as_str()
                .is_some_and(|text| text.contains(&format!("User \"{PROBE_USER}\" cannot create"))) =>
        {
            Ok(())
        }
        _ => Err(ProbeStep::Proxy.failed(format!("answers {status}, and is not ace-proxy"))),
    }
}

fn may_be_metadata_service(address: IpAddr) -> bool {
    const AZURE: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);
    const ALIBABA: Ipv4Addr = Ipv4Addr::new(100, 100, 100, 200);
    const AWS: Ipv6Addr = Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254);
    const GOOGLE: Ipv6Addr = Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254);
    match address.to_canonical() {
        IpAddr::V4(address) => address.is_link_local() || [AZURE, ALIBABA].contains(&address),
        IpAddr::V6(address) => address.is_unicast_link_local() || [AWS, GOOGLE].contains(&address),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::common::refusal::Reason;

    #[test]
    fn only_the_probes_own_user_counts_as_a_login() {
        let step = |status, body| {
            validate(StatusCode::from_u16(status).unwrap(), &body).err().map(|failure| failure.step)
        };
        let review = |user| json!({"kind": "SelfSubjectReview", "status": {"userInfo": {"username": user}}});
        assert_eq!(step(201, review(PROBE_USER)), None);
        assert_eq!(step(201, review("system:serviceaccount:a:ace-proxy")), Some(ProbeStep::Impersonation));
        assert_eq!(step(200, json!({})), Some(ProbeStep::Proxy));
        assert_eq!(step(401, json!({"kind": "Status"})), Some(ProbeStep::Proxy));
        assert_eq!(step(500, json!({"kind": "Status"})), Some(ProbeStep::Apiserver));
        assert_eq!(step(503, Refusal::new(Reason::CacheUnavailable, "").to_status()), Some(ProbeStep::Cache));
    }

    #[test]
    fn metadata_addresses_are_recognized_in_every_form() {
        let is_refused = |address: &str| may_be_metadata_service(address.parse().unwrap());
        assert!(
            ["169.254.0.1", "::ffff:169.254.0.1", "fe80::1", "fd00:ec2::254"].into_iter().all(is_refused)
        );
        assert!(!["10.0.0.1", "127.0.0.1", "fd00::1"].into_iter().any(is_refused));
    }
}
