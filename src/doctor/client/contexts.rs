//! Which contexts of a kubeconfig are the ACE ones.
//!
//! Rancher writes `CLUSTER`, which goes through Rancher, and beside it `CLUSTER-fqdn` or one
//! `CLUSTER-NODE` for each control-plane node, all with one user. The file may also hold
//! clusters that have nothing to do with this one; those are never contacted.

use kube::config::{Kubeconfig, NamedContext};

use crate::{
    doctor::finding::{Finding, some_of},
    kubeconfig::goes_through_rancher,
};

const CHECK: &str = "client.context";
const MAX_TRIED: usize = 10;

#[derive(Clone, Copy)]
struct Entry<'a> {
    name: &'a str,
    user: Option<&'a str>,
    via_rancher: bool,
}

/// The contexts to try, and the reason for that choice.
pub fn choose<'a>(config: &'a Kubeconfig, asked: Option<&str>) -> (Finding, Vec<&'a str>) {
    let all: Vec<_> = config.contexts.iter().map(|named| Entry::of(config, named)).collect();
    let find = |name| all.iter().find(|entry| entry.name == name);
    let unclear = |problem: String| {
        let message = format!("{problem}; the kubeconfig has the contexts [{}]", some_of(&names(&all)));
        (Finding::fail(CHECK, message, "name one with --client-context"), Vec::new())
    };
    let start = match (asked, config.current_context.as_deref().and_then(find), all.as_slice()) {
        (Some(name), ..) => match find(name) {
            Some(entry) => entry,
            None => return unclear(format!("there is no context {name}")),
        },
        (None, Some(entry), _) | (None, None, [entry]) => entry,
        (None, None, _) => match all.iter().find(|entry| entry.via_rancher) {
            Some(entry) => entry,
            None => return unclear("there is no current context".into()),
        },
    };
    let name = start.name;
    if !start.via_rancher {
        return (
            Finding::ok(CHECK, format!("{name} does not go through Rancher, so it is the ACE context")),
            vec![name],
        );
    }
    let mut ace = names(&companions(&all, start));
    let remedy = match ace.first() {
        Some(first) => format!("for ACE, run kubectl with `--context {first}`"),
        None => {
            "download it again with ACE switched on, or add a context with `ace-proxy kubeconfig --merge`"
                .into()
        }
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

/// The direct contexts with the same user; those named after `origin`, if there are any, since
/// one user can serve several clusters.
fn companions<'a>(all: &[Entry<'a>], origin: &Entry<'a>) -> Vec<Entry<'a>> {
    let extends = |entry: &Entry, stem: &Entry| {
        entry.name.strip_prefix(stem.name).is_some_and(|rest| rest.starts_with('-'))
    };
    let direct = all.iter().filter(|entry| !entry.via_rancher && entry.user == origin.user);
    let (namesakes, others): (Vec<_>, Vec<_>) = direct.partition(|entry| extends(entry, origin));
    if namesakes.is_empty() { others } else { namesakes }
}

fn names<'a>(entries: &[Entry<'a>]) -> Vec<&'a str> {
    entries.iter().map(|entry| entry.name).collect()
}

impl<'a> Entry<'a> {
    fn of(config: &'a Kubeconfig, named: &'a NamedContext) -> Self {
        let context = named.context.as_ref();
        let cluster =
            config.clusters.iter().find(|cluster| context.is_some_and(|it| it.cluster == cluster.name));
        let server = cluster.and_then(|named| named.cluster.as_ref()?.server.as_deref()).unwrap_or_default();
        // A kubeconfig for several clusters also has a context for Rancher's own address.
        let root = format!("{}/k8s/clusters/", server.trim_end_matches('/'));
        let mut servers =
            config.clusters.iter().filter_map(|named| named.cluster.as_ref()?.server.as_deref());
        let is_rancher = named.name == "rancher" && servers.any(|other| other.starts_with(&root));
        Self {
            name: &named.name,
            user: context.and_then(|context| context.user.as_deref()),
            via_rancher: is_rancher || goes_through_rancher(server),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::finding::Outcome;

    fn chosen(current: &str, asked: Option<&str>) -> (Outcome, Vec<String>) {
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
        assert_eq!(chosen("c", None), (Outcome::Fail, vec![]));
    }

    #[test]
    fn a_context_that_is_asked_for_is_the_only_one_tried() {
        assert_eq!(chosen("a", Some("b-fqdn")), (Outcome::Ok, vec!["b-fqdn".into()]));
        assert_eq!(chosen("a", Some("b")), (Outcome::Warn, vec!["b".into()]));
        assert_eq!(chosen("a", Some("absent")), (Outcome::Fail, vec![]));
    }
}
