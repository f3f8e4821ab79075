//! Adding an ACE context to a kubeconfig that Rancher generated.
//!
//! The file is edited as an untyped tree, so that unknown fields are preserved.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, json};

use super::endpoint::AceEndpoint;
use crate::{
    apiserver::kubeconfig::schema::{ACE_SUFFIX, Kubeconfig},
    common::util::{
        files::{Files, ReadError},
        yaml::{Document, YamlError},
    },
};

const RESPELLED: &str = "this unquoted value would not be written back as it is: put it in quotes if it is text, \
    or else write it as true, false or a plain decimal number";

#[derive(Debug, thiserror::Error)]
pub enum MergeError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Parse(#[from] YamlError),
    #[error("{} is empty; if it is also where the output goes, the shell emptied it: write to another file", .0.display())]
    Empty(PathBuf),
    #[error("{} is not a kubeconfig: it needs lists of clusters, users and contexts", .0.display())]
    NotKubeconfig(PathBuf),
    #[error("name the context whose user ACE is to share with --from-context; the kubeconfig has {0:?}")]
    NoContext(Vec<String>),
    #[error("the context {0:?} has no user in this kubeconfig")]
    NoUser(String),
    #[error("the name {0:?} is in use for something else in this kubeconfig: choose another with --name")]
    Taken(String),
}

pub struct Addition<'a> {
    pub endpoint: &'a AceEndpoint,
    /// The context whose user the new context shares. The default is the current context.
    pub from_context: Option<&'a str>,
    pub name: Option<&'a str>,
    pub set_current: bool,
}

/// A kubeconfig to which an ACE context has been added.
pub struct Merged {
    pub config: Value,
    pub context: String,
    /// Whether Rancher generated the kubeconfig while ACE was off. The token is then not scoped to the
    /// cluster, and the proxy will refuse it.
    pub is_unscoped: bool,
}

/// Adds the context to the kubeconfig in `file`, or updates the context if it exists.
pub fn add_context(file: &Path, addition: &Addition<'_>) -> Result<Merged, MergeError> {
    let document = Document::as_kubectl_reads(file, &Files::default().read(file)?);
    let mut config = document.parse::<Option<Value>>()?.ok_or_else(|| MergeError::Empty(file.into()))?;
    if !["clusters", "users", "contexts"].iter().all(|list| config[list].is_array()) {
        return Err(MergeError::NotKubeconfig(file.into()));
    }
    if let Some(key) = first_respelled(&document, &config) {
        return Err(document.error(&key, RESPELLED).into());
    }
    let known = Kubeconfig::from_tree(config.clone(), &document)?;
    let origin =
        origin(&known, addition.from_context).ok_or_else(|| MergeError::NoContext(known.context_names()))?;
    let name = addition.name.map_or_else(|| format!("{origin}{ACE_SUFFIX}"), String::from);
    let user = known.context(origin).and_then(|context| context.user.as_deref());
    let user =
        user.filter(|user| known.user(user).is_some()).ok_or_else(|| MergeError::NoUser(origin.into()))?;
    if origin == name || !is_free(&known, &name, user) {
        return Err(MergeError::Taken(name));
    }
    let mut context = json!({"cluster": name, "user": user});
    if let Some(namespace) = entry(&mut config, "context", origin, json!({})).get("namespace") {
        context["namespace"] = namespace.clone();
    }
    addition.endpoint.write_into(entry(&mut config, "cluster", &name, json!({})));
    entry(&mut config, "context", &name, context);
    if addition.set_current {
        config["current-context"] = name.as_str().into();
    }
    Ok(Merged { config, is_unscoped: known.looks_unscoped(origin, &name), context: name })
}

/// Returns the name of the context to take the user from.
fn origin<'a>(config: &'a Kubeconfig, asked: Option<&'a str>) -> Option<&'a str> {
    let name = match (asked, config.contexts.as_slice()) {
        (Some(name), _) => name,
        (None, [only]) => &only.name,
        (None, _) => {
            let current = config.current_context.as_deref()?;
            config.origin_of(current).unwrap_or(current)
        }
    };
    config.context(name).map(|_| name)
}

/// Returns whether `name` is unused, or names an ACE context of this user that has its own cluster entry.
fn is_free(config: &Kubeconfig, name: &str, user: &str) -> bool {
    let involved: Vec<_> =
        config.contexts.iter().filter(|named| named.name == name || named.entry.cluster == name).collect();
    match involved[..] {
        [] => config.cluster(name).is_none(),
        [only] => {
            only.name == name
                && only.entry.cluster == name
                && only.entry.user.as_deref() == Some(user)
                && !config.goes_through_rancher(name)
        }
        _ => false,
    }
}

/// Returns the body of the `kind` called `name`, and inserts `fresh` if there is none.
fn entry<'a>(config: &'a mut Value, kind: &str, name: &str, fresh: Value) -> &'a mut Value {
    let list = config[format!("{kind}s")].as_array_mut().expect("the lists were checked");
    let index = list.iter().position(|named| named["name"] == name).unwrap_or_else(|| {
        list.push(json!({"name": name}));
        list.len() - 1
    });
    let body = &mut list[index][kind];
    if !body.is_object() {
        *body = fresh;
    }
    body
}

/// Returns the key of the first such value in `document`. `tree` is the parsed form of `document`.
fn first_respelled(document: &Document, tree: &Value) -> Option<String> {
    let mut path = String::new();
    let compared = document.visit(Compare { tree, path: &mut path });
    compared.is_none().then(|| path.trim_start_matches('.').to_owned())
}

/// A visitor that reads each number and boolean as a string and compares the string with the parsed value. On
/// a mismatch, `path` is left at the value's key.
struct Compare<'a> {
    tree: &'a Value,
    path: &'a mut String,
}

impl<'de> DeserializeSeed<'de> for Compare<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, yaml: D) -> Result<(), D::Error> {
        match self.tree {
            Value::Object(_) => yaml.deserialize_map(self),
            Value::Array(_) => yaml.deserialize_seq(self),
            Value::Null | Value::String(_) => IgnoredAny::deserialize(yaml).map(drop),
            Value::Bool(_) | Value::Number(_) => {
                let is_same = String::deserialize(yaml)?.eq_ignore_ascii_case(&self.tree.to_string());
                is_same.then_some(()).ok_or_else(|| D::Error::custom("respelled"))
            }
        }
    }
}

impl<'de> Visitor<'de> for Compare<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        while let Some(key) = map.next_key::<String>()? {
            self.path.push_str(&format!(".{key}"));
            map.next_value_seed(Compare { tree: &self.tree[&key], path: self.path })?;
            self.path.truncate(parent);
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let parent = self.path.len();
        for index in 0_usize.. {
            self.path.push_str(&format!("[{index}]"));
            let item = list.next_element_seed(Compare { tree: &self.tree[index], path: self.path })?;
            self.path.truncate(parent);
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }
}
