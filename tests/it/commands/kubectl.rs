//! kubectl is the oracle: a kubeconfig gets ace-proxy to the apiserver exactly when it gets kubectl there.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::DnType;
use serde_json::{Value, json};

use crate::support::{
    Cluster, Space, StandIn, ace_proxy, doctor, merge, replace_file, run, unique, with_mounts,
};

const HOST: &str = "api.cluster.test";

struct Trial {
    space: Space,
}

impl Trial {
    fn new() -> Self {
        Self { space: Space::new() }
    }

    fn file(&self, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.space.cluster.folder().join(unique("file"));
        replace_file(&path, content);
        path
    }

    /// The `exec` entry of a plugin that runs `script`.
    fn plugin(&self, script: &str) -> Value {
        let path = self.file(format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": path, "interactiveMode": "Never"})
    }

    /// A working kubeconfig in YAML, with `cluster` and `user` merged into the entries in use.
    /// `CLUSTERS`, `USERS` and `CONTEXTS` are comments where more entries can go.
    fn kubeconfig(&self, cluster: Value, user: Value) -> String {
        let real = &self.space.cluster;
        let mut entries = json!({
            "cluster": {"server": real.api.url, "certificate-authority": real.ca.file},
            "user": {"token": Cluster::ADMIN},
        });
        merge(&mut entries, json!({"cluster": cluster, "user": user}));
        format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: c\n\
             clusters:\n- name: c\n  cluster: {}\n#CLUSTERS\n\
             users:\n- name: c\n  user: {}\n#USERS\n\
             contexts:\n- name: c\n  context: {{cluster: c, user: c}}\n#CONTEXTS\n",
            entries["cluster"], entries["user"],
        )
    }

    /// kubectl, and then ace-proxy, each set to list the tokens.
    fn clients(&self, kubeconfig: &str) -> [Command; 2] {
        let file = self.file(kubeconfig);
        let mut kubectl = self.space.cluster.kubectl(&file);
        kubectl.args(["get", "--raw", &self.space.cattle("clusterauthtokens")]);
        let mut ours = self.space.ace_proxy();
        ours.args(["token", "list", "--kubeconfig"]).arg(file);
        [kubectl, ours]
    }

    /// Checks that kubectl, `token list` and `doctor` all get in, or that none does.
    #[track_caller]
    fn assert_all(&self, expected: bool, cases: &[(&str, String)]) {
        let mut wrong = Vec::new();
        for (name, kubeconfig) in cases {
            let [kubectl, ours] = self.clients(kubeconfig).map(|mut client| run(&mut client, ""));
            let report = doctor(ace_proxy(), &["--client-kubeconfig".into(), self.file(kubeconfig)]);
            let verdicts = [kubectl.code == Some(0), ours.code == Some(0), report.failures().is_empty()];
            if verdicts != [expected; 3] {
                wrong.push(format!("{name}: {verdicts:?}: {} / {}", kubectl.stderr, ours.stderr));
            }
            assert!(!ours.stderr.contains(Cluster::ADMIN), "{name}: {ours:?}");
        }
        assert!(wrong.is_empty(), "kubectl, token list and doctor: {wrong:#?}");
    }
}

fn prints_credential(token: &str) -> String {
    let version = "client.authentication.k8s.io/v1";
    format!("echo '{}'", json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}))
}

#[test]
fn a_file_is_read_as_kubectl_reads_it() {
    let trial = Trial::new();
    let good = trial.kubeconfig(json!({}), json!({}));
    let with = |place: &str, entry: &str| good.replace(place, entry);
    trial.assert_all(
        true,
        &[
            ("a closing separator", format!("{good}---\n")),
            ("an opening separator", format!("# comment\n---\n{good}")),
            ("a second document", format!("{good}---\ncurrent-context: [other\n")),
            ("CRLF and a byte order mark", format!("\u{feff}{good}---\n").replace('\n', "\r\n")),
            (
                "a repeated key, the last right",
                format!("{}current-context: c\n", with("context: c", "context: x")),
            ),
            ("a repeated inner key", with("{cluster: c,", "{cluster: x, cluster: c,")),
            ("unknown and null fields", format!("{good}colour: red\npreferences:\nextensions:\n")),
            ("an unused context with no cluster", with("#CONTEXTS", "- {name: x, context: {namespace: a}}")),
            ("an unused, empty context", with("#CONTEXTS", "- {name: x, context: null}\n- {}")),
            ("an unused context, badly indented", with("#CONTEXTS", "- {name: x, cluster: a, user: b}")),
            (
                "an unused null",
                with("#USERS", "- {name: x, user: {auth-provider: {name: gcp, config: null}}}"),
            ),
            (
                "an unused, odd plugin",
                with("#USERS", "- {name: x, user: {exec: {interactiveMode: Often, env: [{}]}}}"),
            ),
            (
                "an unused, missing file",
                with("#CLUSTERS", "- {name: x, cluster: {certificate-authority: absent}}"),
            ),
        ],
    );
    trial.assert_all(
        false,
        &[
            ("a repeated key, the last wrong", format!("{good}current-context: x\n")),
            ("a repeated name", with("#USERS", "- {name: c, user: {}}")),
            ("an unused value of the wrong type", with("#USERS", "- {name: x, user: {token: [a]}}")),
            ("unused data that is not base64", with("#USERS", "- {name: x, user: {client-key-data: '***'}}")),
            ("a missing cluster", with("{cluster: c,", "{cluster: x,")),
            ("a missing user", with("user: c}", "user: x}")),
            ("a list", format!("- {}\n", Cluster::ADMIN)),
        ],
    );
}

#[test]
fn a_cluster_entry_means_what_it_means_to_kubectl() {
    let trial = Trial::new();
    let real = &trial.space.cluster;
    let with = |cluster| trial.kubeconfig(cluster, json!({}));
    let latin1 = [b"# Soci\xe9t\xe9\n", real.ca.pem().as_bytes()].concat();
    let damaged = format!("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{}", real.ca.pem());
    let inline =
        |pem: &[u8]| json!({"certificate-authority": "", "certificate-authority-data": STANDARD.encode(pem)});
    trial.assert_all(
        true,
        &[
            (
                "empty strings",
                with(json!({"certificate-authority-data": "", "proxy-url": "", "tls-server-name": ""})),
            ),
            ("a Latin-1 comment in a CA file", with(json!({"certificate-authority": trial.file(&latin1)}))),
            ("a Latin-1 comment in CA data", with(inline(&latin1))),
            ("a damaged certificate beside the CA", with(inline(damaged.as_bytes()))),
            (
                "a relative CA file",
                with(json!({"certificate-authority": real.ca.file.file_name().unwrap().to_str()})),
            ),
            ("a trailing slash", with(json!({"server": format!("{}/", real.api.url)}))),
            ("insecure", with(json!({"certificate-authority": null, "insecure-skip-tls-verify": true}))),
        ],
    );
    trial.assert_all(
        false,
        &[
            ("a CA beside insecure", with(json!({"insecure-skip-tls-verify": true}))),
            ("a CA twice", with(json!({"certificate-authority-data": STANDARD.encode(real.ca.pem())}))),
            ("a CA file with no certificate", with(json!({"certificate-authority": trial.file("none")}))),
            ("no CA", with(json!({"certificate-authority": ""}))),
            ("another server name", with(json!({"tls-server-name": "other.test"}))),
        ],
    );
}

#[test]
fn a_user_entry_means_what_it_means_to_kubectl() {
    let trial = Trial::new();
    let with = |user| trial.kubeconfig(json!({}), user);
    let pair = trial.space.cluster.ca.issue_with("root", |params| {
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    });
    let certified = |mut user: Value| {
        merge(&mut user, json!({"token": "", "client-certificate": pair.cert, "client-key": pair.key}));
        with(user)
    };
    let marker = trial.space.cluster.folder().join(unique("ran"));
    let not_to_run = trial.plugin(&format!("touch {}; exit 1", marker.display()));
    // The child holds standard error open for as long as the file exists.
    let lifeline = trial.file("");
    let agent = format!("(while [ -e {} ]; do sleep 1; done) >/dev/null &", lifeline.display());
    let leaves_a_child = trial.plugin(&format!("{agent}\n{}", prints_credential(Cluster::ADMIN)));
    let [mut kubectl, mut ours] = trial.clients(&with(json!({"token": null, "exec": leaves_a_child})));
    assert!(kubectl.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    run(&mut ours, "").ok();
    fs::remove_file(lifeline).unwrap();

    trial.assert_all(
        true,
        &[
            (
                "empty strings",
                with(json!({"username": "", "password": "", "tokenFile": "", "as": "", "client-key": ""})),
            ),
            ("a certificate beside a plugin", certified(json!({"exec": not_to_run}))),
            ("a certificate beside a password", certified(json!({"username": "a", "password": "b"}))),
            ("a token beside a plugin", with(json!({"exec": not_to_run}))),
            (
                "a plugin",
                with(json!({"token": "", "exec": trial.plugin(&prints_credential(Cluster::ADMIN))})),
            ),
            ("a key alone", with(json!({"client-key": pair.key}))),
            (
                "a token file",
                with(json!({"token": "wrong", "tokenFile": trial.file(format!("{}\n", Cluster::ADMIN))})),
            ),
            ("a token beside a missing file", with(json!({"tokenFile": "absent"}))),
        ],
    );
    assert!(!marker.exists(), "a plugin was run beside another credential");
    trial.assert_all(
        false,
        &[
            ("a token beside a password", with(json!({"username": "a", "password": "b"}))),
            ("a certificate alone", with(json!({"client-certificate": pair.cert}))),
            (
                "a key twice",
                certified(json!({"client-key-data": STANDARD.encode(fs::read(&pair.key).unwrap())})),
            ),
            ("a wrong token in the file", with(json!({"tokenFile": trial.file("wrong")}))),
            (
                "a plugin with no command",
                with(json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1"}})),
            ),
            ("a plugin that fails", with(json!({"token": "", "exec": trial.plugin("exit 1")}))),
        ],
    );
}

#[test]
fn a_proxy_is_used_when_kubectl_uses_it() {
    let trial = Trial::new();
    let port = trial.space.cluster.port;
    let proxy = StandIn::connect_proxy(port);
    let bare = proxy.url.trim_start_matches("http://");
    // Loopback is never proxied, so the apiserver gets a name that does not look like it.
    let hosts = trial.file(format!("127.0.0.1 {HOST}\n"));
    let uses_proxy = |proxy_url: &str, variables: &[(&str, &str)]| {
        let server = format!("https://{HOST}:{port}");
        let cluster = json!({"server": server, "tls-server-name": "localhost", "proxy-url": proxy_url});
        let kubeconfig = trial.kubeconfig(cluster, json!({}));
        let mut doctor = ace_proxy();
        doctor.args(["doctor", "--client-kubeconfig"]).arg(trial.file(&kubeconfig));
        let [kubectl, ours] = trial.clients(&kubeconfig);
        [kubectl, ours, doctor].map(|mut client| {
            for name in ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"] {
                client.env_remove(name).env_remove(name.to_lowercase());
            }
            client.envs(variables.iter().copied());
            let before = proxy.connect_targets().len();
            run(&mut with_mounts(&client, &[(&hosts, "/etc/hosts")]), "").ok();
            proxy.connect_targets().len() > before
        })
    };

    for (variable, value, expected) in [
        ("HTTPS_PROXY", proxy.url.as_str(), true),
        ("https_proxy", bare, true),
        ("HTTP_PROXY", &proxy.url, false),
        ("ALL_PROXY", &proxy.url, false),
    ] {
        assert_eq!(uses_proxy("", &[(variable, value)]), [expected; 3], "{variable}");
    }
    for (exceptions, expected) in [
        ("*", false),
        (HOST, false),
        ("other.test, CLUSTER.test", false),
        (".cluster.test", false),
        ("*.cluster.test", false),
        (&format!("{HOST}:{port}"), false),
        (&format!("{HOST}:443"), true),
        (&format!(".{HOST}"), true),
        ("uster.test", true),
        ("127.0.0.0/8", true),
    ] {
        let variables = [("HTTPS_PROXY", proxy.url.as_str()), ("no_proxy", exceptions)];
        assert_eq!(uses_proxy("", &variables), [expected; 3], "{exceptions}");
    }
    assert_eq!(uses_proxy(&proxy.url, &[("NO_PROXY", "*")]), [true; 3]);
    assert!(proxy.connect_targets().iter().all(|target| *target == format!("{HOST}:{port}")));
}
