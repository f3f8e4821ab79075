//! A stand-in for Rancher's own mirror, whose server cannot run in a test.
//!
//! Like the real one it acts when an object changes, tries again what fails, and repairs nothing else.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{downstream::Downstream, rancher::Rancher};
use crate::support::{Cluster, Login, Space, eventually, sha3_hash};

/// The last Rancher that keeps a hash in the token, and one that keeps it in a Secret.
pub const VERSIONS: [&str; 2] = ["v2.12.12", "v2.14.4"];

const MANAGEMENT: &str = "/apis/management.cattle.io/v3";
const FINALIZER: &str = "clusterscoped.controller.cattle.io/cat-token-controller";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The top-level fields that Rancher's types have. It writes whole objects, so any other is lost.
const KNOWN_FIELDS: [&str; 12] = [
    "apiVersion",
    "kind",
    "metadata",
    "userName",
    "enabled",
    "expiresAt",
    "lastUsedAt",
    "hash",
    "groups",
    "lastRefresh",
    "needsRefresh",
    "extraByProvider",
];

/// A running mirror. Dropping it stops it where it is, as when the real one is stuck.
pub struct Mirror {
    passes: Arc<AtomicUsize>,
    is_stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
    space: Space,
}

impl Mirror {
    pub fn start(rancher: &Rancher, space: &Space) -> Self {
        let handlers = Handlers {
            management: rancher.cluster.clone(),
            id: rancher.id.clone(),
            space: space.clone(),
            is_inline: rancher.get("settings", "server-version")["value"] == VERSIONS[0],
        };
        let passes = Arc::new(AtomicUsize::new(0));
        let is_stopping = Arc::new(AtomicBool::new(false));
        let counted = passes.clone();
        let stop = is_stopping.clone();
        let thread = thread::spawn(move || {
            let mut handled = HashSet::new();
            while !stop.load(SeqCst) {
                handlers.pass(&mut handled);
                counted.fetch_add(1, SeqCst);
                thread::sleep(POLL_INTERVAL);
            }
        });
        Self { passes, is_stopping, thread: Some(thread), space: space.clone() }
    }

    /// Waits until it has looked at everything this many more times.
    #[track_caller]
    pub fn await_passes(&self, count: usize) {
        let target = self.passes.load(SeqCst) + count;
        eventually("the mirror goes round", || self.passes.load(SeqCst) > target);
    }

    /// Waits until nobody has written downstream for twenty of its passes, which no fight would allow.
    #[track_caller]
    pub fn await_rest(&self) {
        eventually("nobody writes", || {
            let before = self.space.versions();
            self.await_passes(20);
            self.space.versions() == before
        });
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.is_stopping.store(true, SeqCst);
        let ended = self.thread.take().unwrap().join();
        assert!(ended.is_ok() || thread::panicking(), "the mirror crashed");
    }
}

/// Has Rancher's mirror copy a token each for new users, and then get stuck.
pub fn mirrored<const N: usize>(rancher: &Rancher, space: &Space) -> [Login; N] {
    let _mirror = Mirror::start(rancher, space);
    let logins = std::array::from_fn(|_| rancher.login());
    eventually("all are mirrored", || logins.iter().all(|login: &Login| space.has_token(&login.name)));
    logins
}

/// `None` is a failure, which the next pass tries again.
type Handled = Option<()>;
type Handler = fn(&Handlers, &str, &Value) -> Handled;

struct Handlers {
    management: Arc<Cluster>,
    id: String,
    space: Space,
    is_inline: bool,
}

impl Handlers {
    fn pass(&self, handled: &mut HashSet<String>) {
        let watched: [(&Cluster, String, Handler); 4] = [
            (&self.management, format!("{MANAGEMENT}/tokens"), Self::token_changed),
            (&self.management, format!("{MANAGEMENT}/users"), Self::user_changed),
            (&self.management, format!("{MANAGEMENT}/userattributes"), Self::attribute_changed),
            (&self.space.cluster, self.space.cattle("clusteruserattributes"), Self::user_copy_changed),
        ];
        for (cluster, path, handle) in watched {
            for object in items(cluster, &path) {
                let metadata = &object["metadata"];
                let version = format!("{} {}", metadata["uid"], metadata["resourceVersion"]);
                if !handled.contains(&version)
                    && handle(self, metadata["name"].as_str().unwrap(), &object).is_some()
                {
                    handled.insert(version);
                }
            }
        }
    }

    fn token_changed(&self, name: &str, token: &Value) -> Handled {
        if token["clusterName"] != self.id {
            return Some(());
        }
        let user = token["userId"].as_str()?;
        let metadata = &token["metadata"];
        let set_finalizers = |finalizers: Value| {
            let patch = json!({"metadata": {"finalizers": finalizers, "resourceVersion": metadata["resourceVersion"]}});
            send(&self.management, "PATCH", &format!("{MANAGEMENT}/tokens/{name}"), &patch)
        };
        if !metadata["deletionTimestamp"].is_null() {
            self.remove_token(name, user)?;
            return set_finalizers(Value::Null);
        }
        if metadata["finalizers"].is_null() {
            return set_finalizers(json!([format!("{FINALIZER}_{}", self.id)]));
        }
        self.copy_user(user)?;
        self.copy_token(name, token)
    }

    fn copy_token(&self, name: &str, token: &Value) -> Handled {
        let is_hashed = token["metadata"]["annotations"]["authn.management.cattle.io/token-hashed"] == "true";
        let secret = token["token"].as_str()?;
        let hash = if is_hashed { secret.to_owned() } else { sha3_hash(secret) };
        let path = self.space.token_path(name);
        let is_new = !self.space.cluster.exists(&path);
        let mut fields = json!({"userName": token["userId"], "enabled": token["enabled"] != false, "expiresAt": token["expiresAt"]});
        // A plain secret is hashed once. So a token that somebody else made first never gets its hash.
        if is_new || is_hashed && self.is_inline {
            fields["hash"] = if self.is_inline { hash.as_str() } else { "" }.into();
        }
        if !self.is_inline {
            self.copy_hash(name, &hash, is_new || is_hashed)?;
        }
        if is_new { self.create("ClusterAuthToken", name, fields) } else { self.update(&path, fields) }
    }

    fn copy_hash(&self, name: &str, hash: &str, overwrite: bool) -> Handled {
        let cluster = &self.space.cluster;
        let secret = json!({"metadata": {"name": name}, "data": {"hash": STANDARD.encode(hash)}});
        match cluster.exists(&self.space.secret_path(name)) {
            false => send(cluster, "POST", &self.space.core("secrets"), &secret),
            true if overwrite => send(cluster, "PATCH", &self.space.secret_path(name), &secret),
            true => Some(()),
        }
    }

    /// Copies a user, with no extras. It fails for one who has no `UserAttribute`.
    fn copy_user(&self, name: &str) -> Handled {
        let user = self.in_rancher("users", name)?;
        let mut fields = profile(&self.in_rancher("userattributes", name)?);
        fields["enabled"] = (user["enabled"] != false).into();
        match self.space.cluster.exists(&self.space.user_path(name)) {
            true => self.update(&self.space.user_path(name), fields),
            false => self.create("ClusterUserAttribute", name, fields),
        }
    }

    fn remove_token(&self, name: &str, user: &str) -> Handled {
        if !self.is_inline {
            self.remove(&self.space.secret_path(name))?;
        }
        self.remove(&self.space.token_path(name))?;
        let tokens = items(&self.management, &format!("{MANAGEMENT}/tokens"));
        let theirs = tokens.iter().filter(|token| token["userId"] == user && token["clusterName"] == self.id);
        if theirs.count() == 1 { self.remove(&self.space.user_path(user)) } else { Some(()) }
    }

    fn user_changed(&self, name: &str, user: &Value) -> Handled {
        self.update(&self.space.user_path(name), json!({"enabled": user["enabled"] != false}))
    }

    fn attribute_changed(&self, name: &str, attribute: &Value) -> Handled {
        let mut fields = profile(attribute);
        fields["extraByProvider"] = attribute["ExtraByProvider"].clone();
        self.update(&self.space.user_path(name), fields)
    }

    fn user_copy_changed(&self, name: &str, copy: &Value) -> Handled {
        let Some(attribute) = self.in_rancher("userattributes", name) else {
            return self.remove(&self.space.user_path(name));
        };
        if copy["needsRefresh"] == true && copy["lastRefresh"] == attribute["LastRefresh"] {
            let path = format!("{MANAGEMENT}/userattributes/{name}");
            return send(&self.management, "PATCH", &path, &json!({"NeedsRefresh": true}));
        }
        Some(())
    }

    fn in_rancher(&self, plural: &str, name: &str) -> Option<Value> {
        Some(self.management.get(&format!("{MANAGEMENT}/{plural}/{name}"))).filter(Value::is_object)
    }

    fn create(&self, kind: &str, name: &str, mut object: Value) -> Handled {
        object["apiVersion"] = "cluster.cattle.io/v3".into();
        object["kind"] = kind.into();
        object["metadata"] = json!({"name": name, "labels": {"cattle.io/creator": "norman"}});
        send(&self.space.cluster, "POST", &self.space.cattle(&format!("{}s", kind.to_lowercase())), &object)
    }

    /// Rewrites the object at `path`, if there is one and `fields` differ from its own.
    fn update(&self, path: &str, fields: Value) -> Handled {
        let Value::Object(mut stored) = self.space.cluster.get(path) else { return Some(()) };
        let fields = fields.as_object()?;
        if fields.iter().all(|(key, value)| as_go_reads(stored.get(key)) == as_go_reads(Some(value))) {
            return Some(());
        }
        stored.extend(fields.clone());
        stored.retain(|key, _| KNOWN_FIELDS.contains(&key.as_str()));
        send(&self.space.cluster, "PUT", path, &stored.into())
    }

    fn remove(&self, path: &str) -> Handled {
        let status = self.space.cluster.api.send("DELETE", path, Cluster::ADMIN, &json!({})).status;
        [200, 404].contains(&status).then_some(())
    }
}

fn profile(attribute: &Value) -> Value {
    let providers =
        attribute["GroupPrincipals"].as_object().into_iter().flat_map(|providers| providers.values());
    let principals = providers.filter_map(|provider| provider["Items"].as_array()).flatten();
    let mut groups: Vec<_> =
        principals.filter_map(|principal| principal["metadata"]["name"].as_str()).collect();
    groups.sort();
    json!({"groups": groups, "lastRefresh": attribute["LastRefresh"], "needsRefresh": attribute["NeedsRefresh"]})
}

/// The value, unless it is a zero value, which Go cannot tell from a missing one.
fn as_go_reads(value: Option<&Value>) -> Option<&Value> {
    value.filter(|value| ![Value::Null, json!(false), json!(""), json!([]), json!({})].contains(value))
}

fn items(cluster: &Cluster, path: &str) -> Vec<Value> {
    cluster.get(path)["items"].as_array().cloned().unwrap_or_default()
}

fn send(cluster: &Cluster, method: &str, path: &str, body: &Value) -> Handled {
    (200..300).contains(&cluster.api.send(method, path, Cluster::ADMIN, body).status).then_some(())
}
