//! Reading a user's kubeconfig, and testing each of its ACE contexts.

use std::path::Path;

use futures_util::future::join_all;

use super::{
    certificate, connection, contexts, login,
    target::{REMAKE, Target, WRITE_CA},
};
use crate::{
    doctor::{
        finding::{Finding, Outcome},
        token::PastedToken,
    },
    kubeconfig::{Kubeconfig, KubeconfigError},
    util::files::Files,
};

/// The findings from the file alone, and the contexts to test.
#[derive(Default)]
pub struct ClientTrial {
    findings: Vec<Finding>,
    targets: Vec<Target>,
}

impl ClientTrial {
    pub fn read(file: &Path, context: Option<&str>) -> Self {
        let mut plan = Self::default();
        let config = match Kubeconfig::read(file, &mut Files::default()) {
            Ok(config) => config,
            Err(KubeconfigError::Parse(error)) if error.key().ends_with("certificate-authority-data") => {
                plan.findings.push(Finding::fail("client.ca", error.to_string(), WRITE_CA));
                return plan;
            }
            Err(error) => {
                let remedy = REMAKE;
                plan.findings.push(Finding::fail("client.kubeconfig", error.to_string(), remedy));
                return plan;
            }
        };
        let (finding, names) = contexts::choose(&config, context);
        plan.findings.push(finding);
        for name in names {
            match Target::new(file, &config, name) {
                Ok(target) => plan.targets.push(target),
                Err(finding) => plan.findings.push(about(name, finding)),
            }
        }
        plan
    }

    /// Returns the Rancher token that the contexts share, so that it can be looked up in the cluster.
    pub fn token(&self) -> Option<PastedToken> {
        self.targets.first()?.pasted_token()
    }

    pub async fn carry_out(self) -> Vec<Finding> {
        let tried = join_all(self.targets.iter().map(|target| async move {
            let findings = attempt(target).await.into_iter();
            findings.map(|finding| about(&target.context, finding)).collect::<Vec<_>>()
        }));
        [self.findings, tried.await.concat()].concat()
    }
}

/// Tests one context. The token is sent only to a server that kubectl would send it to.
async fn attempt(target: &Target) -> Vec<Finding> {
    let link = match connection::open(target).await {
        Ok(link) => link,
        Err(finding) => return vec![finding],
    };
    let mut findings =
        vec![Finding::ok(connection::CHECK, format!("{} speaks TLS", target.endpoint.address()))];
    findings.extend(certificate::examine(target, link.get_ref().1.peer_certificates().unwrap_or_default()));
    if findings.iter().all(|finding| finding.status != Outcome::Fail) {
        findings.push(login::examine(target, link).await);
    }
    findings
}

fn about(context: &str, finding: Finding) -> Finding {
    Finding { message: format!("[{context}] {}", finding.message), ..finding }
}
