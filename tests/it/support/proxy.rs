//! `ace-proxy serve` on ports of its own.

use std::{ops::Deref, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::{
    client::Endpoint,
    cluster::Cluster,
    frames::Frames,
    mode::is_front_proxy,
    process::{Process, ace_proxy, free_port},
    scratch::{replace_file, unique},
    space::Space,
    stream::Raw,
    wait::{eventually, eventually_eq},
};

/// A running `ace-proxy serve`. It dereferences to an HTTP/2 client of the proxy.
pub struct Proxy {
    pub process: Process,
    pub port: u16,
    pub admin_port: u16,
    pub admin: Endpoint,
    pub file: PathBuf,
    pub config: Value,
    client: Endpoint,
    space: Space,
}

impl Proxy {
    /// Starts with `settings` merged into a working config, and waits until it is ready.
    pub fn start(space: &Space, settings: Value) -> Self {
        Self::spawn(space, settings, ace_proxy()).ready()
    }

    /// Starts without waiting. `command` is [`ace_proxy`], perhaps with variables set or wrapped.
    pub fn spawn(space: &Space, settings: Value, mut command: Command) -> Self {
        let cluster = &space.cluster;
        let port = free_port();
        let admin_port = free_port();
        let mut config = json!({
            "namespace": space.name,
            "listen": format!("127.0.0.1:{port}"),
            "tls": cluster.server.as_files(),
            "admin": {"listen": format!("127.0.0.1:{admin_port}")},
            "upstream": {"kubeconfig": cluster.kubeconfig(cluster.port, json!({"token": Cluster::PROXY}))},
        });
        if is_front_proxy() {
            config["upstream"]["frontProxy"] = cluster.front_proxy.as_files();
        }
        merge(&mut config, settings);
        let file = cluster.folder().join(format!("{}.yaml", unique("proxy")));
        replace_file(&file, config.to_string());
        let process = Process::spawn(command.args(["serve", "--config"]).arg(&file), cluster.folder());
        let client = Endpoint::http2(port, cluster.ca.client_config(None));
        Self {
            process,
            port,
            admin_port,
            admin: Endpoint::plain(admin_port),
            file,
            config,
            client,
            space: space.clone(),
        }
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        let readiness = || {
            assert!(self.process.exit_status().is_none(), "the proxy exited");
            self.admin.get("/readyz", "").text
        };
        eventually_eq("the proxy is ready", readiness, "ok\n");
        self
    }

    pub fn readiness(&self) -> String {
        self.admin.get("/readyz", "").text
    }

    /// Merges `settings` into the config file, and waits until they are in force.
    #[track_caller]
    pub fn configure(&mut self, settings: Value) {
        let applied = |process: &Process| process.log().matches("applied the changed settings").count();
        let before = applied(&self.process);
        merge(&mut self.config, settings);
        replace_file(&self.file, self.config.to_string());
        eventually("the change is applied", || applied(&self.process) > before);
    }

    /// A new HTTP/1.1 client.
    pub fn http1(&self) -> Endpoint {
        Endpoint::http1(self.port, self.space.cluster.ca.client_config(None))
    }

    pub fn raw(&self) -> Raw {
        Raw::connect(self.port, &self.space.cluster.ca.client_config(None)).unwrap()
    }

    pub fn frames(&self, window: u32) -> std::io::Result<Frames> {
        Frames::connect(self.port, self.space.cluster.ca.client_config(None), window)
    }

    /// Waits until a request with `token` gets `status`.
    #[track_caller]
    pub fn await_status(&self, token: &str, status: u16) {
        eventually_eq("the token gets that status", || self.whoami(token).status, status);
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        eventually_eq(series, || self.admin.metric(&format!("ace_proxy_{series}")), Some(value));
    }

    pub fn kubectl(&self, token: &str) -> Command {
        let cluster = &self.space.cluster;
        let mut command = cluster.kubectl(&cluster.kubeconfig(self.port, json!({"token": token})));
        command.args(["--namespace", &self.space.name]);
        command
    }
}

impl Deref for Proxy {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.client
    }
}

pub fn merge(into: &mut Value, from: Value) {
    match (into.as_object_mut(), from) {
        (Some(into), Value::Object(from)) => {
            for (key, value) in from {
                merge(into.entry(key).or_insert(Value::Null), value);
            }
        }
        (_, from) => *into = from,
    }
}
