//! Identifying the ACE contexts in a kubeconfig that Rancher generated.
//!
//! Rancher writes a context `CLUSTER`, which goes through Rancher. Beside it Rancher writes `CLUSTER-fqdn`,
//! or one `CLUSTER-NODE` for each control-plane node, all with the same user. `kubeconfig --merge` adds
//! `CLUSTER-ace`.

use super::schema::Kubeconfig;

/// The suffix that `kubeconfig --merge` adds to a context's name.
pub const ACE_SUFFIX: &str = "-ace";

const RANCHERS_PROXY: &str = "/k8s/clusters/";

impl Kubeconfig {
    /// Returns whether the context connects to Rancher and not directly to a cluster.
    pub fn goes_through_rancher(&self, context: &str) -> bool {
        let Some(cluster) = self.context(context).and_then(|context| self.cluster(&context.cluster)) else {
            return false;
        };
        // A kubeconfig for several clusters also has a context for Rancher's own address.
        let below = format!("{}{RANCHERS_PROXY}", cluster.server.trim_end_matches('/'));
        let is_ranchers_own =
            context == "rancher" && self.clusters.iter().any(|other| other.entry.server.starts_with(&below));
        is_ranchers_own || cluster.server.contains(RANCHERS_PROXY)
    }

    /// Returns the context that the ACE context `context` is named after, if there is one.
    pub fn origin_of(&self, context: &str) -> Option<&str> {
        let is_origin = |other: &&str| {
            let suffix = context.strip_prefix(other).unwrap_or_default();
            let is_namesake =
                suffix == ACE_SUFFIX || suffix.starts_with('-') && self.goes_through_rancher(other);
            is_namesake && self.is_direct_twin(context, other)
        };
        self.contexts.iter().map(|named| named.name.as_str()).filter(is_origin).max_by_key(|name| name.len())
    }

    /// Returns the ACE contexts that belong to `origin`: those that are named after `origin`, or else all
    /// direct contexts with the same user.
    pub fn ace_contexts_of(&self, origin: &str) -> Vec<&str> {
        let names = self.contexts.iter().map(|named| named.name.as_str());
        let (namesakes, others): (Vec<_>, Vec<_>) = names
            .filter(|name| self.is_direct_twin(name, origin))
            .partition(|name| self.origin_of(name) == Some(origin));
        if namesakes.is_empty() { others } else { namesakes }
    }

    /// Returns whether Rancher wrote `origin` without any ACE context, apart from the one that ace-proxy
    /// `added`. Rancher scopes a kubeconfig's token to the cluster only when it also writes an ACE context.
    pub fn looks_unscoped(&self, origin: &str, added: &str) -> bool {
        let plugin =
            self.context(origin).and_then(|context| self.user(context.user.as_deref()?)?.exec.as_ref());
        let asks_for_scope =
            plugin.is_some_and(|plugin| plugin.args.iter().any(|arg| arg.starts_with("--cluster")));
        let is_ours = |name: &&str| *name == added || name.ends_with(ACE_SUFFIX);
        self.goes_through_rancher(origin)
            && !asks_for_scope
            && self.ace_contexts_of(origin).iter().all(is_ours)
    }

    /// Returns whether `context` has the same user as `origin` and does not go through Rancher.
    fn is_direct_twin(&self, context: &str, origin: &str) -> bool {
        let user = |name| self.context(name).map(|context| &context.user);
        user(context) == user(origin) && !self.goes_through_rancher(context)
    }
}
