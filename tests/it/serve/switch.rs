//! Switching ACE on and off, and starting when the cluster is not ready for it.

use serde_json::json;

use crate::support::*;

const TOKEN_CRD: &str = "clusterauthtokens.cluster.cattle.io";

#[test]
fn racing_replicas_switch_on_later_and_off_again_with_no_restart() {
    let space = Cluster::start(&[]).space();
    let mut replicas = [(); 3].map(|()| Proxy::start(&space, json!({"enabled": false})));
    replicas[0].whoami("token-a:b").assert_refusal(503, "switched off");
    assert!(run(replicas[0].kubectl("token-a:b").args(["get", "pods"]), "").stderr.contains("switched off"));
    assert_eq!(space.cluster.get(CRDS)["items"], json!([]));

    std::thread::scope(|scope| {
        for proxy in &mut replicas {
            scope.spawn(|| proxy.configure(json!({"enabled": true})));
        }
    });
    let mut replicas = replicas.map(Proxy::ready);
    let login = space.login();
    for proxy in &replicas {
        assert_eq!(proxy.whoami(&login.token).user()["username"], login.user);
    }

    let proxy = &mut replicas[0];
    proxy.configure(json!({"enabled": false}));
    proxy.whoami(&login.token).assert_refusal(503, "switched off");
    assert_eq!(proxy.readiness(), "ok\n");
    proxy.configure(json!({"enabled": true}));
    proxy.await_status(&login.token, 201);
}

#[test]
fn crds_that_exist_are_left_as_they_are() {
    let space = Space::new();
    let before = space.cluster.get(&format!("{CRDS}/{TOKEN_CRD}"));
    let _proxy = Proxy::start(&space, json!({}));
    assert_eq!(space.cluster.get(&format!("{CRDS}/{TOKEN_CRD}")), before);
}

#[test]
fn deleted_crds_come_back_without_their_tokens() {
    let space = Cluster::start(&[]).space();
    let proxy = Proxy::start(&space, json!({}));
    let old = space.login();
    let crd = format!("{CRDS}/{TOKEN_CRD}");
    proxy.await_status(&old.token, 201);
    let uid = space.cluster.delete(&crd)["metadata"]["uid"].take();
    eventually("the CRD is back", || {
        ![&uid, &json!(null)].contains(&&space.cluster.get(&crd)["metadata"]["uid"])
    });
    eventually("and served", || space.cluster.exists(&space.cattle("clusterauthtokens")));
    proxy.await_status(&space.login().token, 201);
    assert_eq!(proxy.whoami(&old.token).status, 401);
}

#[test]
fn a_start_with_no_apiserver_and_then_no_permissions_says_why_and_recovers() {
    let cluster = Cluster::start(&[]);
    let space = cluster.space();
    let (account, token) = space.service_account();
    cluster.stop_apiserver();
    let settings =
        json!({"upstream": {"kubeconfig": cluster.kubeconfig(cluster.port, json!({"token": token}))}});
    let proxy = Proxy::spawn(&space, settings, ace_proxy());
    let says = |text: &str| eventually(text, || proxy.readiness().contains(text));
    says("cannot be reached");
    assert_eq!(proxy.admin.get("/healthz", "").status, 200);
    proxy.whoami("token-a:b").assert_refusal(503, "not loaded");

    cluster.restart_apiserver(&[]);
    says("cannot list resource \"clusterauthtokens\"");
    cluster.grant(&account, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}]));
    says("cannot create the CRD");
    cluster.grant(
        &account,
        json!([{"apiGroups": ["*"], "resources": ["customresourcedefinitions"], "verbs": ["create"]}]),
    );
    says("cannot watch resource \"clusterauthtokens\"");
    cluster.grant(&account, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["watch"]}]));
    says("ok");
}
