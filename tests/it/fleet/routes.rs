//! How each cluster is reached, and with what.

use std::fs;

use serde_json::json;

use super::tunnel::{API_KEY, Agent, Fleet};
use crate::{
    support::*,
    sync::{
        downstream::Downstream,
        pod::{container, install},
        running::Sync,
    },
};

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
    let plugin =
        json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [marker]});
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
    let sync = Sync::spawn(&mut container(&home, &[("api-key/token", &key)]), &fleet.space);
    fleet.space.await_token(&cluster.login().name);
    assert!(!sync.process.log().contains("forbidden"));

    let relay = Relay::to(fleet.server.port);
    let moved = format!("https://127.0.0.1:{}", relay.port);
    cluster.patch("settings", "server-url", json!({"value": format!("{moved}/")}));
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
    let kubeconfig = fs::read(&fleet.space.cluster.admin_kubeconfig).unwrap();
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
