//! A pod that real kubectl can exec into, through a real apiserver and a stand-in for the kubelet.

use std::process::Command;

use serde_json::Value;

use crate::support::{invoke::ace, *};

pub const PROTOCOLS: [&str; 2] = ["websocket", "spdy"];

/// The target of an exec that echoes, for [`Pod::websocket`].
pub const CAT: &str = "exec?command=cat&stdin=1&stdout=1";

pub struct Pod {
    pub space: Space,
    _kubelet: Process,
}

impl Pod {
    pub fn new() -> Self {
        Self::in_space(Space::new())
    }

    pub fn in_space(space: Space) -> Self {
        let cluster = &space.cluster;
        let port = free_port();
        let mut command = Command::new("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lab/kubelet.py")).arg(port.to_string());
        command.args([&cluster.server.cert, &cluster.server.key, &cluster.ca.file]);
        let kubelet = Process::spawn(&mut command, cluster.folder());
        kubelet.await_log("listening");
        space.add_pod(port);
        Self { space, _kubelet: kubelet }
    }

    /// Opens `kubectl VERB -i`, on something that echoes, and waits until it does.
    #[track_caller]
    pub fn open(&self, mut kubectl: Command, verb: &str) -> Process {
        kubectl.args([verb, "-i", "box"]).args(if verb == "exec" { &["--", "cat"][..] } else { &[] });
        let process = Process::interactive(&mut kubectl, self.space.cluster.folder());
        process.type_in("hello\n");
        process.await_log("hello");
        process
    }

    /// Opens an exec over WebSocket with no kubectl. `rest` is the target from the subresource on.
    #[track_caller]
    pub fn websocket(&self, proxy: &Proxy, rest: &str, more_headers: &[&str]) -> Raw {
        let mut raw = proxy.raw();
        let upgrade = [
            "Connection: Upgrade",
            "Upgrade: websocket",
            "Sec-WebSocket-Version: 13",
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
            "Sec-WebSocket-Protocol: v5.channel.k8s.io",
        ];
        let target = self.space.core(&format!("pods/box/{rest}"));
        let head = raw.exchange(&format!("GET {target}"), &[&upgrade, more_headers].concat());
        assert!(head.starts_with("HTTP/1.1 101"), "{head}");
        raw
    }

    pub fn sessions(&self) -> Vec<Value> {
        serde_json::from_str(&ace(&self.space, &["session", "list", "-o", "json"]).stdout).unwrap_or_default()
    }

    /// Waits until `count` sessions are listed.
    #[track_caller]
    pub fn await_sessions(&self, count: usize) -> Vec<Value> {
        eventually_eq("that many sessions are listed", || self.sessions().len(), count);
        self.sessions()
    }
}

pub fn kubectl(proxy: &Proxy, token: &str, protocol: &str) -> Command {
    let mut command = proxy.kubectl(token);
    command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", (protocol == "websocket").to_string());
    command
}

#[track_caller]
pub fn assert_cut(kubectl: &mut Process, cause: &str) {
    let code = kubectl.await_exit();
    let said = kubectl.log().lines().any(|line| line.contains("ace-proxy: ") && line.contains(cause));
    assert!(code == Some(1) && said, "{code:?}, and no {cause:?} in {}", kubectl.log());
}

/// Runs `lock create`, and returns the lock's name.
#[track_caller]
pub fn lock(space: &Space, args: &[&str]) -> String {
    ace(space, &[&["lock", "create"], args].concat()).ok().strip_suffix('\n').unwrap().into()
}
