//! The commands of `docs/tasks/migration.md`, run as they are written.

use std::{fs, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::rancher::Rancher;
use crate::support::{Authority, Cluster, Proxy, Space, helm_install, run};

const GUIDE: &str = include_str!("../../../docs/tasks/migration.md");
const DAEMON_SET: &str = "/apis/apps/v1/namespaces/cattle-system/daemonsets/kube-api-auth";
const RANCHERS_IMAGE: &str = "rancher/kube-api-auth:v0.2.4";

/// Runs the one `sh` block that holds `marker`, in `cluster`'s folder, and returns its output.
#[track_caller]
fn run_block(marker: &str, cluster: &Cluster, kubeconfig: &Path, variables: &[(&str, &str)]) -> String {
    let blocks = GUIDE.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let [block] = blocks.filter(|block| block.contains(marker)).collect::<Vec<_>>()[..] else {
        panic!("not exactly one block has {marker:?}");
    };
    let path = format!("{}:{}", std::env::var("KUBEBUILDER_ASSETS").unwrap(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-euc", block]).current_dir(cluster.folder()).envs(variables.iter().copied());
    run(shell.env("PATH", path).env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", cluster.folder()), "").ok()
}

/// Applies the DaemonSet as Rancher does with each agent deployment, and returns its pod's spec.
fn deploy_agents(rancher: &Rancher) -> Value {
    let cluster = &rancher.cluster;
    let chosen = [
        rancher.get("clusters", &rancher.id)["spec"]["desiredAuthImage"].take(),
        rancher.get("settings", "auth-image")["value"].take(),
    ];
    let image =
        chosen.iter().filter_map(Value::as_str).find(|image| !image.is_empty()).unwrap_or(RANCHERS_IMAGE);
    let labels = json!({"app": "kube-api-auth"});
    let pod = json!({"hostNetwork": true, "containers": [{"name": "kube-api-auth", "image": image}]});
    let manifest = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet",
        "metadata": {"name": "kube-api-auth", "namespace": "cattle-system"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    run(cluster.kubectl(&cluster.admin_kubeconfig).args(["apply", "-f", "-"]), &manifest.to_string()).ok();
    cluster.get(DAEMON_SET)["spec"]["template"]["spec"].take()
}

#[test]
fn a_kubeconfig_from_rancher_can_be_tried_on_a_proxy_with_another_ca() {
    let cluster = Cluster::start(&[]);
    let space = cluster.space_named("cattle-system");
    helm_install(&space, "ace-proxy", json!({"fqdn": "ace.example.com"})).ok();
    // No kubelet runs the chart's Job here.
    crate::support::invoke::ace(&space, &["certificate", "--name=ace.example.com", "--name=127.0.0.1"]).ok();
    let secrets = cluster.get(&space.core("secrets?fieldSelector=type%3Dkubernetes.io/tls"));
    let serving =
        secrets["items"].as_array().unwrap().iter().find(|it| it["metadata"]["name"] == "ace-proxy-tls");
    for file in ["tls.crt", "tls.key"] {
        let content = STANDARD.decode(serving.unwrap()["data"][file].as_str().unwrap()).unwrap();
        fs::write(cluster.folder().join(file), content).unwrap();
    }
    let proxy = Proxy::start(&space, json!({"tls": {"certFile": "tls.crt", "keyFile": "tls.key"}}));
    let login = space.login();
    let apiservers_ca = STANDARD.encode(Authority::new(cluster.folder()).pem());
    let downloaded = cluster.folder().join("prod.yaml");
    let config = json!({
        "apiVersion": "v1", "kind": "Config",
        "clusters": [{"name": "prod-fqdn", "cluster": {"server": "https://127.0.0.1:1", "certificate-authority-data": apiservers_ca}}],
        "users": [{"name": "prod", "user": {"token": login.token}}],
        "contexts": [{"name": "prod-fqdn", "context": {"cluster": "prod-fqdn", "user": "prod"}}],
    });
    fs::write(&downloaded, config.to_string()).unwrap();

    run_block("base64 -d", &cluster, &cluster.admin_kubeconfig, &[]);
    let address = format!("127.0.0.1:{}", proxy.port);
    let variables = [("CLUSTER", "prod"), ("FQDN", "ace.example.com"), ("PROXY", &address)];
    assert!(run_block("auth whoami", &cluster, &downloaded, &variables).contains(&login.user));
}

#[test]
fn either_way_to_the_webhook_outlasts_an_agent_deployment_and_can_be_undone() {
    let rancher = Rancher::start();
    let cluster = &rancher.cluster;
    cluster.space_named("cattle-system");
    rancher.add("Setting", "auth-image", json!({"value": "", "default": RANCHERS_IMAGE}));
    let original = deploy_agents(&rancher);
    let variables = [("IMAGE", "registry.test/ace-proxy:1"), ("CLUSTER_ID", rancher.id.as_str())];
    let step = |marker| drop(run_block(marker, cluster, &cluster.admin_kubeconfig, &variables));

    for (there, back) in [
        (r#"\"desiredAuthImage\": \"$IMAGE"#, r#""desiredAuthImage": null"#),
        (r#"\"value\": \"$IMAGE"#, r#""value": """#),
    ] {
        step(r#"["kube-api-auth", "serve"]"#);
        step(there);
        let container = deploy_agents(&rancher)["containers"][0].take();
        assert_eq!(container["image"], variables[0].1);
        assert_eq!(container["command"], json!(["kube-api-auth", "serve"]));
        step(back);
        assert_eq!(deploy_agents(&rancher)["containers"][0]["image"], RANCHERS_IMAGE);
    }

    step(r#""ace-proxy/kube-api-auth": "off""#);
    assert_eq!(deploy_agents(&rancher)["nodeSelector"], json!({"ace-proxy/kube-api-auth": "off"}));
    step(r#""ace-proxy/kube-api-auth": null"#);
    assert_eq!(deploy_agents(&rancher)["nodeSelector"], original["nodeSelector"]);
}

#[test]
fn the_install_notes_describe_only_what_was_installed() {
    let cluster = Cluster::start(&[]);
    let notes = |space: &Space, values| {
        let installed = helm_install(space, "ace-proxy", values).ok();
        assert!(installed.contains("ace-proxy sync") && installed.contains("switched off"), "{installed}");
        installed
    };
    let with_proxy = notes(&cluster.space(), json!({"rbac": {"create": false}}));
    assert!(with_proxy.contains("ace-proxy kubeconfig") && !with_proxy.contains("daemonset"), "{with_proxy}");
    let alone = notes(&cluster.space(), json!({"replicaCount": 0, "webhook": {"enabled": true}}));
    assert!(
        alone.contains("nodeSelector") && !alone.contains("port-forward") && !alone.contains("ACE is on"),
        "{alone}"
    );
}
