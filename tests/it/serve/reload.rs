//! The config file: checking it, changing it, and breaking it.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn a_change_that_cannot_apply_is_named_and_leaves_the_last_good_state() {
    let space = Space::new();
    let login = space.login();
    let mut proxy = Proxy::start(&space, json!({}));
    let switched_off_with = |key: &str, value| {
        let mut config = proxy.config.clone();
        config["enabled"] = json!(false);
        config[key] = value;
        config.to_string()
    };
    let broken = [
        (switched_off_with("enabeld", json!(true)), "enabeld"),
        (switched_off_with("namespace", json!("other")), "needs a restart"),
        (switched_off_with("tls", json!({"certFile": "absent.crt"})), "absent.crt"),
        (switched_off_with("upstream", json!({"kubeconfig": "absent.yaml"})), "absent.yaml"),
        (switched_off_with("audit", json!({"path": "absent/audit.log"})), "audit.path"),
        (String::new(), "is empty"),
    ];
    for (text, cause) in &broken {
        fs::write(&proxy.file, text).unwrap();
        proxy.process.await_log(cause);
        assert_eq!(proxy.whoami(&login.token).status, 201, "{cause}");
    }
    proxy.await_metric(r#"last_reload_successful{source="config"}"#, 0.0);
    proxy.configure(json!({"enabled": false}));
    assert_eq!(proxy.whoami(&login.token).status, 503);
    proxy.await_metric(r#"reloads_total{source="config",result="success"}"#, 1.0);
}

#[test]
fn certificates_go_on_rotating_while_the_config_file_is_broken() {
    let space = Space::new();
    let [live, next] = ["live", "next"].map(|name| space.cluster.ca.issue(name));
    let proxy = Proxy::start(&space, json!({"tls": {"certFile": live.cert, "keyFile": live.key}}));
    replace_file(&proxy.file, "tls: [");
    proxy.process.await_log("cannot apply");
    fs::copy(&next.cert, &live.cert).unwrap();
    fs::copy(&next.key, &live.key).unwrap();
    eventually("the new pair is served", || proxy.raw().0.conn.peer_certificates() == Some(&next.chain()));
}

#[test]
fn a_change_applies_once_the_file_and_the_folder_that_it_names_appear() {
    let space = Space::new();
    let mut proxy = Proxy::start(&space, json!({}));
    let late = space.cluster.folder().join(unique("late"));
    proxy.config["tls"]["clientAuth"] = json!("required");
    proxy.config["tls"]["clientCAFile"] = json!(late);
    proxy.config["audit"] = json!({"path": late.with_extension("d").join("audit.log")});
    replace_file(&proxy.file, proxy.config.to_string());
    proxy.process.await_log("tls.clientCAFile");
    replace_file(&late, space.cluster.ca.pem());
    proxy.process.await_log("audit.path");
    fs::create_dir(late.with_extension("d")).unwrap();
    eventually("a certificate is required", || proxy.http1().whoami("").status == 0);
}

#[test]
fn going_over_to_another_cluster_forgets_the_first_ones_tokens() {
    let here = Space::new();
    let there = Cluster::start(&[]).space_named(&here.name);
    let old = here.login();
    let mut proxy = Proxy::start(&here, json!({}));
    proxy.configure(json!({"upstream": {"kubeconfig": there.cluster.admin_kubeconfig}}));
    proxy.await_status(&old.token, 401);
    assert_eq!(proxy.whoami(&there.login().token).status, 201);
}

#[test]
fn flags_and_variables_serve_without_a_file() {
    let space = Space::new();
    let cluster = &space.cluster;
    let login = space.login();
    let port = free_port();
    let mut command = space.ace_proxy();
    command.args(["serve", "--admin-listen=127.0.0.1:0", "--tls-cert-file"]).arg(&cluster.server.cert);
    command
        .env("ACE_PROXY_TLS_KEY_FILE", &cluster.server.key)
        .env("ACE_PROXY_LISTEN", format!("127.0.0.1:{port}"));
    let _proxy = Process::spawn(&mut command, cluster.folder());
    let client = Endpoint::http2(port, cluster.ca.client_config(None));
    eventually_eq("it serves", || client.whoami(&login.token).status, 201);
    let second = run(&mut command, "");
    assert!(
        second.code == Some(1) && second.stderr.contains(&format!("cannot listen on 127.0.0.1:{port}")),
        "{second:?}"
    );
}

#[test]
fn check_config_says_what_is_wrong_and_where() {
    let folder = tempfile::tempdir().unwrap();
    let pair = Authority::new(folder.path()).issue("server");
    let [cert, key] = [&pair.cert, &pair.key].map(|path| path.file_name().unwrap().display());
    let file = folder.path().join("ace.yaml");
    let check = |more: &str| {
        fs::write(&file, format!("tls:\n  certFile: {cert}\n  keyFile: {key}\n{more}")).unwrap();
        run(ace_proxy().arg("check-config").arg(&file), "")
    };
    assert!(check("").ok().ends_with("ace.yaml: ok\n"));
    for (more, cause) in [
        ("  cipherSuites: TLS_RSA_WITH_AES_128_CBC_SHA\n", "line 4: tls.cipherSuites: ace-proxy has no CBC"),
        ("  clientAuth: optional\n  clientCAFile: absent\n", "line 5: tls.clientCAFile: cannot read"),
        ("upstream:\n  kubeconfig: absent\n", "line 4: upstream: cannot read"),
        ("limits:\n  maxConnection: 1\n", "line 5: limits.maxConnection: unknown field"),
    ] {
        let checked = check(more);
        assert!(
            checked.code == Some(1) && checked.stderr.contains(&format!("ace.yaml, {cause}")),
            "{checked:?}"
        );
    }
}
