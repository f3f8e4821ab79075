//! A kubeconfig that comes to name another cluster.

use std::fs;

use serde_json::json;

use super::{
    downstream::Downstream,
    rancher::{Rancher, pair},
    running::Sync,
};
use crate::support::{Cluster, StandIn, replace_file, unique};

#[test]
fn sync_follows_either_kubeconfig_to_another_cluster() {
    let (mut rancher, first) = pair();
    let folder = first.cluster.folder();
    let downstream = folder.join(unique("downstream"));
    fs::copy(&first.cluster.admin_kubeconfig, &downstream).unwrap();
    rancher.kubeconfig = folder.join(unique("management"));
    fs::copy(&rancher.cluster.admin_kubeconfig, &rancher.kubeconfig).unwrap();
    let login = rancher.login();
    let sync = Sync::spawn(Sync::command(&rancher, &first).env("KUBECONFIG", &downstream), &first);
    first.await_token(&login.name);

    // The first cluster's resourceVersions must be in the second's future, where a watch stays silent.
    let mut other = Rancher::start();
    let second = other.cluster.space_named(&first.name);
    for _ in 0..300 {
        first.announce(&unique("filler"));
    }
    sync.catch_up(&rancher, &first);

    let nowhere = StandIn::silent();
    let unreachable = first.cluster.kubeconfig(nowhere.port, json!({"token": Cluster::ADMIN}));
    replace_file(&downstream, fs::read(unreachable).unwrap());
    sync.await_problem("not ready");
    assert_eq!(sync.metric("tokens_mirrored"), Some(0.0));

    replace_file(&downstream, fs::read(&second.cluster.admin_kubeconfig).unwrap());
    second.await_token(&login.name);
    assert!(second.takes(&login.name, &login.secret));

    other.id = rancher.id.clone();
    other.add("Cluster", &other.id, json!({"spec": {"localClusterAuthEndpoint": {"enabled": true}}}));
    let newcomer = other.login();
    replace_file(&rancher.kubeconfig, fs::read(&other.kubeconfig).unwrap());
    second.await_token(&newcomer.name);
    second.await_removal(&login.name);
}
