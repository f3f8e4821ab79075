//! Checking the JWT issuers and the Azure credential in a config file.

use super::finding::Finding;
use crate::{
    apiserver::upstream::credential::Azure,
    common::{
        config,
        config::{Authentication, AzureIdentity, Config},
        util::{
            files::Files,
            yaml::{Document, YamlError},
        },
    },
    dataplane::authn::jwt::{DiscoveryError, Issuers},
};

/// Loads the issuers in the config, without contacting any.
pub async fn load_issuers(config: &Config, document: &Document) -> Result<Issuers, YamlError> {
    Issuers::load(&config.authentication, document, &mut Files::default(), None).await
}

/// Tests the issuers and the Azure identity, if the config has any.
pub async fn examine(config: &Config, issuers: &Result<Issuers, YamlError>) -> Vec<Finding> {
    let mut findings = examine_issuers(&config.authentication, issuers).await;
    if let Some(settings) = &config.upstream.azure {
        findings.push(azure(settings).await);
    }
    findings
}

async fn examine_issuers(settings: &Authentication, issuers: &Result<Issuers, YamlError>) -> Vec<Finding> {
    let issuers = match issuers {
        Ok(issuers) => issuers,
        Err(error) => {
            let remedy = "correct the file: the proxy does not start with it, and a running one keeps the last good one";
            return vec![Finding::fail("jwt.file", error.to_string(), remedy)];
        }
    };
    let probes = issuers.probe().await;
    let in_file =
        probes.len() - settings.rancher_issuers.iter().filter(|listed| listed.is_self_contained()).count();
    let file = settings.config_file.as_ref();
    let file =
        file.map(|path| Finding::ok("jwt.file", format!("{} names {in_file} issuer(s)", path.display())));
    file.into_iter().chain(probes.into_iter().map(|(url, keys)| issuer(url, keys))).collect()
}

fn issuer(url: &str, keys: Result<usize, DiscoveryError>) -> Finding {
    match keys {
        Ok(0) => Finding::fail(
            "jwt.issuer",
            format!("{url} publishes no usable key"),
            "have it sign with RSA of 2048 bits or more, or with ECDSA on P-256, P-384 or P-521",
        ),
        Ok(count) => Finding::ok("jwt.issuer", format!("{url} publishes {count} usable key(s)")),
        Err(error) => Finding::fail(
            "jwt.issuer",
            format!("the keys of {url} cannot be fetched: {error}"),
            "check the issuer's url, discoveryURL and certificateAuthority, and that it can be reached from here",
        ),
    }
}

async fn azure(settings: &config::AzureConfig) -> Finding {
    let remedy = match settings.identity {
        AzureIdentity::Managed => {
            "run this where the proxy runs; the identity must be assigned to that machine, \
             and named by clientId or resourceId if it is user-assigned"
        }
        AzureIdentity::Workload => {
            "run this in the proxy's pod; the identity needs a federated credential \
             for this cluster's issuer and the pod's service account"
        }
    };
    match async { Azure::new(settings)?.fetch().await }.await {
        Ok(token) => {
            Finding::ok("azure.token", format!("Azure issued a token that lasts until {}", token.expires_at))
        }
        Err(error) => Finding::fail("azure.token", error.to_string(), remedy),
    }
}
