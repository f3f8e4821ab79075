//! Reading a user's kubeconfig, and testing each of its ACE contexts.
//!
//! The file may also contain unrelated clusters, which are never contacted.

use std::path::Path;

use futures_util::future::join_all;
use tokio_rustls::client::TlsStream;

use super::{
    certificate, connection, login,
    target::{ClientContext, REMAKE, WRITE_CA},
};
use crate::{
    apiserver::kubeconfig::{Kubeconfig, KubeconfigError, UserCredential},
    common::util::{files::Files, text::some_of},
    doctor::{
        finding::{CheckStatus, Finding},
        token::PastedToken,
    },
    net::outbound::OutboundSocket,
    resources::rancher::GET_SCOPED_TOKEN,
};

/// The findings from the file alone, and the contexts to test.
#[derive(Default)]
pub struct ClientTrial {
    findings: Vec<Finding>,
    targets: Vec<ClientContext>,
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
        let (finding, names) = choose(&config, context);
        plan.findings.push(finding);
        for name in names {
            match ClientContext::new(&config, name) {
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
        let tried = join_all(self.targets.into_iter().map(|mut target| async move {
            let findings = attempt(&mut target).await.into_iter();
            findings.map(|finding| about(&target.context, finding)).collect::<Vec<_>>()
        }));
        [self.findings, tried.await.concat()].concat()
    }
}

/// Tests one context with a credential whose plugin, if there was one, has been run.
pub async fn examine_context(config: &Kubeconfig, name: &str, credential: UserCredential) -> Vec<Finding> {
    let mut target = match ClientContext::new(config, name) {
        Ok(target) => target,
        Err(finding) => return vec![finding],
    };
    if target.plugin.take().is_some() {
        (target.token, target.certificate) = (credential.token, credential.certificate);
    }
    let mut findings = attempt(&mut target).await;
    if config.goes_through_rancher(name) {
        let remedy = "add an ACE context with `ace-proxy kubeconfig`";
        findings.push(Finding::warn(CHECK, format!("{name} goes through Rancher, not ACE"), remedy));
    }
    findings
}

/// Tests one context. The token is sent only to a server that kubectl would send it to.
async fn attempt(target: &mut ClientContext) -> Vec<Finding> {
    let link = match connection::open(target).await {
        Ok(link) => link,
        Err(finding) => return vec![finding],
    };
    let mut findings =
        vec![Finding::ok(connection::CHECK, format!("{} speaks TLS", target.endpoint.address()))];
    findings.extend(certificate::examine(target, link.get_ref().1.peer_certificates().unwrap_or_default()));
    if findings.iter().all(|finding| finding.status != CheckStatus::Fail) {
        findings.push(log_in(target, link).await.unwrap_or_else(|finding| finding));
    }
    findings
}

async fn log_in(target: &mut ClientContext, mut link: TlsStream<OutboundSocket>) -> Result<Finding, Finding> {
    if target.plugin.is_some() {
        target.run_plugin().await?;
        // The plugin may have supplied a client certificate, or have outlasted the connection.
        link = connection::open(target).await?;
        let of_certificate =
            certificate::examine(target, link.get_ref().1.peer_certificates().unwrap_or_default());
        if let Some(failure) = of_certificate.into_iter().find(|finding| finding.status == CheckStatus::Fail)
        {
            return Err(failure);
        }
    }
    Ok(login::examine(target, link).await)
}

fn about(context: &str, finding: Finding) -> Finding {
    Finding { message: format!("[{context}] {}", finding.message), ..finding }
}

const CHECK: &str = "client.context";
const MAX_TRIED: usize = 10;

/// Returns the contexts to test, and a finding that explains the choice.
fn choose<'a>(config: &'a Kubeconfig, asked: Option<&'a str>) -> (Finding, Vec<&'a str>) {
    let Some(name) = starting_point(config, asked) else {
        let problem = asked
            .or(config.current_context.as_deref())
            .map_or("there is no current context".into(), |name| format!("there is no context {name}"));
        let message =
            format!("{problem}; the kubeconfig has the contexts [{}]", some_of(&config.context_names()));
        return (Finding::fail(CHECK, message, "name one with --client-context"), Vec::new());
    };
    if !config.goes_through_rancher(name) {
        return (
            Finding::ok(CHECK, format!("{name} does not go through Rancher, so it is the ACE context")),
            vec![name],
        );
    }
    let mut ace = config.ace_contexts_of(name);
    let remedy = match ace.first() {
        Some(first) => format!("for ACE, run kubectl with `--context {first}`"),
        None => format!("add one with `ace-proxy kubeconfig`; for its token, {GET_SCOPED_TOKEN}"),
    };
    if asked.is_some() {
        return (Finding::warn(CHECK, format!("{name} goes through Rancher, not ACE"), remedy), vec![name]);
    }
    if ace.is_empty() {
        return (
            Finding::fail(CHECK, format!("there is no ACE context: {name} goes through Rancher"), remedy),
            ace,
        );
    }
    let message = format!("{name} goes through Rancher; the ACE contexts are {}", some_of(&ace));
    ace.truncate(MAX_TRIED);
    (Finding::warn(CHECK, message, remedy), ace)
}

fn starting_point<'a>(config: &'a Kubeconfig, asked: Option<&'a str>) -> Option<&'a str> {
    match (asked.or(config.current_context.as_deref()), config.contexts.as_slice()) {
        (Some(name), _) => config.context(name).map(|_| name),
        (None, [only]) => Some(&only.name),
        (None, all) => {
            all.iter().map(|named| named.name.as_str()).find(|name| config.goes_through_rancher(name))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::CheckStatus;

    fn chosen(current: &str, asked: Option<&str>) -> (CheckStatus, Vec<String>) {
        let entries = [
            ("rancher", "https://r", "shared"),
            ("a", "https://r/k8s/clusters/c-1", "shared"),
            ("a-node1", "https://n1:6443", "shared"),
            ("a-node2", "https://n2:6443", "shared"),
            ("b", "https://r/k8s/clusters/c-2", "shared"),
            ("b-fqdn", "https://b", "shared"),
            ("c", "https://r/k8s/clusters/c-3", "c"),
            ("c-unrelated", "https://elsewhere", "other"),
        ];
        let config = json!({
            "current-context": current,
            "clusters": entries.map(|(name, server, _)| json!({"name": name, "cluster": {"server": server}})),
            "contexts": entries.map(|(name, _, user)| json!({"name": name, "context": {"cluster": name, "user": user}})),
        });
        let config = serde_json::from_value(config).unwrap();
        let (finding, names) = choose(&config, asked);
        (finding.status, names.into_iter().map(String::from).collect())
    }

    #[test]
    fn only_the_current_clusters_direct_contexts_are_tried() {
        assert_eq!(chosen("a", None).1, ["a-node1", "a-node2"]);
        assert_eq!(chosen("a-node2", None).1, ["a-node2"]);
        assert_eq!(chosen("rancher", None).1, ["a-node1", "a-node2", "b-fqdn"]);
        assert_eq!(chosen("c", None), (CheckStatus::Fail, vec![]));
    }

    #[test]
    fn a_context_that_is_asked_for_is_the_only_one_tried() {
        assert_eq!(chosen("a", Some("b-fqdn")), (CheckStatus::Ok, vec!["b-fqdn".into()]));
        assert_eq!(chosen("a", Some("b")), (CheckStatus::Warn, vec!["b".into()]));
        assert_eq!(chosen("a", Some("absent")), (CheckStatus::Fail, vec![]));
    }
}
