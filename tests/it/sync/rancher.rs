//! One downstream cluster's records in a management cluster.

use std::{
    path::PathBuf,
    sync::{Arc, Once},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::{CRDS, Cluster, Login, Space, sha3_hash, unique};

pub const SETTING: &str = "auth-provider-refresh-debounce-seconds";
pub const MAX_AGE: &str = "auth-user-info-max-age-seconds";
pub const LAST_REFRESH: &str = "2026-01-02T03:04:05Z";
const EXT_TOKENS: &str = "/api/v1/namespaces/cattle-tokens/secrets";

pub struct Rancher {
    pub cluster: Arc<Cluster>,
    pub id: String,
    /// The management kubeconfig that `sync` is given.
    pub kubeconfig: PathBuf,
}

impl Rancher {
    /// A new `Cluster` with ACE on, in the shared apiserver.
    pub fn shared() -> Self {
        static INSTALLED: Once = Once::new();
        INSTALLED.call_once(|| install(&Cluster::shared()));
        Self::register(Cluster::shared())
    }

    /// A new `Cluster` in an apiserver of its own, for a test that stops it or changes the Setting.
    pub fn start() -> Self {
        let cluster = Cluster::start(&[]);
        install(&cluster);
        Self::register(cluster)
    }

    /// A Rancher of this `version` in an apiserver of its own, with the `Setting`s that a real one has,
    /// and a namespace to mirror into.
    pub fn release(version: &str) -> (Self, Space) {
        let rancher = Self::start();
        rancher.delete("settings", SETTING);
        rancher.add("Setting", "server-version", json!({"value": version, "default": "dev"}));
        rancher.add("Setting", MAX_AGE, json!({"value": "", "default": "3600"}));
        rancher.cluster.define_ace();
        let space = rancher.cluster.space();
        (rancher, space)
    }

    /// Another cluster of the same Rancher.
    pub fn neighbour(&self) -> Self {
        Self::register(self.cluster.clone())
    }

    fn register(cluster: Arc<Cluster>) -> Self {
        let rancher = Self { id: unique("c-m"), kubeconfig: cluster.admin_kubeconfig.clone(), cluster };
        rancher.add("Cluster", &rancher.id, json!({"spec": {"localClusterAuthEndpoint": {"enabled": true}}}));
        rancher
    }

    pub fn switch(&self, on: bool) {
        self.patch("clusters", &self.id, json!({"spec": {"localClusterAuthEndpoint": {"enabled": on}}}));
    }

    pub fn add(&self, kind: &str, name: &str, object: Value) {
        add(&self.cluster, kind, name, object);
    }

    /// One of Rancher's objects. `plural` may be `ext`, for the Secret behind an ext/ token.
    pub fn get(&self, plural: &str, name: &str) -> Value {
        self.cluster.get(&path(plural, name))
    }

    pub fn patch(&self, plural: &str, name: &str, merge: Value) {
        self.cluster.patch(&path(plural, name), merge);
    }

    pub fn delete(&self, plural: &str, name: &str) {
        self.cluster.delete(&path(plural, name));
    }

    pub fn user(&self, groups: &[&str]) -> String {
        let name = unique("u");
        self.add("User", &name, json!({}));
        let attribute = json!({"GroupPrincipals": principals(groups), "LastRefresh": LAST_REFRESH, "NeedsRefresh": false});
        self.add("UserAttribute", &name, attribute);
        name
    }

    /// A plain token for this cluster, unless `fields` say otherwise.
    pub fn token(&self, user: &str, fields: Value) -> Login {
        let login = new_login(&unique("token"), user, "");
        let token =
            json!({"userId": user, "clusterName": self.id, "token": login.secret, "ttl": 0, "expiresAt": ""});
        self.add("Token", &login.name, with(token, fields));
        login
    }

    pub fn hashed_token(&self, user: &str, hash: impl Fn(&str) -> String) -> Login {
        let login = new_login(&unique("token"), user, "");
        let metadata = json!({"annotations": {"authn.management.cattle.io/token-hashed": "true"}});
        let token = json!({"metadata": metadata, "userId": user, "clusterName": self.id, "token": hash(&login.secret)});
        self.add("Token", &login.name, token);
        login
    }

    pub fn ext_token(&self, user: &str, keys: Value) -> Login {
        self.ext_token_named(&unique("token"), user, keys)
    }

    pub fn ext_token_named(&self, name: &str, user: &str, keys: Value) -> Login {
        let login = new_login(name, user, "ext/");
        let usual = json!({
            "user-id": user, "cluster": self.id, "enabled": "true", "ttl": "-1", "hash": sha3_hash(&login.secret),
        });
        let metadata = json!({"name": name, "labels": {"cattle.io/kind": "token"}});
        self.cluster.post(EXT_TOKENS, json!({"metadata": metadata, "stringData": with(usual, keys)}));
        login
    }

    /// A new user with one plain token.
    pub fn login(&self) -> Login {
        self.token(&self.user(&[]), json!({}))
    }
}

pub fn principals(groups: &[&str]) -> Value {
    let items: Vec<_> = groups.iter().map(|name| json!({"metadata": {"name": name}})).collect();
    json!({"github": {"Items": items}})
}

/// A cluster in Rancher with ACE on, and a namespace to mirror into, both on the shared apiserver.
pub fn pair() -> (Rancher, Space) {
    (Rancher::shared(), Space::new())
}

/// A value in a Secret's `data`; empty if there is none.
pub fn decoded(value: &Value) -> String {
    String::from_utf8(STANDARD.decode(value.as_str().unwrap_or_default()).unwrap()).unwrap()
}

/// A well-formed `$2` hash.
pub fn old_hash(_secret: &str) -> String {
    format!("$2:c2FsdA:{}", "A".repeat(43))
}

fn install(cluster: &Cluster) {
    for kind in ["Cluster", "Token", "User", "UserAttribute", "Setting"] {
        if !cluster.exists(&format!("{CRDS}/{}s.management.cattle.io", kind.to_lowercase())) {
            cluster.define(kind, "management.cattle.io", "Cluster");
        }
    }
    cluster.post("/api/v1/namespaces", json!({"metadata": {"name": "cattle-tokens"}}));
    add(cluster, "Setting", SETTING, json!({"value": "300"}));
}

fn add(cluster: &Cluster, kind: &str, name: &str, object: Value) {
    apply(
        cluster,
        &path(&format!("{}s", kind.to_lowercase()), name),
        "management.cattle.io/v3",
        kind,
        object,
    );
}

/// Creates the object at `path` by server-side apply, which a new CRD does not hold up for seconds.
pub fn apply(cluster: &Cluster, path: &str, api_version: &str, kind: &str, mut object: Value) {
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["name"] = path.rsplit('/').next().into();
    let path = format!("{path}?fieldManager=rancher");
    let request = cluster.api.request("PATCH", &path, Cluster::ADMIN);
    let reply = crate::support::Reply::of(
        request.header("content-type", "application/apply-patch+yaml").body(object.to_string()),
    );
    assert_eq!(reply.status, 201, "{reply:?}");
}

fn path(plural: &str, name: &str) -> String {
    match plural {
        "ext" => format!("{EXT_TOKENS}/{name}"),
        _ => format!("/apis/management.cattle.io/v3/{plural}/{name}"),
    }
}

fn new_login(name: &str, user: &str, prefix: &str) -> Login {
    let secret = uuid::Uuid::new_v4().simple().to_string();
    Login { user: user.into(), name: name.into(), token: format!("{prefix}{name}:{secret}"), secret }
}

fn with(mut object: Value, fields: Value) -> Value {
    object.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    object
}
