//! `ace-proxy kubeconfig`.

use std::{fs, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::{
    Cluster, Finished, Proxy, Space, ace_proxy, eventually,
    invoke::{ace, assert_fails, stored},
    run, unique,
};

pub fn save(cluster: &Cluster, content: impl AsRef<[u8]>) -> PathBuf {
    let path = cluster.folder().join(unique("file"));
    fs::write(&path, content).unwrap();
    path
}

/// What kubectl makes of a kubeconfig.
pub fn view(cluster: &Cluster, yaml: &str) -> Value {
    let mut kubectl = cluster.kubectl(&save(cluster, yaml));
    serde_json::from_str(&run(kubectl.args(["config", "view", "--raw", "-o", "json"]), "").ok()).unwrap()
}

/// Runs `kubeconfig` with no cluster configured. The apiserver stands where the proxy would.
pub fn kubeconfig(cluster: &Cluster, args: &[&str], input: &str) -> Finished {
    run(ace_proxy().args(["kubeconfig", "--server", &cluster.api.url]).args(args), input)
}

#[test]
fn kubectl_works_with_a_given_token_and_no_cluster_is_needed_to_write_it() {
    let cluster = Cluster::shared();
    for (token, input) in [(Cluster::ADMIN, String::new()), ("-", format!("{}\r\n", Cluster::ADMIN))] {
        let made =
            kubeconfig(&cluster, &["--ca-file", cluster.ca.file.to_str().unwrap(), "--token", token], &input);
        let whoami = run(cluster.kubectl(&save(&cluster, made.ok())).args(["auth", "whoami"]), "").ok();
        assert!(whoami.contains("admin"), "{whoami}");
    }
}

#[test]
fn a_new_users_kubeconfig_works_through_the_proxy_until_it_is_revoked() {
    let space = Space::new();
    let cluster = &space.cluster;
    let proxy = Proxy::start(&space, json!({}));
    let ca = cluster.ca.file.to_str().unwrap();
    let made = ace(
        &space,
        &["kubeconfig", "--server", &proxy.url, "--ca-file", ca, "--user", "u-new", "--group", "devs"],
    )
    .ok();
    let file = save(cluster, &made);
    let whoami = || run(cluster.kubectl(&file).args(["auth", "whoami"]), "");
    let seen = whoami().ok();
    assert!(seen.contains("u-new") && seen.contains("devs"), "{seen}");

    ace(&space, &["token", "revoke", view(cluster, &made)["users"][0]["user"]["token"].as_str().unwrap()])
        .ok();
    eventually("the token is refused", || whoami().stderr.contains("not known here"));
}

#[test]
fn names_and_tokens_stay_text_for_kubectl() {
    let cluster = Cluster::shared();
    for text in ["no", "1_000", "12:30", "0o7", "2001-01-01", "null", "a'b\"#{c}", "*x"] {
        let seen = view(&cluster, &kubeconfig(&cluster, &["--name", text, "--token", text], "").ok());
        assert_eq!([&seen["current-context"], &seen["users"][0]["user"]["token"]], [text, text]);
    }
}

#[test]
fn only_the_certificates_of_the_ca_file_are_embedded() {
    let cluster = Cluster::shared();
    let [key, leaf] =
        [&cluster.server.key, &cluster.server.cert].map(|file| fs::read_to_string(file).unwrap());
    let bundle = format!("\u{feff}{}# note\n{key}{leaf}", cluster.ca.pem()).replace('\n', "\r\n");
    let made =
        kubeconfig(&cluster, &["--ca-file", save(&cluster, bundle).to_str().unwrap(), "--token", "a:b"], "");
    let data = view(&cluster, &made.ok())["clusters"][0]["cluster"]["certificate-authority-data"].take();
    assert_eq!(STANDARD.decode(data.as_str().unwrap()).unwrap(), (cluster.ca.pem() + &leaf).into_bytes());
}

#[test]
fn a_token_is_minted_only_once_all_other_input_is_good() {
    let space = Space::new();
    let [ca, key] = [&space.cluster.ca.file, &space.cluster.server.key].map(|file| file.to_str().unwrap());
    let attempt =
        |args: &[&str]| ace(&space, &[&["kubeconfig", "--user", "u", "--group", "g"], args].concat());
    for (args, code, cause) in [
        (&["--server", "http://ace", "--ca-file", ca][..], 2, "https://"),
        (&["--server", "https://ace", "--ca-file", "/nonexistent"], 1, "cannot read /nonexistent"),
        (&["--server", "https://ace", "--ca-file", key], 1, "no PEM certificate"),
        (&["--server", "https://ace", "--name", ""], 2, "--name"),
        (&["--server", "https://ace", "--tls-server-name", "a b"], 2, "DNS name"),
        (&["--server", "https://ace", "--token", "a:b"], 2, "cannot be used with"),
    ] {
        assert_fails(&attempt(args), code, cause);
    }
    assert_eq!(stored(&space), [Value::Null; 0]);

    let seen = view(&space.cluster, &attempt(&["--server", "https://ace", "--ca-file", ca]).ok());
    let (name, _) = seen["users"][0]["user"]["token"].as_str().unwrap().split_once(':').unwrap();
    assert_eq!(space.cluster.get(&space.token_path(name))["userName"], "u");
    assert_eq!(space.cluster.get(&space.user_path("u"))["groups"], json!(["g"]));
}

#[test]
fn a_bad_token_is_refused_without_being_echoed() {
    let cluster = Cluster::shared();
    for (token, input, code) in [("Bearer a:hush", "", 2), ("-", "a:hush\nb:hush\n", 1)] {
        let failed = kubeconfig(&cluster, &["--token", token], input);
        assert_fails(&failed, code, "white space");
        assert!(!failed.stderr.contains("hush"), "{failed:?}");
    }
    assert_fails(&kubeconfig(&cluster, &["--token", "a:b", "--ttl", "1h"], ""), 2, "cannot be used with");
}
