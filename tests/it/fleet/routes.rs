//! How each cluster is reached, and with what.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::tunnel::{API_KEY, Agent, Fleet};
use crate::{
    support::*,
    sync::{
        downstream::Downstream,
        pod::{container, install},
        running::Sync,
    },
};

const EXEC_API: &str = "client.authentication.k8s.io/v1";

#[test]
fn only_the_token_is_taken_from_ranchers_kubeconfig_and_a_new_one_is_followed() {
    let fleet = Fleet::start();
    let theirs = fleet.import_shared();
    let mine = fleet.import(Agent::Away);
    let their_token = fleet.renew_credential(&theirs);
    fleet.write_kubeconfig(
        &mine,
        &format!("{}/k8s/clusters/{}", fleet.server.url, theirs.id),
        json!({"token": their_token}),
    );
    let sly = fleet.import(Agent::Away);
    let marker = fleet.space.cluster.folder().join(unique("ran"));
    let plugin = json!({"apiVersion": EXEC_API, "command": "touch", "args": [marker]});
    fleet.write_kubeconfig(
        &sly,
        "https://unused",
        json!({"exec": plugin, "tokenFile": fleet.rancher.kubeconfig}),
    );
    let [stray, proper] = [&mine, &theirs].map(|cluster| cluster.login());
    let sync = fleet.sync(&[]);
    fleet.space.await_token(&proper.name);
    sync.process.await_log("holds no kubeconfig with a token");
    eventually("its own path is tried", || !fleet.server.seen(&mine.id).is_empty());
    assert!(!fleet.space.has_token(&stray.name) && !marker.exists() && fleet.server.seen(&sly.id).is_empty());

    let renewed = fleet.renew_credential(&theirs);
    theirs.delete("tokens", &proper.name);
    fleet.space.await_removal(&proper.name);
    assert!([their_token, renewed].iter().all(|token| !sync.process.log().contains(token)));
}

#[test]
fn an_api_key_needs_no_right_to_ranchers_secrets_and_the_address_follows_the_settings() {
    let fleet = Fleet::start();
    let cluster = fleet.import_shared();
    let values = json!({"all": true, "tokenNamespace": fleet.space.name, "fleet": {"apiKeySecret": "key"}});
    let home = install(cluster.cluster.space(), values);
    let key = home.cluster.folder().join(unique("key"));
    fs::write(&key, format!("\u{feff}{API_KEY}\r\n")).unwrap();
    // In a pod this address goes first, and here nothing is behind it.
    cluster.add(
        "Setting",
        "internal-server-url",
        json!({"value": format!("https://127.0.0.1:{}", free_port())}),
    );
    let old_address = Relay::to(fleet.server.port);
    cluster.patch(
        "settings",
        "server-url",
        json!({"value": format!("https://127.0.0.1:{}", old_address.port)}),
    );
    let sync = Sync::spawn(&mut container(&home, &[("api-key/token", &key)]), &fleet.space);
    fleet.space.await_token(&cluster.login().name);
    assert!(!sync.process.log().contains("is forbidden: User \"system:serviceaccount:"));

    let relay = Relay::to(fleet.server.port);
    let moved = format!("https://127.0.0.1:{}", relay.port);
    cluster.patch("settings", "server-url", json!({"value": format!("{moved}/")}));
    old_address.lead_to(&[]);
    old_address.cut();
    sync.process.await_log(&moved);
    fleet.space.await_token(&cluster.login().name);
    assert!(fleet.server.requests().iter().any(|seen| seen.headers["host"] == moved["https://".len()..]));
}

#[test]
fn a_direct_kubeconfig_is_taken_up_live_works_without_the_tunnel_and_is_refused_for_the_wrong_id() {
    let fleet = Fleet::start();
    let [cluster, other] = [(); 2].map(|()| fleet.import(Agent::Away));
    let folder = fleet.space.cluster.folder().join(unique("kubeconfigs"));
    fs::create_dir(&folder).unwrap();
    let sync = fleet.sync(&["--kubeconfig-dir", folder.to_str().unwrap()]);
    let [login, stray] = [&cluster, &other].map(|cluster| cluster.login());
    sync.await_of(&cluster, "cluster_ready", 0);
    let kubeconfig = handed_over(&fleet.space.cluster, &folder, json!({"token": Cluster::ADMIN}));
    replace_file(&folder.join(format!("{}.yaml", cluster.id)), &kubeconfig);
    fleet.space.await_token(&login.name);
    sync.await_of(&cluster, "lag_seconds", 0);

    let before = fleet.space.versions();
    replace_file(&folder.join(&other.id), &kubeconfig);
    sync.process.await_log(&format!(
        "mirrored for cluster {}, so nothing new is mirrored for {}",
        cluster.id, other.id
    ));
    sync.await_of(&other, "lag_seconds", 0);
    sync.await_of(&other, "cluster_ready", 0);
    assert!(!fleet.space.has_token(&stray.name) && fleet.space.versions() == before);
}

#[test]
fn a_new_api_key_is_used_when_the_old_one_is_refused_and_also_before_that() {
    let fleet = Fleet::start();
    let cluster = fleet.import_shared();
    let key = fleet.space.cluster.folder().join(unique("key"));
    replace_file(&key, API_KEY);
    let flags = ["--rancher-token-file", key.to_str().unwrap()];
    let login = cluster.login();
    let sync = fleet.sync(&flags);
    fleet.space.await_token(&login.name);

    fleet.set_api_keys(&["token-second:secret", "token-third:secret"]);
    cluster.delete("tokens", &login.name);
    sync.process.await_log("Rancher refuses the API key");
    let report = run(&mut fleet.command("doctor", &flags), "");
    assert!(report.code == Some(1) && report.stdout.contains("system:unauthenticated"), "{report:?}");
    replace_file(&key, "token-second:secret");
    fleet.space.await_removal(&login.name);
    sync.await_of(&cluster, "cluster_ready", 1);

    replace_file(&key, "token-third:secret");
    eventually("the third key is in use", || {
        fleet.space.await_token(&cluster.login().name);
        fleet
            .server
            .requests()
            .iter()
            .any(|seen| seen.headers["authorization"] == "Bearer token-third:secret")
    });
}

#[test]
fn a_direct_kubeconfig_reads_no_file_outside_its_directory_and_runs_a_plugin_only_if_that_is_allowed() {
    let fleet = Fleet::start();
    let cluster = fleet.import(Agent::Away);
    let downstream = &fleet.space.cluster;
    let folder = downstream.folder().join(unique("kubeconfigs"));
    fs::create_dir(&folder).unwrap();
    let login = cluster.login();
    let pass = |user: Value, more: &[&str]| {
        replace_file(&folder.join(&cluster.id), handed_over(downstream, &folder, user));
        run(fleet.command("sync", &["--once", "--kubeconfig-dir", folder.to_str().unwrap()]).args(more), "")
    };
    let outside = downstream.folder().join(unique("token"));
    fs::write(&outside, Cluster::ADMIN).unwrap();
    let credential =
        json!({"apiVersion": EXEC_API, "kind": "ExecCredential", "status": {"token": Cluster::ADMIN}});
    let plugin = json!({"exec": {"apiVersion": EXEC_API, "command": "echo", "args": [credential.to_string()], "interactiveMode": "Never"}});
    for (user, cause) in [
        (json!({"tokenFile": outside}), "not a file in --kubeconfig-dir"),
        (plugin.clone(), "--allow-kubeconfig-plugins"),
    ] {
        let refused = pass(user, &[]);
        assert!(refused.code == Some(1) && refused.stdout.contains(cause), "{refused:?}");
    }
    assert!(!fleet.space.has_token(&login.name));
    pass(plugin, &["--allow-kubeconfig-plugins"]).ok();
    assert!(fleet.space.has_token(&login.name));
}

/// A kubeconfig as a cluster's owner hands it over, whose CA is put in `folder`.
fn handed_over(cluster: &Cluster, folder: &Path, user: Value) -> String {
    fs::copy(&cluster.ca.file, folder.join("ca.crt")).unwrap();
    fs::read_to_string(cluster.kubeconfig(cluster.port, user))
        .unwrap()
        .replace(cluster.ca.file.to_str().unwrap(), "ca.crt")
}
