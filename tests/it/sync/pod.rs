//! charts/ace-proxy-sync, installed by helm. No kubelet runs here, so the test plays the pod.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::{Space, helm_install, in_a_pod, replace_file, unique};

pub const NAME: &str = "ace-proxy-sync";

/// Installs the chart in a new namespace that enforces `restricted`.
pub fn install(home: Space, values: Value) -> Space {
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    home.cluster.patch(&format!("/api/v1/namespaces/{}", home.name), json!({"metadata": {"labels": labels}}));
    helm_install(&home, NAME, values).ok();
    home
}

/// The release's service account: a token, and a kubeconfig with it.
pub fn account(home: &Space) -> (String, PathBuf) {
    let token = home.service_account_token(NAME, json!({}));
    let kubeconfig = home.cluster.kubeconfig(home.cluster.port, json!({"token": token}));
    (token, kubeconfig)
}

/// The release's container, as its service account. `files` says what stands for each path under `/etc/ace-proxy`.
pub fn container(home: &Space, files: &[(&str, &Path)]) -> Command {
    let deployment = home.cluster.get(&format!("/apis/apps/v1/namespaces/{}/deployments/{NAME}", home.name));
    let pod = &deployment["spec"]["template"]["spec"];
    home.cluster.post(&home.core("pods?dryRun=All"), json!({"metadata": {"name": NAME}, "spec": pod}));
    let volume = home.cluster.folder().join(unique("serviceaccount"));
    fs::create_dir(&volume).unwrap();
    replace_file(&volume.join("token"), account(home).0);
    replace_file(&volume.join("ca.crt"), home.cluster.ca.pem());
    let mut command = in_a_pod(&home.cluster, &volume);
    let arguments =
        pod["containers"][0]["args"].as_array().unwrap().iter().map(|text| text.as_str().unwrap());
    for argument in arguments.filter(|argument| !argument.starts_with("--admin-listen")) {
        command.arg(files.iter().fold(argument.to_owned(), |argument, (path, file)| {
            argument.replace(&format!("/etc/ace-proxy/{path}"), file.to_str().unwrap())
        }));
    }
    command
}
