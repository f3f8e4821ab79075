//! An etcd and a kube-apiserver.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::{Arc, LazyLock, Mutex},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    client::Endpoint,
    constrained::rules_of_the_proxy,
    etcd::Etcd,
    pki::{Authority, Pair},
    process::{Process, free_port, tool, when_the_tests_end},
    scratch::{replace_file, unique},
    version::{flags_of_version, has_constrained_impersonation},
    wait::eventually_eq,
};

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

pub struct Cluster {
    apiserver: Mutex<Option<Process>>,
    pub etcd: Etcd,
    pub port: u16,
    /// The authority behind the apiserver's certificate, and the client certificates that it accepts.
    pub ca: Authority,
    pub server: Pair,
    /// The authority for front proxies, and a certificate from it.
    pub front_ca: Authority,
    pub front_proxy: Pair,
    pub api: Endpoint,
    pub admin_kubeconfig: PathBuf,
    folder: TempDir,
}

impl Cluster {
    pub const ADMIN: &str = "test-admin-token";
    /// The proxy's own token. It is powerful on purpose, so that acting as the proxy is easy to see. Where the
    /// apiserver has constrained impersonation, the token lacks only what would keep the proxy from using that.
    pub const PROXY: &str = "test-proxy-token";

    /// The name that a front proxy's certificate must have.
    pub const FRONT_PROXY: &str = "system:auth-proxy";

    /// One cluster, with ACE's CRDs, for all the tests that can keep to a namespace of their own.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<(Arc<Cluster>, Child)> = LazyLock::new(|| {
            let cluster = Cluster::start(&[]);
            cluster.define_ace();
            let sweeper = when_the_tests_end(r#"sleep 1; rm -rf "$1""#, cluster.folder());
            (cluster, sweeper)
        });
        SHARED.0.clone()
    }

    /// A cluster for one test, with no CRDs. It costs seconds.
    pub fn start(flags: &[&str]) -> Arc<Self> {
        Self::start_with_etcd(&[], flags)
    }

    pub fn start_with_etcd(etcd_flags: &[&str], flags: &[&str]) -> Arc<Self> {
        let folder = tempfile::Builder::new().prefix("ace-test-").tempdir().unwrap();
        let path = folder.path();
        let group = if has_constrained_impersonation() { "proxies" } else { "system:masters" };
        let users =
            format!("{},admin,admin,system:masters\n{},the-proxy,proxy,{group}\n", Self::ADMIN, Self::PROXY);
        fs::write(path.join("tokens.csv"), users).unwrap();
        let ca = Authority::new(path);
        let front_ca = Authority::new(path);
        let port = free_port();
        let mut cluster = Self {
            apiserver: Mutex::new(None),
            etcd: Etcd::start(path, etcd_flags),
            server: ca.issue("apiserver"),
            front_proxy: front_ca.issue(Self::FRONT_PROXY),
            front_ca,
            api: Endpoint::http1(port, ca.client_config(None)),
            admin_kubeconfig: PathBuf::new(),
            port,
            ca,
            folder,
        };
        cluster.admin_kubeconfig = cluster.kubeconfig(port, json!({"token": Self::ADMIN}));
        cluster.restart_apiserver(flags);
        if has_constrained_impersonation() {
            cluster.grant("the-proxy", rules_of_the_proxy());
        }
        Arc::new(cluster)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn stop_apiserver(&self) {
        self.apiserver.lock().unwrap().take();
    }

    pub fn restart_apiserver(&self, flags: &[&str]) {
        self.stop_apiserver();
        *self.apiserver.lock().unwrap() = Some(self.start_apiserver(self.port, self.etcd.port, flags));
    }

    /// Starts an apiserver on `port`, and waits until it is ready.
    pub fn start_apiserver(&self, port: u16, etcd_port: u16, flags: &[&str]) -> Process {
        let mut command = tool("kube-apiserver");
        command.args([
            &format!("--etcd-servers=http://127.0.0.1:{etcd_port}"),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--disable-admission-plugins=ServiceAccount",
            &format!("--requestheader-allowed-names={}", Self::FRONT_PROXY),
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        ]);
        command.args(flags_of_version());
        for (flag, file) in [
            ("--client-ca-file", &self.ca.file),
            ("--requestheader-client-ca-file", &self.front_ca.file),
            ("--kubelet-client-certificate", &self.server.cert),
            ("--kubelet-client-key", &self.server.key),
            ("--tls-cert-file", &self.server.cert),
            ("--tls-private-key-file", &self.server.key),
            ("--service-account-key-file", &self.server.cert),
            ("--service-account-signing-key-file", &self.server.key),
            ("--token-auth-file", &self.folder().join("tokens.csv")),
        ] {
            command.arg(flag).arg(file);
        }
        let mut apiserver = Process::spawn(command.args(flags), self.folder());
        let api = Endpoint::http1(port, self.ca.client_config(None));
        let readiness = || {
            assert!(apiserver.exit_status().is_none(), "the apiserver exited");
            api.get("/readyz", Self::ADMIN).status
        };
        eventually_eq("the apiserver is ready", readiness, 200);
        apiserver
    }

    #[track_caller]
    pub fn admin(&self, method: &str, path: &str, body: Value) -> Value {
        let reply = self.api.send(method, path, Self::ADMIN, &body);
        assert!((200..300).contains(&reply.status), "{method} {path}: {reply:?}");
        reply.json()
    }

    /// Writes until etcd's revision is past `revision`, and returns the one that it has then.
    pub fn write_past(&self, revision: u64) -> u64 {
        loop {
            let filler = json!({"metadata": {"name": unique("filler")}});
            let written = self.post("/api/v1/namespaces/default/configmaps", filler);
            let current = written["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
            if current > revision {
                return current;
            }
        }
    }

    /// The object at `path`, or `Null` if there is none.
    pub fn get(&self, path: &str) -> Value {
        Some(self.api.get(path, Self::ADMIN))
            .filter(|reply| reply.status == 200)
            .map_or(Value::Null, |reply| reply.json())
    }

    pub fn exists(&self, path: &str) -> bool {
        !self.get(path).is_null()
    }

    #[track_caller]
    pub fn post(&self, path: &str, object: Value) -> Value {
        self.admin("POST", path, object)
    }

    #[track_caller]
    pub fn patch(&self, path: &str, merge: Value) -> Value {
        self.admin("PATCH", path, merge)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.admin("DELETE", path, json!({}))
    }

    /// Gives `user` a ClusterRole: one that exists, by name, or a new one, from a list of rules.
    /// Returns the binding's path.
    pub fn grant(&self, user: &str, role: Value) -> String {
        let name = unique("grant");
        if role.is_array() {
            self.post(&format!("{RBAC}/clusterroles"), json!({"metadata": {"name": name}, "rules": role}));
        }
        // The authorizer learns of the binding by watch; a rule of its own shows when it has.
        let marker = unique("marker");
        let rule = json!({"nonResourceURLs": [format!("/{marker}")], "verbs": ["get"]});
        self.post(&format!("{RBAC}/clusterroles"), json!({"metadata": {"name": marker}, "rules": [rule]}));
        for (binding, role) in [(&name, role.as_str().unwrap_or(&name)), (&marker, &marker)] {
            let role = json!({"kind": "ClusterRole", "name": role});
            let subject = json!({"kind": "User", "name": user});
            let binding = json!({"metadata": {"name": binding}, "roleRef": role, "subjects": [subject]});
            self.post(&format!("{RBAC}/clusterrolebindings"), binding);
        }
        let question = json!({"spec": {"user": user, "nonResourceAttributes": {"path": format!("/{marker}"), "verb": "get"}}});
        let allowed = || {
            self.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", question.clone())["status"]["allowed"].take()
        };
        eventually_eq("the grant is in force", allowed, true);
        format!("{RBAC}/clusterrolebindings/{name}")
    }

    /// Creates a CRD of the shape that Rancher gives its own.
    pub fn define(&self, kind: &str, group: &str, scope: &str) {
        self.define_version(kind, group, "v3", scope);
    }

    pub fn define_version(&self, kind: &str, group: &str, version: &str, scope: &str) {
        let plural = format!("{}s", kind.to_lowercase());
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        self.post(CRDS, json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec}));
        eventually_eq(
            "the CRD is served",
            || self.exists(&format!("/apis/{group}/{version}/{plural}")),
            true,
        );
    }

    pub fn define_ace(&self) {
        self.define("ClusterAuthToken", "cluster.cattle.io", "Namespaced");
        self.define("ClusterUserAttribute", "cluster.cattle.io", "Namespaced");
    }

    /// Writes a new kubeconfig for a loopback `port` that this cluster's authority vouches for.
    pub fn kubeconfig(&self, port: u16, user: Value) -> PathBuf {
        let cluster =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": self.ca.file});
        let path = self.folder().join(unique("kubeconfig"));
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        });
        replace_file(&path, config.to_string());
        path
    }

    /// A kubectl command, with a cold discovery cache.
    pub fn kubectl(&self, kubeconfig: &Path) -> Command {
        let mut command = tool("kubectl");
        command
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .arg("--cache-dir")
            .arg(self.folder().join(unique("cache")));
        command
    }
}
