//! The parts of a kubeconfig that describe how to reach a cluster, parsed as kubectl parses them.
//!
//! Go treats a null or empty field as a missing one, and so do these types.
//!
//! Rancher writes a context `CLUSTER`, which goes through Rancher. Beside it Rancher writes `CLUSTER-fqdn`,
//! or one `CLUSTER-NODE` for each control-plane node, all with the same user. `kubeconfig --merge` adds
//! `CLUSTER-ace`.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::SecretString;
use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};
use serde_json::Value;

use crate::common::{
    identity::{Claims, ExtraKey, IdentityError},
    util::{
        files::lossy_text,
        yaml::{Document, YamlError},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Kubeconfig {
    pub current_context: Option<String>,
    pub clusters: Vec<Named<ClusterEntry>>,
    pub users: Vec<Named<UserEntry>>,
    pub contexts: Vec<Named<ContextEntry>>,
}

/// One item of a kubeconfig's lists.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Named<T: Default> {
    pub name: String,
    #[serde(rename = "cluster", alias = "user", alias = "context", alias = "extension")]
    pub entry: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContextEntry {
    pub cluster: String,
    pub user: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ClusterEntry {
    pub server: String,
    pub tls_server_name: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub certificate_authority: Option<PathBuf>,
    pub certificate_authority_data: Option<InlinePem>,
    pub proxy_url: Option<String>,
    pub extensions: Vec<Named<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct UserEntry {
    pub client_certificate: Option<PathBuf>,
    pub client_certificate_data: Option<InlinePem>,
    pub client_key: Option<PathBuf>,
    pub client_key_data: Option<InlinePem>,
    pub token: Option<SecretString>,
    #[serde(rename = "tokenFile")]
    pub token_file: Option<PathBuf>,
    pub username: Option<String>,
    pub password: Option<SecretString>,
    pub auth_provider: Option<IgnoredAny>,
    pub exec: Option<ExecEntry>,
    r#as: Option<String>,
    as_uid: Option<String>,
    as_groups: Vec<String>,
    as_user_extra: BTreeMap<String, Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecEntry {
    pub api_version: String,
    pub command: PathBuf,
    pub args: Vec<String>,
    pub env: Vec<EnvVar>,
    pub provide_cluster_info: bool,
    pub interactive_mode: Option<String>,
}

#[derive(Clone, Default, Deserialize, PartialEq)]
#[serde(default)]
pub struct EnvVar {
    pub name: String,
    pub value: String,
}

/// The decoded text of a `*-data` field. The type does not implement `Debug`, because the text may be a key.
pub struct InlinePem(pub String);

impl<'de> Deserialize<'de> for InlinePem {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let encoded: String = String::deserialize(deserializer)?.split_whitespace().collect();
        let bytes = STANDARD.decode(encoded).map_err(D::Error::custom)?;
        Ok(Self(lossy_text(bytes)))
    }
}

impl Kubeconfig {
    /// Converts `tree`, which was parsed from `document`. An error never quotes a value.
    pub fn from_tree(mut tree: Value, document: &Document) -> Result<Self, YamlError> {
        if !tree.is_object() && !tree.is_null() {
            return Err(document.error("", "this is not a kubeconfig"));
        }
        remove_stray_keys(&mut tree);
        remove_unset(&mut tree);
        let config: Option<Self> = serde_path_to_error::deserialize(tree).map_err(|error| {
            match error.path().to_string().as_str() {
                key if key.ends_with("-data") => document.error(key, "is not base64"),
                key => document.error(key, "has the wrong type; if it is text, put it in quotes"),
            }
        })?;
        let config = config.unwrap_or_default();
        for (list, name) in [
            ("clusters", repeated_name(&config.clusters)),
            ("users", repeated_name(&config.users)),
            ("contexts", repeated_name(&config.contexts)),
        ] {
            if let Some(name) = name {
                return Err(document.error(list, format!("the name {name:?} is given twice")));
            }
        }
        Ok(config)
    }

    pub fn cluster(&self, name: &str) -> Option<&ClusterEntry> {
        find(&self.clusters, name)
    }

    pub fn user(&self, name: &str) -> Option<&UserEntry> {
        find(&self.users, name)
    }

    pub fn context(&self, name: &str) -> Option<&ContextEntry> {
        find(&self.contexts, name)
    }

    pub fn context_names(&self) -> Vec<String> {
        self.contexts.iter().map(|named| named.name.clone()).collect()
    }
}

impl UserEntry {
    /// Returns the user whom kubectl would impersonate, if any.
    pub fn acting_as(&self) -> Result<Option<Claims>, IdentityError> {
        if !self.impersonates() {
            return Ok(None);
        }
        let mut claims = Claims::new(self.r#as.as_deref().unwrap_or_default(), &self.as_groups)?;
        if let Some(uid) = &self.as_uid {
            claims = claims.with_uid(uid)?;
        }
        for (key, values) in &self.as_user_extra {
            for value in values {
                claims = claims.with_extra(ExtraKey::new(key)?, value)?;
            }
        }
        Ok(Some(claims))
    }

    /// Returns whether kubectl would add `Impersonate-*` headers to every request.
    pub fn impersonates(&self) -> bool {
        self.r#as.is_some()
            || self.as_uid.is_some()
            || !self.as_groups.is_empty()
            || !self.as_user_extra.is_empty()
    }
}

fn find<'a, T: Default>(list: &'a [Named<T>], name: &str) -> Option<&'a T> {
    list.iter().find(|named| named.name == name).map(|named| &named.entry)
}

fn repeated_name<T: Default>(list: &[Named<T>]) -> Option<&str> {
    let mut seen = HashSet::new();
    list.iter().map(|named| named.name.as_str()).find(|name| !seen.insert(*name))
}

/// Removes all keys from each list item except its name and its own kind of entry. Wrong indentation can add
/// other keys.
fn remove_stray_keys(tree: &mut Value) {
    for kind in ["cluster", "user", "context"] {
        let items = tree.get_mut(format!("{kind}s")).and_then(Value::as_array_mut);
        for item in items.into_iter().flatten().filter_map(Value::as_object_mut) {
            item.retain(|key, _| key == "name" || key == kind);
        }
    }
}

fn remove_unset(tree: &mut Value) {
    match tree {
        Value::Array(items) => items.iter_mut().for_each(remove_unset),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null() && value != "");
            for (key, value) in fields {
                // An extension is passed to a plugin unchanged.
                if key != "extension" {
                    remove_unset(value);
                }
            }
        }
        _ => {}
    }
}

/// The suffix that `kubeconfig --merge` adds to a context's name.
pub const ACE_SUFFIX: &str = "-ace";

const RANCHERS_PROXY: &str = "/k8s/clusters/";

impl Kubeconfig {
    /// Returns whether the context connects to Rancher and not directly to a cluster.
    pub fn goes_through_rancher(&self, context: &str) -> bool {
        let Some(cluster) = self.context(context).and_then(|context| self.cluster(&context.cluster)) else {
            return false;
        };
        self.is_ranchers_own(context) || cluster.server.contains(RANCHERS_PROXY)
    }

    /// Returns whether the context is the one for Rancher's own address, which a kubeconfig for several clusters has.
    fn is_ranchers_own(&self, context: &str) -> bool {
        let entry = Some(context).filter(|name| *name == "rancher").and_then(|name| self.context(name));
        entry.and_then(|context| self.cluster(&context.cluster)).is_some_and(|cluster| {
            let below = format!("{}{RANCHERS_PROXY}", cluster.server.trim_end_matches('/'));
            self.clusters.iter().any(|other| other.entry.server.starts_with(&below))
        })
    }

    /// Returns the contexts among `names` that lead to Rancher itself, or through Rancher to a cluster that has an
    /// ACE context among `names` too.
    pub fn replaced_by_ace<'a>(&self, names: &'a [String]) -> Vec<&'a str> {
        let origins: HashSet<_> = names.iter().filter_map(|name| self.origin_of(name)).collect();
        let is_replaced = |name: &&str| {
            self.is_ranchers_own(name) || origins.contains(name) && self.goes_through_rancher(name)
        };
        names.iter().map(String::as_str).filter(is_replaced).collect()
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
