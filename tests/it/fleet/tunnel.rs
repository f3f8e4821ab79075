//! A stand-in for Rancher's server: `/k8s/clusters/ID`, and the credential that it keeps for each cluster.

use std::{
    collections::HashMap,
    process::Command,
    sync::{Arc, Mutex},
};

use http::request::Parts;
use serde_json::{Value, json};

use crate::{
    support::{Answer, Apiserver, Cluster, Space, StandIn, ace_proxy, unique},
    sync::{
        mirror::VERSIONS,
        rancher::{Rancher, apply},
        running::Sync,
    },
};

pub const API_KEY: &str = "token-fleet:for-every-cluster";
const SECRETS: &str = "/api/v1/namespaces/fleet-default/secrets";

/// What is at the far end of a cluster's tunnel.
#[derive(Clone)]
pub enum Agent {
    Connected(Arc<Apiserver>),
    /// Rancher gives this answer only after 20 to 40 s, during which the cluster is `Hanging`.
    Away,
    Hanging,
}

#[derive(Default)]
struct State {
    agents: HashMap<String, Agent>,
    tokens: HashMap<String, String>,
    api_keys: Vec<String>,
}

pub struct Fleet {
    /// Rancher, and one cluster of its that was never imported and is switched off.
    pub rancher: Rancher,
    pub server: StandIn,
    /// The token namespace in the shared apiserver. Any other cluster's has the same name.
    pub space: Space,
    state: Arc<Mutex<State>>,
}

impl Fleet {
    pub fn start() -> Self {
        let rancher = Rancher::start().with_roles();
        rancher.switch(false);
        rancher.cluster.define_version("Cluster", "provisioning.cattle.io", "v1", "Namespaced");
        rancher.cluster.space_named("fleet-default");
        let state = Arc::new(Mutex::new(State { api_keys: vec![API_KEY.into()], ..State::default() }));
        let shared = state.clone();
        let server = StandIn::https(&rancher.cluster.server, move |head| shared.lock().unwrap().decide(head));
        for (name, value) in [
            ("server-url", &*server.url),
            ("cacerts", &rancher.cluster.ca.pem()),
            ("server-version", VERSIONS[1]),
        ] {
            rancher.add("Setting", name, json!({"value": value}));
        }
        Self { rancher, server, space: Space::new(), state }
    }

    /// Imports a cluster with ACE on.
    pub fn import(&self, agent: Agent) -> Rancher {
        let cluster = self.rancher.neighbour();
        self.connect(&cluster, agent);
        self.renew_credential(&cluster);
        let path =
            format!("/apis/provisioning.cattle.io/v1/namespaces/fleet-default/clusters/{}", cluster.id);
        let status =
            json!({"clusterName": cluster.id, "clientSecretName": format!("{}-kubeconfig", cluster.id)});
        apply(&cluster.cluster, &path, "provisioning.cattle.io/v1", "Cluster", json!({"status": status}));
        cluster
    }

    /// Imports the shared apiserver.
    pub fn import_shared(&self) -> Rancher {
        self.import(Agent::at(&self.space.cluster))
    }

    pub fn connect(&self, cluster: &Rancher, agent: Agent) {
        self.state.lock().unwrap().agents.insert(cluster.id.clone(), agent);
    }

    /// Makes these the only API keys that Rancher knows.
    pub fn set_api_keys(&self, keys: &[&str]) {
        self.state.lock().unwrap().api_keys = keys.iter().map(ToString::to_string).collect();
    }

    /// Replaces the cluster's token, as Rancher does: the old one stops working, and the Secret is made again.
    pub fn renew_credential(&self, cluster: &Rancher) -> String {
        let token = format!("{}:secret", unique("u"));
        self.state.lock().unwrap().tokens.insert(cluster.id.clone(), token.clone());
        self.write_kubeconfig(
            cluster,
            &format!("{}/k8s/clusters/{}", self.server.url, cluster.id),
            json!({"token": token}),
        );
        token
    }

    pub fn write_kubeconfig(&self, cluster: &Rancher, server: &str, user: Value) {
        let kubeconfig = json!({
            "current-context": "default",
            "clusters": [{"name": "cluster", "cluster": {"server": server}}],
            "users": [{"name": "user", "user": user}],
            "contexts": [{"name": "default", "context": {"cluster": "cluster", "user": "user"}}],
        });
        let name = format!("{}-kubeconfig", cluster.id);
        cluster.cluster.api.send("DELETE", &format!("{SECRETS}/{name}"), Cluster::ADMIN, &json!({}));
        cluster.cluster.post(
            SECRETS,
            json!({"metadata": {"name": name}, "stringData": {"value": kubeconfig.to_string()}}),
        );
    }

    /// `command --all`, for `sync` or `doctor`.
    pub fn command(&self, command: &str, flags: &[&str]) -> Command {
        let mut all = ace_proxy();
        all.args([command, "--all", "--namespace", &self.space.name, "--management-kubeconfig"]);
        all.arg(&self.rancher.kubeconfig).args(flags);
        all
    }

    pub fn sync(&self, flags: &[&str]) -> Sync {
        Sync::spawn(&mut self.command("sync", flags), &self.space)
    }
}

impl Agent {
    pub fn at(cluster: &Cluster) -> Self {
        Self::Connected(Apiserver::of(cluster).into())
    }
}

impl State {
    fn decide(&self, head: &Parts) -> Answer {
        let target = head.uri.path_and_query().unwrap().as_str();
        let (id, rest) = target.trim_start_matches("/k8s/clusters/").split_once('/').unwrap_or_default();
        let shown =
            head.headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let is_let_in = shown.is_some_and(|token| {
            self.api_keys.iter().any(|key| key == token)
                || self.tokens.get(id).is_some_and(|own| own == token)
        });
        match self.agents.get(id).filter(|_| is_let_in) {
            // Rancher takes a token that it does not know for an anonymous caller, and its answer is no Status.
            None => {
                let why = format!(
                    r#"clusters.management.cattle.io "{id}" is forbidden: User "system:unauthenticated""#
                );
                let error =
                    json!({"Code": {"Code": "Forbidden", "Status": 403}, "Message": why, "Cause": null});
                Answer::Text(403, error.to_string())
            }
            Some(Agent::Away) => Answer::Text(500, "cluster agent disconnected".into()),
            Some(Agent::Hanging) => Answer::Never,
            Some(Agent::Connected(apiserver)) => Answer::Forward(apiserver.clone(), format!("/{rest}")),
        }
    }
}

impl Rancher {
    pub fn label(&self, labels: Value) {
        self.patch("clusters", &self.id, json!({"metadata": {"labels": labels}}));
    }
}

impl Sync {
    /// Waits for the value of a series that has no label but `cluster`.
    #[track_caller]
    pub fn await_of(&self, cluster: &Rancher, name: &str, value: u32) {
        self.await_metric(&format!("{name}{{cluster=\"{}\"}}", cluster.id), value);
    }

    /// How many writes it has made to a cluster.
    pub fn writes_to(&self, cluster: &Rancher) -> f64 {
        let of =
            |verb| format!("writes_total{{cluster=\"{}\",side=\"downstream\",verb=\"{verb}\"}}", cluster.id);
        ["create", "update", "adopt", "delete"].iter().map(|verb| self.metric(&of(verb)).unwrap()).sum()
    }
}
