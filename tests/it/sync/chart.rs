//! charts/ace-proxy-sync, for one cluster.

use serde_json::json;

use super::{
    downstream::{DEBOUNCE, Downstream},
    pod::{NAME, account, container, install},
    rancher::{Rancher, pair},
    running::Sync,
};
use crate::support::{CRDS, Cluster, Space, eventually, eventually_eq, helm_install, stamp};

#[test]
fn sync_does_all_its_work_with_the_charts_arguments_and_permissions_and_has_no_others() {
    let rancher = Rancher::shared();
    let downstream = Cluster::start(&[]);
    let space = downstream.space_named("cattle-system");
    let guest = install(downstream.space(), json!({"side": "downstream"}));
    let home =
        install(Space::new(), json!({"clusterId": rancher.id, "downstream": {"kubeconfigSecret": "theirs"}}));
    let (our_token, _) = account(&home);
    let (their_token, theirs) = account(&guest);

    let mut command = container(&home, &[("downstream/kubeconfig", &theirs)]);

    let login = rancher.login();
    let ext = rancher.ext_token(&login.user, json!({}));
    let sync = Sync::spawn(&mut command, &space);
    sync.await_rest();
    for name in [&login.name, &ext.name] {
        downstream.patch(&space.token_path(name), json!({"lastUsedAt": stamp(0), "enabled": false}));
        downstream.patch(&space.secret_path(name), json!({"data": null}));
    }
    downstream.patch(&space.user_path(&login.user), json!({"needsRefresh": true, "groups": ["edited"]}));
    downstream.patch(&space.core(DEBOUNCE), json!({"data": null}));
    eventually_eq("all is repaired", || sync.writes("downstream", "update") >= 6.0, true);
    eventually_eq("all is reported", || sync.writes("management", "update"), 3.0);
    rancher.switch(false);
    eventually("all is removed", || space.versions().is_empty());
    assert!(!sync.process.log().contains("forbidden"), "{}", sync.process.log());

    let management = "/apis/management.cattle.io/v3";
    for (method, path) in [
        ("GET", format!("{management}/clusters")),
        ("GET", format!("{management}/settings")),
        ("GET", home.core("secrets")),
        ("POST", format!("{management}/tokens")),
        ("DELETE", format!("{management}/tokens/{}", login.name)),
        ("PATCH", format!("{management}/users/{}", login.user)),
    ] {
        assert_eq!(
            home.cluster.api.send(method, &path, &our_token, &json!({})).status,
            403,
            "{method} {path}"
        );
    }
    for (method, path) in [
        ("GET", guest.core("secrets")),
        ("GET", space.core("configmaps")),
        ("GET", space.core("pods")),
        ("DELETE", format!("{CRDS}/clusterauthtokens.cluster.cattle.io")),
    ] {
        assert_eq!(
            downstream.api.send(method, &path, &their_token, &json!({})).status,
            403,
            "{method} {path}"
        );
    }
}

#[test]
fn always_needs_no_right_to_the_cluster_object() {
    let (mut rancher, space) = pair();
    let values =
        json!({"clusterId": rancher.id, "always": true, "downstream": {"kubeconfigSecret": "theirs"}});
    let token;
    (token, rancher.kubeconfig) = account(&install(Space::new(), values));
    let login = rancher.login();
    let _sync = Sync::spawn(Sync::command(&rancher, &space).arg("--always"), &space);
    space.await_token(&login.name);
    let cluster = format!("/apis/management.cattle.io/v3/clusters/{}", rancher.id);
    assert_eq!(rancher.cluster.api.get(&cluster, &token).status, 403);
}

#[test]
fn missing_and_mistaken_values_are_refused_by_name() {
    let space = Space::new();
    for (values, cause) in [
        (json!({}), "set clusterId"),
        (json!({"clusterId": "c-1"}), "set downstream.kubeconfigSecret"),
        (json!({"clusterId": "My Cluster"}), "clusterId"),
        (json!({"side": "downstream", "allways": true}), "allways"),
    ] {
        let refused = helm_install(&space, NAME, values);
        assert!(refused.code == Some(1) && refused.stderr.contains(cause), "{refused:?}");
    }
}
