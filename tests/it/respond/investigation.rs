//! Finding out what somebody did, with the commands of the incident page.

use std::fs;

use serde_json::{Value, json};

use super::pod::*;
use crate::support::{invoke::*, *};

const PAGE: &str = include_str!("../../../docs/tasks/block-a-user.md");
const EXAMPLE_ID: &str = "7c9e6679-7425-40de-944b-e07fc1f90ae7";

/// The arguments of the page's line that begins with `start`.
fn arguments(start: &str) -> Vec<&'static str> {
    let line = PAGE.lines().find_map(|line| line.trim_start().strip_prefix(start)).unwrap();
    line.split(" > ").next().unwrap().split_whitespace().collect()
}

#[test]
fn the_pages_commands_show_writes_reads_of_secrets_and_sessions_in_both_formats() {
    for format in ["native", "kubernetes"] {
        let pod = Pod::new();
        let space = &pod.space;
        let [logs, casts] = ["logs", "casts"].map(|name| space.cluster.folder().join(unique(name)));
        for folder in [&logs, &casts] {
            fs::create_dir(folder).unwrap();
        }
        let log = Log(logs.join("audit.log"));
        let proxy = Proxy::start(
            space,
            json!({"audit": {"path": log.0, "format": format}, "recording": {"path": casts}}),
        );
        let extras = json!({"extraByProvider": {"okta": {"username": ["Alice@example.com"]}}});
        let alice = space.login_with(extras, json!({}));
        space.cluster.grant(&alice.user, json!("cluster-admin"));
        let bystander = space.administrator();
        for (login, protocol, command) in [
            (&bystander, "spdy", "exec box -- echo bystander"),
            (&alice, "spdy", "get configmaps"),
            (&alice, "spdy", "get secrets"),
            (&alice, "spdy", "exec box -- echo over-spdy"),
            (&alice, "websocket", "exec box -- echo over-websocket"),
            (&alice, "spdy", "create configmap planted"),
        ] {
            run(kubectl(&proxy, &login.token, protocol).args(command.split(' ')), "").ok();
        }
        eventually("the log has caught up", || log.text().contains("planted"));

        let in_the_pod = |command: &str, args: &[&str]| {
            let mounts = [(&*logs, "/var/log/ace-proxy"), (&*casts, "/var/lib/ace-proxy/recordings")];
            run(with_mounts(&ace_proxy(), &mounts).args(command.split(' ')).args(args), "").ok()
        };
        let done = in_the_pod("audit", &arguments("ace audit "));
        let lines: Vec<_> = done.lines().collect();
        let expected = ["/secrets", "over-spdy", "over-websocket", "configmaps/planted"];
        assert!(
            lines.len() == 4 && lines.iter().zip(expected).all(|(line, text)| line.contains(text)),
            "{done}"
        );

        // `kubectl logs` mixes the proxy's own log in.
        let mixed = format!("{}{{\"level\":\"INFO\"}}\n{}", proxy.process.log(), log.text());
        assert_eq!(run(ace_proxy().arg("audit").args(arguments("ace-proxy audit ")), &mixed).ok(), done);
        assert_fails(&run(ace_proxy().arg("audit"), &proxy.process.log()), 1, "no audit record");

        let sessions = in_the_pod("recording list", &arguments("ace recording list "));
        assert_eq!(sessions.lines().count(), 3, "{sessions}");
        assert_eq!(arguments("ace recording cat "), [EXAMPLE_ID]);
        let file = lines[2].rsplit(' ').next().unwrap();
        assert!(in_the_pod("recording cat", &[file]).contains(r#""o","over-websocket"#));
        for (filter, count) in
            [("--pod box", 3), ("--pod other/box", 0), ("--until 2020-01-01", 0), ("--since 1h", 3)]
        {
            let listed: Vec<Value> =
                serde_json::from_str(&in_the_pod(&format!("recording list -o json {filter}"), &[])).unwrap();
            assert_eq!(listed.len(), count, "{filter}");
        }
    }
}

#[test]
fn a_token_and_a_lock_name_whoever_made_them() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let thief = space.administrator();
    let kubeconfig = space.cluster.kubeconfig(proxy.port, json!({"token": thief.token}));
    for kind in ["token", "lock"] {
        run(
            space.ace_proxy().env("KUBECONFIG", &kubeconfig).args([kind, "create", "--user", "backup-bot"]),
            "",
        )
        .ok();
        let listed = ace(&space, &[kind, "list"]).ok();
        assert!(
            listed.lines().any(|row| row.contains("backup-bot") && row.contains(&thief.user)),
            "{listed}"
        );
    }
}
