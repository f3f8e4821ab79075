//! A namespace, and Rancher's objects in it, written as Rancher writes them.

use std::{process::Command, sync::Arc};

use aws_lc_rs::digest::{SHA3_512, digest};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use serde_json::{Value, json};

use super::{cluster::Cluster, process::ace_proxy, scratch::unique};

#[derive(Clone)]
pub struct Space {
    pub cluster: Arc<Cluster>,
    pub name: String,
}

pub struct Login {
    pub user: String,
    pub name: String,
    pub secret: String,
    /// The bearer token, `NAME:SECRET`.
    pub token: String,
}

pub fn sha3_hash(secret: &str) -> String {
    let salt = unique("s");
    let digest = digest(&SHA3_512, format!("{salt}{secret}").as_bytes());
    format!("$3:1:{}:{}", STANDARD_NO_PAD.encode(salt), STANDARD_NO_PAD.encode(digest))
}

impl Cluster {
    /// A new namespace to keep tokens in.
    pub fn space(self: &Arc<Self>) -> Space {
        self.space_named(&unique("ns"))
    }

    pub fn space_named(self: &Arc<Self>, name: &str) -> Space {
        self.post("/api/v1/namespaces", json!({"metadata": {"name": name}}));
        Space { cluster: self.clone(), name: name.to_owned() }
    }
}

impl Space {
    /// A new namespace in the shared cluster.
    pub fn new() -> Self {
        Cluster::shared().space()
    }

    /// The path of a core resource here, such as `secrets` or `configmaps/x`.
    pub fn core(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.name)
    }

    /// The path of one of ACE's resources here, such as `clusterauthtokens/x`.
    pub fn cattle(&self, rest: &str) -> String {
        format!("/apis/cluster.cattle.io/v3/namespaces/{}/{rest}", self.name)
    }

    /// The path of a watch that [`Self::announce`] shows up in.
    pub fn watch(&self) -> String {
        self.core("configmaps?watch=true")
    }

    pub fn announce(&self, name: &str) {
        self.cluster.post(&self.core("configmaps"), json!({"metadata": {"name": name}}));
    }

    /// Creates a pod named `box`, whose kubelet is on this loopback `port`.
    pub fn add_pod(&self, port: u16) {
        let status = json!({
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
        });
        self.cluster.post("/api/v1/nodes", json!({"metadata": {"name": self.name}, "status": status}));
        let spec =
            json!({"nodeName": self.name, "containers": [{"name": "box", "image": "none", "stdin": true}]});
        self.cluster.post(&self.core("pods"), json!({"metadata": {"name": "box"}, "spec": spec}));
    }

    pub fn token_path(&self, name: &str) -> String {
        self.cattle(&format!("clusterauthtokens/{name}"))
    }

    pub fn user_path(&self, name: &str) -> String {
        self.cattle(&format!("clusteruserattributes/{name}"))
    }

    fn add(&self, kind: &str, name: &str, mut object: Value, fields: Value) {
        let header = json!({"apiVersion": "cluster.cattle.io/v3", "kind": kind, "metadata": {"name": name}});
        for more in [header, fields] {
            object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        }
        self.cluster.post(&self.cattle(&format!("{}s", kind.to_lowercase())), object);
    }

    /// Creates an enabled ClusterUserAttribute with no groups, unless `fields` say otherwise.
    pub fn add_user(&self, name: &str, fields: Value) {
        self.add(
            "ClusterUserAttribute",
            name,
            json!({"enabled": true, "groups": [], "needsRefresh": false}),
            fields,
        );
    }

    pub fn add_hash_secret(&self, name: &str, hash: &str) {
        self.cluster.post(
            &self.core("secrets"),
            json!({"metadata": {"name": name}, "data": {"hash": STANDARD.encode(hash)}}),
        );
    }

    /// Creates an enabled ClusterAuthToken alone, unless `fields` say otherwise.
    pub fn add_token_object(&self, name: &str, user: &str, fields: Value) {
        self.add("ClusterAuthToken", name, json!({"userName": user, "enabled": true, "hash": ""}), fields);
    }

    /// A token and its Secret, for a user who may or may not exist.
    pub fn add_token(&self, user: &str, fields: Value) -> Login {
        let name = unique("token");
        let secret = uuid::Uuid::new_v4().simple().to_string();
        self.add_hash_secret(&name, &sha3_hash(&secret));
        self.add_token_object(&name, user, fields);
        Login { user: user.to_owned(), token: format!("{name}:{secret}"), name, secret }
    }

    /// A new user with one token.
    pub fn login_with(&self, user_fields: Value, token_fields: Value) -> Login {
        let user = unique("u");
        self.add_user(&user, user_fields);
        self.add_token(&user, token_fields)
    }

    pub fn login(&self) -> Login {
        self.login_with(json!({}), json!({}))
    }

    /// A new user whom RBAC allows everything.
    pub fn administrator(&self) -> Login {
        let login = self.login();
        self.cluster.grant(&login.user, json!("cluster-admin"));
        login
    }

    /// A new service account with no rights: its user name, and a token for it.
    pub fn service_account(&self) -> (String, String) {
        let name = unique("sa");
        self.cluster.post(&self.core("serviceaccounts"), json!({"metadata": {"name": name}}));
        (format!("system:serviceaccount:{}:{name}", self.name), self.service_account_token(&name, json!({})))
    }

    /// A new token for the service account `name`, from a TokenRequest with this `spec`.
    pub fn service_account_token(&self, name: &str, spec: Value) -> String {
        let issued =
            self.cluster.post(&self.core(&format!("serviceaccounts/{name}/token")), json!({"spec": spec}));
        issued["status"]["token"].as_str().unwrap().into()
    }

    /// The binary, set up as the administrator's for this namespace.
    pub fn ace_proxy(&self) -> Command {
        let mut command = ace_proxy();
        command.env("KUBECONFIG", &self.cluster.admin_kubeconfig).env("ACE_PROXY_NAMESPACE", &self.name);
        command
    }
}
