//! `kubeconfig --all`.

use serde_json::{Value, json};

use crate::{support::*, sync::rancher::Rancher};

#[test]
fn each_served_cluster_gets_a_context_that_kubectl_reads_as_it_was_meant() {
    let rancher = Rancher::start();
    let ca = rancher.cluster.ca.pem();
    let add = |name: &str, fqdn: &str, ca: &str, metadata: Value| {
        let cluster = rancher.neighbour();
        let spec = json!({"displayName": name, "localClusterAuthEndpoint": {"enabled": true, "fqdn": fqdn, "caCerts": ca}});
        cluster.patch("clusters", &cluster.id, json!({"metadata": metadata, "spec": spec}));
        cluster.id
    };
    let prod =
        add("prod", "prod.test:8443", &format!("a comment\r\n{ca}"), json!({"labels": {"env": "prod"}}));
    let odd = "no: [x] --token-cache-dir=/ #";
    add(
        odd,
        "odd.test",
        "",
        json!({"annotations": {"ace-proxy/oidc-client-id": "a --insecure-skip-tls-verify"}}),
    );
    let left_out = [
        add(
            "thief",
            "thief.test",
            "",
            json!({"annotations": {"ace-proxy/oidc-client-id": format!("ace-{prod}")}}),
        ),
        add("path", "prod.test/elsewhere", "", json!({})),
        add("junk", "junk.test", "junk", json!({})),
        add("nowhere", "", "", json!({})),
    ];
    let write = |flags: &[&str]| {
        let mut command = ace_proxy();
        command.args([
            "kubeconfig",
            "--all",
            "--oidc-issuer=https://login.test",
            "--oidc-client-id=ace-{id}",
        ]);
        run(command.arg("--management-kubeconfig").arg(&rancher.kubeconfig).args(flags), "")
    };
    let written = write(&[]);
    assert!(
        left_out
            .iter()
            .all(|id| written.stderr.lines().any(|line| line.contains(id) && line.contains("left out"))),
        "{written:?}"
    );
    assert_eq!(write(&[]).ok(), written.stdout);

    let file = rancher.cluster.folder().join(unique("fleet"));
    replace_file(&file, written.ok());
    let view = run(rancher.cluster.kubectl(&file).args(["config", "view", "--raw", "-ojson"]), "").ok();
    let view: Value = serde_json::from_str(&view).unwrap();
    let users = view["users"].as_array().unwrap();
    let clients: Vec<_> = users
        .iter()
        .map(|user| json!([user["name"], user["user"]["exec"]["args"].as_array().unwrap()[3..]]))
        .collect();
    let own = format!("--oidc-client-id=ace-{prod}");
    assert_eq!(
        clients,
        [json!([odd, ["--oidc-client-id=a --insecure-skip-tls-verify"]]), json!(["prod", [own]])]
    );
    assert_eq!(view["clusters"][1]["cluster"]["server"], "https://prod.test:8443");
    assert_eq!(
        crate::sync::rancher::decoded(&view["clusters"][1]["cluster"]["certificate-authority-data"]),
        ca
    );

    assert!(!write(&["--selector", "env=prod"]).ok().contains("odd.test"));
    invoke::assert_fails(&write(&["--selector", "env=none"]), 1, "no cluster");
}
