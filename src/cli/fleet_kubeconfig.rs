//! `ace-proxy kubeconfig --all`, which writes a sign-in context for each cluster that `sync` serves.
//!
//! A cluster's owner chooses its display name, its address and its annotations, but not its id. An owner also receives
//! the JWTs of the cluster's users, and could use them wherever their audience is accepted.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use serde_json::Value;

use super::{flags::label_selector, terminal::note};
use crate::{
    apiserver::{
        client::Client,
        kubeconfig::{
            write,
            write::{AceEndpoint, OidcLogin},
        },
        upstream::credential::{Cluster, ClusterSource},
    },
    common::util::text::{is_active, some_of},
    resources::rancher::{Advertised, CLIENT_ID_ANNOTATION},
    sync::{ClusterScope, ListedCluster, Management, list_clusters},
};

/// The longest name of a context or a client.
const MAX_NAME_BYTES: usize = 253;

#[derive(clap::Args)]
#[command(next_help_heading = "Every cluster")]
pub struct FleetFlags {
    /// Write a sign-in context for each cluster that `sync --all` serves; in --oidc-client-id, {id} and {name} stand
    /// for the cluster's id and display name
    #[arg(long, requires_all = ["management_kubeconfig", "oidc_issuer"])]
    #[arg(conflicts_with_all = ["server", "ca_file", "tls_server_name", "name", "token", "user", "merge"])]
    pub all: bool,
    /// The kubeconfig of Rancher's management cluster
    #[arg(long, value_name = "FILE", requires = "all")]
    management_kubeconfig: Option<PathBuf>,
    /// The context of --management-kubeconfig to use
    #[arg(long, value_name = "CONTEXT", requires = "all")]
    management_context: Option<String>,
    /// Select only the clusters whose labels match, as in kubectl: env=prod,region!=eu
    #[arg(long, short = 'l', value_name = "LABELS", requires = "all")]
    selector: Option<String>,
    /// Let other clusters use this client, although it is one cluster's own; may be repeated
    #[arg(long, value_name = "ID", requires = "all")]
    share_client_id: Vec<String>,
}

impl FleetFlags {
    /// Returns the kubeconfig. The client id of `login` is the template for each cluster's.
    pub async fn write(self, login: &OidcLogin) -> anyhow::Result<Value> {
        let source = ClusterSource::kubeconfig(self.management_kubeconfig, self.management_context);
        let client =
            Client::connect(Cluster::load(&source).context("cannot use --management-kubeconfig")?).await;
        let selector = label_selector(self.selector.as_deref()).map(Arc::from);
        let clusters = list_clusters(&Management::new(client, ClusterScope::Fleet { selector })).await?;
        let (contexts, notes) = plan(&clusters, &login.client_id, &self.share_client_id)?;
        notes.iter().for_each(|text| note(text));
        ensure!(!contexts.is_empty(), "no cluster that `sync` would serve can be given a context");
        let user = |client_id: &str| OidcLogin { client_id: client_id.into(), ..login.clone() }.to_user();
        let entries =
            contexts.iter().map(|context| (&*context.name, &context.endpoint, user(&context.client_id)));
        Ok(write::with_contexts(entries))
    }
}

struct SignInContext {
    name: String,
    endpoint: AceEndpoint,
    client_id: String,
}

/// A cluster, with the client id that the template gives it.
struct Member<'a> {
    id: &'a str,
    advertised: &'a Advertised,
    own_client_id: String,
}

/// Returns the contexts sorted by name, and the notes for the operator. Clusters that get no context still keep their
/// names and their clients from being taken.
fn plan(
    clusters: &[ListedCluster],
    template: &str,
    shared: &[String],
) -> anyhow::Result<(Vec<SignInContext>, Vec<String>)> {
    let literal = template.replace("{id}", "").replace("{name}", "");
    ensure!(
        !literal.contains(['{', '}']),
        "--oidc-client-id may have only the placeholders {{id}} and {{name}}"
    );
    let members: Vec<_> = clusters.iter().map(|cluster| Member::new(cluster, template)).collect();
    let (mut contexts, mut notes) = (Vec::new(), Vec::new());
    for (member, _) in members.iter().zip(clusters).filter(|(_, cluster)| cluster.is_served) {
        let others: Vec<_> = members.iter().filter(|other| other.id != member.id).collect();
        let label = format!("{} ({:?})", member.id, member.display_name());
        let client_id = member.client_id();
        let is_shared_on_purpose = client_id == template || shared.iter().any(|id| id == client_id);
        let client_check = if is_shared_on_purpose { Ok(()) } else { member.check_client(&others, template) };
        let endpoint = match client_check.and_then(|()| member.endpoint()) {
            Ok(endpoint) => endpoint,
            Err(error) => {
                notes.push(format!("{label} is left out: {error:#}"));
                continue;
            }
        };
        let name = member.context_name(&others);
        if name != member.display_name() {
            notes.push(format!(
                "{label} is named by its id, because its name is another cluster's too, or is unusable"
            ));
        }
        if client_id != member.own_client_id {
            let sharing = ids(&others, |other| other.client_id() == client_id);
            let with =
                sharing.map(|ids| format!(", and its owner can use the JWTs of {ids}")).unwrap_or_default();
            notes.push(format!(
                "{label} has the client {client_id:?} from its annotation {CLIENT_ID_ANNOTATION}{with}"
            ));
        }
        if let Some(ids) =
            ids(&others, |other| other.advertised.fqdn.eq_ignore_ascii_case(&member.advertised.fqdn))
        {
            notes.push(format!("{label} has the same address as {ids}"));
        }
        contexts.push(SignInContext { name: name.into(), endpoint, client_id: client_id.into() });
    }
    contexts.sort_by(|a, b| a.name.cmp(&b.name));
    Ok((contexts, notes))
}

/// Lists the ids of the clusters that match, if any do.
fn ids(members: &[&Member], matches: impl Fn(&Member) -> bool) -> Option<String> {
    let ids: Vec<_> = members.iter().filter(|member| matches(member)).map(|member| member.id).collect();
    (!ids.is_empty()).then(|| some_of(&ids))
}

fn is_usable(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES && !name.contains(is_active)
}

impl<'a> Member<'a> {
    fn new(cluster: &'a ListedCluster, template: &str) -> Self {
        let member =
            Self { id: cluster.id.as_str(), advertised: &cluster.advertised, own_client_id: String::new() };
        // The name is inserted last, so that a placeholder inside it stays text.
        let own_client_id = template.replace("{id}", member.id).replace("{name}", member.display_name());
        Self { own_client_id, ..member }
    }

    fn display_name(&self) -> &'a str {
        Some(&*self.advertised.display_name).filter(|name| !name.is_empty()).unwrap_or(self.id)
    }

    fn client_id(&self) -> &str {
        Some(&self.advertised.client_id).filter(|id| !id.is_empty()).unwrap_or(&self.own_client_id)
    }

    /// Returns the display name if no other cluster could be called that, and otherwise the id.
    fn context_name(&self, others: &[&Member]) -> &'a str {
        let name = self.display_name();
        let is_taken = others.iter().any(|other| [other.id, other.display_name()].contains(&name));
        if is_taken || !is_usable(name) { self.id } else { name }
    }

    /// Fails if the cluster's owner would receive JWTs that were meant for another cluster's own client.
    fn check_client(&self, others: &[&Member], template: &str) -> anyhow::Result<()> {
        let client_id = self.client_id();
        ensure!(is_usable(client_id), "its client id is too long, or holds a control character");
        // A display name can be chosen to match another cluster's annotation. An id cannot.
        let is_from_name = client_id == self.own_client_id && !template.contains("{id}");
        let owns = |other: &Member| {
            other.own_client_id == client_id || is_from_name && other.client_id() == client_id
        };
        match ids(others, owns) {
            Some(ids) => {
                bail!("its client {client_id:?} belongs to {ids}; if that is meant, pass --share-client-id")
            }
            None => Ok(()),
        }
    }

    fn endpoint(&self) -> anyhow::Result<AceEndpoint> {
        let Advertised { fqdn, ca_certs, .. } = self.advertised;
        ensure!(
            !fqdn.is_empty(),
            "it has no FQDN; `ace-proxy doctor --all` prints the command that sets one"
        );
        let server = write::parse_server(&format!("https://{fqdn}")).ok().filter(|_| !fqdn.contains('/'));
        let authorities =
            Some(ca_certs).filter(|pem| !pem.is_empty()).map(|pem| write::only_certificates(pem));
        Ok(AceEndpoint {
            server: server.context("its FQDN is not HOST or HOST:PORT")?,
            authorities: authorities.transpose().context("its CA cannot be used")?,
            server_name: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    /// Plans for clusters that are given as display names and annotations. Their ids are `c-0`, `c-1` and so on.
    fn planned(clusters: &[(&str, &str)], template: &str, shared: &[String]) -> (Vec<String>, String) {
        let cluster = |(number, (name, client_id)): (usize, &(&str, &str))| ListedCluster {
            id: format!("c-{number}").parse().unwrap(),
            is_served: true,
            advertised: Arc::new(Advertised {
                display_name: (*name).into(),
                fqdn: format!("host{number}"),
                ca_certs: String::new(),
                client_id: (*client_id).into(),
            }),
        };
        let (contexts, notes) =
            plan(&Vec::from_iter(clusters.iter().enumerate().map(cluster)), template, shared).unwrap();
        (
            contexts.iter().map(|context| format!("{}={}", context.name, context.client_id)).collect(),
            notes.join("\n"),
        )
    }

    #[test]
    fn a_cluster_cannot_take_the_client_of_another() {
        let claiming = [("prod", ""), ("test", "ace-c-0")];
        let (contexts, notes) = planned(&claiming, "ace-{id}", &[]);
        assert_eq!(contexts, ["prod=ace-c-0"]);
        assert!(notes.contains("c-1 (\"test\") is left out") && notes.contains("belongs to c-0"), "{notes}");
        assert_eq!(planned(&claiming, "ace-{id}", &["ace-c-0".into()]).0, ["prod=ace-c-0", "test=ace-c-0"]);
        assert_eq!(planned(&[("a", ""), ("a", ""), ("{id}", "")], "{name}", &[]).0, ["{id}={id}"]);
        assert_eq!(planned(&[("a", "b"), ("b", "")], "{name}", &[]).0, [""; 0]);
    }

    #[test]
    fn a_client_is_shared_by_a_plain_template_or_by_annotations_that_are_reported() {
        assert_eq!(
            planned(&[("a", ""), ("b", "")], "all", &[]),
            (vec!["a=all".into(), "b=all".into()], String::new())
        );
        let (contexts, notes) = planned(&[("a", "dev"), ("b", "dev")], "ace-{id}", &[]);
        assert_eq!(contexts, ["a=dev", "b=dev"]);
        assert!(
            notes.contains("can use the JWTs of c-0") && notes.contains("can use the JWTs of c-1"),
            "{notes}"
        );
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn every_cluster_has_an_inert_name_of_its_own(names in prop::collection::vec("|a|A|c-[0-3]|a\n|\u{1b}", 1..5)) {
            let clusters: Vec<_> = names.iter().map(|name| (name.as_str(), "")).collect();
            let contexts = planned(&clusters, "all", &[]).0;
            prop_assert_eq!(HashSet::<_>::from_iter(&contexts).len(), names.len());
            prop_assert!(!contexts.concat().contains(is_active));
        }
    }
}
