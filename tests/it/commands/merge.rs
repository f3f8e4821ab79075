//! Adding an ACE context to a kubeconfig that exists.

use serde_json::{Value, json};

use super::kubeconfig::{kubeconfig, save, view};
use crate::support::{Cluster, Finished, ace_proxy, invoke::assert_fails, run, unique, wrapped_base64};

/// A kubeconfig laid out as Rancher does, with fields that no client knows, and saved on Windows.
fn from_rancher(cluster: &Cluster) -> String {
    let wrapped = wrapped_base64(&cluster.ca.pem());
    let token = Cluster::ADMIN;
    let yaml = format!(
        r#"apiVersion: v1
kind: Config
clusters:
- name: "prod"
  cluster:
    server: "https://rancher.invalid/k8s/clusters/c-m-1"
    certificate-authority-data: "{wrapped}"
    x-note: {{"yes": "010", count: 3}}
- name: "prod-node1"
  cluster:
    server: "https://node1.invalid:6443"

users:
- name: "prod"
  user:
    token: "{token}"

contexts:
- name: "prod"
  context:
    user: "prod"
    cluster: "prod"
    namespace: "team"
- name: "prod-node1"
  context:
    user: "prod"
    cluster: "prod-node1"

current-context: "prod-node1"
x-owner: "研发"
"#
    );
    format!("\u{feff}{}", yaml.replace('\n', "\r\n"))
}

fn merge(cluster: &Cluster, yaml: &str, args: &[&str]) -> Finished {
    let file = save(cluster, yaml);
    let ca = cluster.ca.file.to_str().unwrap();
    kubeconfig(cluster, &[&["--ca-file", ca, "--merge", file.to_str().unwrap()], args].concat(), "")
}

fn tree(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml.trim_start_matches('\u{feff}')).unwrap()
}

#[test]
fn the_ace_context_shares_ranchers_user_and_all_else_is_kept() {
    let cluster = Cluster::shared();
    let merged = merge(&cluster, &from_rancher(&cluster), &[]).ok();
    let mut rest = tree(&merged);
    rest["clusters"].as_array_mut().unwrap().pop();
    let added = rest["contexts"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(rest, tree(&from_rancher(&cluster)));
    assert_eq!(
        added,
        json!({"name": "prod-ace", "context": {"cluster": "prod-ace", "user": "prod", "namespace": "team"}})
    );

    assert_eq!(
        view(&cluster, &merged)["clusters"][0],
        view(&cluster, &from_rancher(&cluster))["clusters"][0]
    );
    let whoami =
        run(cluster.kubectl(&save(&cluster, merged)).args(["--context", "prod-ace", "auth", "whoami"]), "");
    assert!(whoami.ok().contains("admin"));
}

#[test]
fn merging_again_updates_the_context_instead_of_adding_another() {
    let cluster = Cluster::shared();
    let once = merge(&cluster, &from_rancher(&cluster), &["--set-current"]).ok();
    assert_eq!(tree(&once)["current-context"], "prod-ace");
    assert_eq!(merge(&cluster, &once, &[]).ok(), once);
    assert_eq!(merge(&cluster, &once.replace(&cluster.api.url, "https://old.invalid"), &[]).ok(), once);
}

#[test]
fn nothing_that_is_there_is_overwritten() {
    let cluster = Cluster::shared();
    for args in [&["--name", "prod"][..], &["--name", "prod", "--from-context", "prod-node1"]] {
        assert_fails(&merge(&cluster, &from_rancher(&cluster), args), 1, "--name");
    }
}

#[test]
fn a_file_that_cannot_be_merged_into_says_why_and_is_not_quoted() {
    let cluster = Cluster::shared();
    let good = from_rancher(&cluster);
    for (yaml, cause) in [
        (String::new(), "write to another file"),
        (format!("a:{}", Cluster::ADMIN), "is not a kubeconfig"),
        (good.replace(&format!("{}\"", Cluster::ADMIN), Cluster::ADMIN), ", line "),
        (good.replace("current-context", "x-context"), "--from-context"),
        (good.replace("user: \"prod\"", "user: \"gone\""), "has no user"),
    ] {
        let failed = merge(&cluster, &yaml, &[]);
        assert_fails(&failed, 1, cause);
        assert!(!failed.stderr.contains(Cluster::ADMIN), "{failed:?}");
    }
}

#[test]
fn an_unquoted_value_is_kept_as_it_is_spelled_or_refused_by_its_key() {
    let cluster = Cluster::shared();
    let with = |value: &str| format!("{}x-more:\n- args: [a, {value}]\n", from_rancher(&cluster));
    for value in ["0123", "1.10", "1e3", "0x1f", "+1", "no", "12345678901234567890123"] {
        assert_fails(&merge(&cluster, &with(value), &[]), 1, "x-more[0].args[1]: this unquoted value");
        let quoted = merge(&cluster, &with(&format!("'{value}'")), &[]).ok();
        assert_eq!(tree(&quoted)["x-more"][0]["args"][1], value);
    }
    let plain = merge(&cluster, &with("-12, 1.5, true, null, 2024-01-01, &m {k: 1}, {<<: *m}"), &[]).ok();
    assert_eq!(
        tree(&plain)["x-more"][0]["args"],
        json!(["a", -12, 1.5, true, null, "2024-01-01", {"k": 1}, {"k": 1}])
    );
}

#[test]
fn a_kubeconfig_whose_token_rancher_did_not_scope_gets_a_warning() {
    let cluster = Cluster::shared();
    let warns = |user: Value, contexts: &[&str]| {
        let server = |name: &str| {
            if name == "prod" { "https://r.invalid/k8s/clusters/c-1" } else { "https://a.invalid" }
        };
        let config = json!({
            "current-context": "prod",
            "clusters": Vec::from_iter(contexts.iter().map(|name| json!({"name": name, "cluster": {"server": server(name)}}))),
            "contexts": Vec::from_iter(contexts.iter().map(|name| json!({"name": name, "context": {"cluster": name, "user": "prod"}}))),
            "users": [{"name": "prod", "user": user}],
        });
        let file = cluster.folder().join(unique("hosted"));
        std::fs::write(&file, config.to_string()).unwrap();
        let mut merge = ace_proxy();
        let merged =
            run(merge.args(["kubeconfig", "--server", "https://ace.invalid", "--merge"]).arg(file), "");
        assert_eq!(merged.code, Some(0), "{merged:?}");
        merged.stderr.contains("create an API key")
    };
    let token = json!({"token": "kubeconfig-u-a:hush"});
    assert!(warns(token.clone(), &["prod"]) && warns(token.clone(), &["prod", "prod-ace"]));
    assert!(!warns(token, &["prod", "prod-fqdn"]));
    assert!(!warns(json!({"exec": {"command": "rancher", "args": ["token", "--cluster=c-1"]}}), &["prod"]));
}
