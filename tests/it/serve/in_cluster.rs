//! The proxy as a pod of charts/ace-proxy: no kubeconfig, and only the rights that the chart gives.

use std::fs;

use serde_json::json;

use crate::support::*;

/// The name of the chart, and so of its release and service account.
const NAME: &str = "ace-proxy";

/// A token for the chart's service account, which lasts until the new Secret `anchor` is deleted.
fn bound_token(space: &Space, anchor: &str) -> String {
    space.cluster.post(&space.core("secrets"), json!({"metadata": {"name": anchor}}));
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "name": anchor});
    space.service_account_token(NAME, json!({"boundObjectRef": secret}))
}

#[test]
fn the_charts_service_account_is_enough_for_all_that_the_proxy_does() {
    let cluster = Cluster::start(&[]);
    let space = cluster.space_named("cattle-system");
    helm_install(&space, NAME, json!({})).ok();
    let volume = cluster.folder().join("serviceaccount");
    fs::create_dir(&volume).unwrap();
    let first_token = bound_token(&space, "first");
    replace_file(&volume.join("token"), &first_token);
    replace_file(&volume.join("ca.crt"), cluster.ca.pem());

    // It installs the CRDs.
    let crds = ["clusterauthtokens", "clusteruserattributes"];
    let installed = || crds.map(|plural| cluster.exists(&format!("{CRDS}/{plural}.cluster.cattle.io")));
    assert_eq!(installed(), [false, false]);
    let settings = json!({"upstream": {"kubeconfig": null}});
    let proxy = Proxy::spawn(&space, settings, in_a_pod(&cluster, &volume)).ready();
    assert_eq!(installed(), [true, true]);

    // It acts for a caller, and records the use.
    let by_provider = json!({"local": {"principalid": ["local://1"], "username": ["ann"]}});
    let login = space.login_with(json!({"groups": ["devs"], "extraByProvider": by_provider}), json!({}));
    proxy.await_status(&login.token, 201);
    let extra = json!({"principalid": ["local://1"], "username": ["ann"], "requesttokenid": [login.name]});
    let user = json!({"username": login.user, "groups": ["devs", "system:authenticated"], "extra": extra});
    assert_eq!(proxy.whoami(&login.token).user(), user);
    eventually("lastUsedAt is written", || {
        cluster.get(&space.token_path(&login.name))["lastUsedAt"].is_string()
    });

    // It has `--as` reviewed.
    let rule = json!({"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"], "resourceNames": ["bob"]});
    cluster.grant(&login.user, json!([rule]));
    let acting_as = |name| proxy.whoami_with(&login.token, &[("Impersonate-User", name)]);
    let bob = acting_as("bob").user();
    assert_eq!(bob["username"], "bob");
    assert_eq!(bob["extra"]["impersonator"], json!([login.user]));
    acting_as("admin").assert_refusal(403, "cannot impersonate");

    // It follows the kubelet's rotation of its token.
    replace_file(&volume.join("token"), bound_token(&space, "second"));
    cluster.delete(&space.core("secrets/first"));
    eventually_eq("the first token is refused", || cluster.api.whoami(&first_token).status, 401);
    assert_eq!(proxy.whoami(&login.token).user(), user);
    assert_eq!(proxy.readiness(), "ok\n");

    let arguments = ["--config", proxy.file.to_str().unwrap(), "--token-name", &login.token];
    let report = doctor(in_a_pod(&cluster, &volume), &arguments);
    report.assert_has("ok", "cluster.rights", "every permission");
    report.assert_passes().assert_has(
        "ok",
        "cluster.credential",
        "system:serviceaccount:cattle-system:ace-proxy",
    );
}

#[test]
fn the_charts_permissions_for_a_front_proxy_are_enough_and_hold_no_impersonation() {
    let space = Space::new();
    let cluster = &space.cluster;
    helm_install(&space, NAME, json!({"upstream": {"frontProxy": {"certFile": "a", "keyFile": "b"}}})).ok();
    let token = space.service_account_token(NAME, json!({}));
    let kubeconfig = cluster.kubeconfig(cluster.port, json!({"token": token}));
    let settings =
        json!({"upstream": {"kubeconfig": kubeconfig, "frontProxy": cluster.front_proxy.as_files()}});
    let login = space.login();
    let proxy = Proxy::start(&space, settings);
    assert_eq!(proxy.whoami(&login.token).user()["username"], login.user);
    let report = doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]);
    report.assert_passes().assert_has("ok", "cluster.rights", "every permission");
    assert_eq!(cluster.api.whoami_with(&token, &[("Impersonate-User", &login.user)]).status, 403);
}
