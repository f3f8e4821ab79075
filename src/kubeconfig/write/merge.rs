//! Adding an ACE context to a kubeconfig from Rancher.
//!
//! The file is edited as a plain tree, so that fields unknown to us come out as they went in.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{endpoint::AceEndpoint, spelling};
use crate::{
    kubeconfig::contexts::goes_through_rancher,
    util::{
        files::{Files, ReadError},
        yaml::{Document, YamlError},
    },
};

const SUFFIX: &str = "-ace";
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
    /// The context whose user is shared; by default the current one.
    pub from_context: Option<&'a str>,
    pub name: Option<&'a str>,
    pub set_current: bool,
}

/// The kubeconfig in `file` with the context added or brought up to date, and that context's name.
pub fn add_context(file: &Path, addition: &Addition<'_>) -> Result<(Value, String), MergeError> {
    let yaml = Files::default().read(file)?;
    let document = Document::new(file, yaml.clone());
    let mut config = document.parse::<Option<Value>>()?.ok_or_else(|| MergeError::Empty(file.into()))?;
    if !["clusters", "users", "contexts"].iter().all(|list| config[list].is_array()) {
        return Err(MergeError::NotKubeconfig(file.into()));
    }
    if let Some(key) = spelling::first_respelled(&yaml, &config) {
        return Err(document.error(&key, RESPELLED).into());
    }
    let origin = origin(&config, addition.from_context)?;
    let name = addition.name.map_or_else(|| format!("{}{SUFFIX}", text(&origin["name"])), String::from);
    let user = text(&origin["context"]["user"]).to_owned();
    if find(&config, "users", &user).is_none() {
        return Err(MergeError::NoUser(text(&origin["name"]).into()));
    }
    if origin["name"] == name || !is_free(&config, &name, &user) {
        return Err(MergeError::Taken(name));
    }
    let mut context = json!({"cluster": name, "user": user});
    if let Some(namespace) = origin["context"].get("namespace") {
        context["namespace"] = namespace.clone();
    }

    addition.endpoint.write_into(entry(&mut config, "cluster", &name, json!({})));
    entry(&mut config, "context", &name, context);
    if addition.set_current {
        config["current-context"] = name.as_str().into();
    }
    Ok((config, name))
}

/// The context to take the user from.
fn origin<'a>(config: &'a Value, asked: Option<&str>) -> Result<&'a Value, MergeError> {
    let contexts = entries(config, "contexts");
    let chosen = match (asked, contexts) {
        (Some(name), _) => find(config, "contexts", name),
        (None, [only]) => Some(only),
        (None, _) => find(config, "contexts", text(&config["current-context"]))
            .map(|current| parent(config, current).unwrap_or(current)),
    };
    chosen.ok_or_else(|| {
        MergeError::NoContext(contexts.iter().map(|named| text(&named["name"]).into()).collect())
    })
}

/// For a context that is itself an ACE one (`CLUSTER-fqdn`, `CLUSTER-NODE`, `CLUSTER-ace`), `CLUSTER`.
fn parent<'a>(config: &'a Value, context: &Value) -> Option<&'a Value> {
    let is_parent = |other: &&Value| {
        let suffix = text(&context["name"]).strip_prefix(text(&other["name"])).unwrap_or_default();
        other["context"]["user"] == context["context"]["user"]
            && (suffix == SUFFIX
                || suffix.starts_with('-') && is_ranchers(config, text(&other["context"]["cluster"])))
    };
    if is_ranchers(config, text(&context["context"]["cluster"])) {
        return None;
    }
    entries(config, "contexts").iter().filter(is_parent).max_by_key(|other| text(&other["name"]).len())
}

/// Whether `name` is unused, or is an ACE context of this user's with a cluster of its own.
fn is_free(config: &Value, name: &str, user: &str) -> bool {
    let mut involved = entries(config, "contexts")
        .iter()
        .filter(|named| named["name"] == name || named["context"]["cluster"] == name);
    match (involved.next(), involved.next()) {
        (None, _) => find(config, "clusters", name).is_none(),
        (Some(only), None) => {
            let context = &only["context"];
            only["name"] == name
                && context["cluster"] == name
                && context["user"] == user
                && !is_ranchers(config, name)
        }
        _ => false,
    }
}

fn is_ranchers(config: &Value, cluster: &str) -> bool {
    find(config, "clusters", cluster)
        .is_some_and(|named| goes_through_rancher(text(&named["cluster"]["server"])))
}

/// The body of the `kind` called `name`, which starts as `fresh` if there is none.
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

fn entries<'a>(config: &'a Value, list: &str) -> &'a [Value] {
    config[list].as_array().map_or(&[], Vec::as_slice)
}

fn find<'a>(config: &'a Value, list: &str, name: &str) -> Option<&'a Value> {
    entries(config, list).iter().find(|named| named["name"] == name)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
