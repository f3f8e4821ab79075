//! The proxy's own credential rotates, and its faults are never the caller's.

use std::{fs, path::PathBuf};

use rcgen::DnType;
use serde_json::{Value, json};

use crate::support::*;

fn with_user(space: &Space, user: Value) -> Value {
    json!({"upstream": {"kubeconfig": space.cluster.kubeconfig(space.cluster.port, user)}})
}

fn new_file(space: &Space, content: &str) -> PathBuf {
    let file = space.cluster.folder().join(unique("file"));
    replace_file(&file, content);
    file
}

fn plugin(script: &str) -> Value {
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}})
}

fn exec_credential(status: Value) -> String {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status})
        .to_string()
}

#[track_caller]
fn await_fault(proxy: &Proxy, token: &str) {
    proxy.await_status(token, 503);
    proxy.whoami(token).assert_refusal(503, "proxy's own credential");
    assert!(proxy.readiness().contains("credential is at fault"));
    proxy.await_metric("upstream_credential_refused", 1.0);
}

#[test]
fn a_refused_token_file_is_503_and_unready_until_it_is_replaced() {
    let space = Space::new();
    let login = space.login();
    let file = new_file(&space, &format!("{}\n", Cluster::PROXY));
    let proxy = Proxy::start(&space, with_user(&space, json!({"tokenFile": file})));
    replace_file(&file, "");
    proxy.await_metric(r#"last_reload_successful{source="upstream"}"#, 0.0);
    assert_eq!(proxy.whoami(&login.token).status, 201);
    replace_file(&file, "no-longer-valid");
    await_fault(&proxy, &login.token);
    replace_file(&file, format!("\u{feff}{}\r\n", Cluster::ADMIN));
    proxy.await_status(&login.token, 201);
    assert_eq!(proxy.readiness(), "ok\n");
}

#[test]
fn a_refusal_has_the_credential_fetched_again_and_the_request_goes_through() {
    let space = Space::new();
    let (account, token) = space.service_account();
    space.cluster.grant(&account, json!("cluster-admin"));
    let login = space.login();
    let output = new_file(&space, &exec_credential(json!({"token": token})));
    let proxy = Proxy::start(&space, with_user(&space, plugin(&format!("cat {}", output.display()))));
    replace_file(&output, exec_credential(json!({"token": Cluster::PROXY})));
    space.cluster.delete(&space.core(&format!("serviceaccounts/{}", account.rsplit(':').next().unwrap())));
    eventually("the apiserver forgets the account", || space.cluster.api.whoami(&token).status == 401);
    assert_eq!(proxy.whoami(&login.token).user()["username"], login.user);
}

#[test]
fn a_client_certificate_and_the_apiservers_ca_rotate() {
    let space = Space::new();
    let cluster = &space.cluster;
    let login = space.login();
    let stranger = Authority::new(space.cluster.folder());
    let issue = |ca: &Authority| {
        let pair = ca.issue_with("proxy", |params| {
            params.distinguished_name.push(DnType::OrganizationName, "system:masters")
        });
        fs::read_to_string(pair.cert).unwrap() + &fs::read_to_string(pair.key).unwrap()
    };
    let identity = new_file(&space, &issue(&cluster.ca));
    let trusted = new_file(&space, &stranger.pem());
    let kubeconfig =
        cluster.kubeconfig(cluster.port, json!({"client-certificate": identity, "client-key": identity}));
    let text = fs::read_to_string(&kubeconfig).unwrap();
    replace_file(
        &kubeconfig,
        text.replace(cluster.ca.file.to_str().unwrap(), trusted.file_name().unwrap().to_str().unwrap()),
    );
    let proxy = Proxy::spawn(&space, json!({"upstream": {"kubeconfig": kubeconfig}}), ace_proxy());
    eventually("the wrong CA is named", || proxy.readiness().contains("invalid peer certificate"));
    replace_file(&trusted, cluster.ca.pem());
    proxy.await_status(&login.token, 201);
    replace_file(&identity, issue(&stranger));
    await_fault(&proxy, &login.token);
    replace_file(&identity, issue(&cluster.ca));
    proxy.await_status(&login.token, 201);
}

#[test]
fn a_plugin_that_hangs_is_timed_out_and_blocks_nothing() {
    let space = Space::new();
    let login = space.login();
    let script = new_file(&space, "sleep 600");
    let mut settings = with_user(&space, plugin(&format!(". {}", script.display())));
    settings["limits"] = json!({"execTimeout": "1s"});
    let proxy = Proxy::spawn(&space, settings, ace_proxy());
    eventually("the timeout is named", || proxy.readiness().contains("timed out after 1s"));
    replace_file(&script, "echo half-a-secret; echo not logged in >&2; exit 3");
    eventually("its complaint is shown", || proxy.readiness().contains("not logged in"));

    let credential = exec_credential(json!({"token": Cluster::PROXY, "expirationTimestamp": stamp(6)}));
    let renewed = script.with_extension("renewed");
    replace_file(
        &script,
        format!("echo '{credential}'; echo 'touch {}; sleep 600' > {}", renewed.display(), script.display()),
    );
    proxy.await_status(&login.token, 201);
    eventually("it is renewed unasked", || renewed.exists());
    assert_eq!(proxy.whoami(&login.token).status, 201, "the old token serves while the renewal hangs");
    replace_file(&script, "exit 1");
    eventually("the renewal is given up", || proxy.process.log().matches("timed out after").count() > 1);
    assert!(!proxy.process.log().contains("half-a-secret"));
}

#[test]
fn a_401_from_behind_the_apiserver_is_passed_on_and_leaves_the_proxy_ready() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path().ends_with("/proxy/") {
        true => Answer::Text(401, "log in to the dashboard".into()),
        false => Answer::Real,
    });
    let login = space.login();
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    let reply = proxy.get(&space.core("services/https:dashboard:443/proxy/"), &login.token);
    assert_eq!((reply.status, reply.text.as_str()), (401, "log in to the dashboard"));
    assert_eq!(proxy.readiness(), "ok\n");
}

#[test]
fn missing_impersonation_permissions_are_the_proxys_fault_and_are_named() {
    let space = Space::new();
    let (account, token) = space.service_account();
    space.cluster.grant(
        &account,
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]),
    );
    let login = space.login();
    let proxy = Proxy::start(&space, with_user(&space, json!({"token": token})));
    proxy.whoami(&login.token).assert_refusal(503, "lacks the permission to impersonate \"users\"");
    space
        .cluster
        .grant(&account, json!([{"apiGroups": [""], "resources": ["users"], "verbs": ["impersonate"]}]));
    let protobuf = proxy
        .request("GET", &space.watch(), &login.token)
        .header("accept", "application/vnd.kubernetes.protobuf");
    Reply::of(protobuf).assert_refusal(503, "impersonate \"userextras/requesttokenid\"");
    space.cluster.grant(&account, json!("cluster-admin"));
    assert_eq!(proxy.get(&space.core("configmaps/cannot impersonate resource x"), &login.token).status, 403);
}

#[test]
fn rights_that_are_lost_show_with_no_traffic() {
    let space = Space::new();
    let (account, token) = space.service_account();
    let allow = |verbs: &[&str]| {
        space.cluster.grant(&account, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]))
    };
    allow(&["get", "list", "watch"]);
    let proxy = Proxy::start(&space, with_user(&space, json!({"token": token})));
    proxy.await_metric("upstream_rights_missing", 5.0);
    proxy.process.await_log("impersonate users, impersonate groups");
    let binding = allow(&["impersonate"]);
    proxy.await_metric("upstream_rights_missing", 0.0);
    space.cluster.delete(&binding);
    proxy.await_metric("upstream_rights_missing", 5.0);
    assert_eq!(proxy.readiness(), "ok\n", "callers must reach it to be told why");
}

#[test]
fn a_kubeconfig_that_impersonates_is_refused_at_the_start() {
    let space = Space::new();
    let user = json!({"token": Cluster::PROXY, "as-groups": ["system:masters"]});
    let mut proxy = Proxy::spawn(&space, with_user(&space, user), ace_proxy());
    assert_eq!(proxy.process.await_exit(), Some(1));
    assert!(proxy.process.log().contains("as-groups"));
}

also_as_front_proxy!(a_401_from_behind_the_apiserver_is_passed_on_and_leaves_the_proxy_ready,);
