//! `doctor --config` fails whenever `serve` would not start.

use std::net::TcpListener;

use serde_json::json;

use crate::support::{Proxy, Space, ace_proxy, doctor, run, unique};

#[test]
fn settings_that_stop_serve_fail() {
    let space = Space::new();
    space.login();
    let folder = space.cluster.folder();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let absent_pair = json!({"mode": "required", "certFile": "absent.crt", "keyFile": "absent.key"});
    for (settings, check, cause) in [
        (json!({"tls": {"certFile": null, "keyFile": null}}), "config.tls", "tls.certFile"),
        (json!({"admin": {"tls": absent_pair}}), "config.tls", "absent.crt"),
        (
            json!({"admin": {"tls": {"mode": "optional", "clientCAFile": "absent.ca"}}}),
            "config.tls",
            "absent.ca",
        ),
        (json!({"tls": {"cipherSuites": "TLS_UNHEARD_OF"}}), "config.tls", "cipherSuites"),
        (json!({"authentication": {"configFile": "absent.yaml"}}), "jwt.file", "absent.yaml"),
        (json!({"audit": {"path": "absent/audit.log"}}), "config.audit", "absent/audit.log"),
        (json!({"audit": {"path": folder}}), "config.audit", "cannot open"),
        (json!({"audit": {"path": "/proc/audit.log"}}), "config.audit", "cannot open"),
        (json!({"listen": taken.local_addr().unwrap()}), "config.listen", "in use"),
        (json!({"admin": {"listen": "192.0.2.1:9090"}}), "config.listen", "admin.listen"),
        (json!({"listen": "0.0.0.0:9", "admin": {"listen": "127.0.0.1:9"}}), "config.file", "same address"),
        (json!({"upstream": {"context": "absent"}}), "cluster.kubeconfig", "absent"),
    ] {
        let mut proxy = Proxy::spawn(&space, settings, ace_proxy());
        assert_eq!(proxy.process.await_exit(), Some(1), "{cause}");
        doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]).assert_fails_only(check, cause);
    }
}

#[test]
fn a_running_proxy_may_hold_its_ports_and_doctor_leaves_no_file() {
    let space = Space::new();
    space.login();
    let log = space.cluster.folder().join(unique("audit"));
    let proxy = Proxy::start(&space, json!({"audit": {"path": log}}));
    std::fs::remove_file(&log).unwrap();
    doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap()]).assert_passes().assert_has(
        "ok",
        "proxy.running",
        "listens",
    );
    assert!(!log.exists());
}

#[test]
fn a_provider_that_contradicts_its_issuers_prefix_fails_check_config_and_does_not_stop_serve() {
    let space = Space::new();
    let url = "https://127.0.0.1:1";
    let file = space.cluster.folder().join(unique("jwt"));
    let issuer = json!({"issuer": {"url": url, "audiences": ["a"]}, "claimMappings": {"username": {"claim": "sub", "prefix": "okta_user://"}}});
    let jwt = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [issuer]});
    std::fs::write(&file, jwt.to_string()).unwrap();
    for (provider, code) in [("okta", 0), ("azuread", 1)] {
        let authentication =
            json!({"configFile": file, "rancherIssuers": [{"url": url, "provider": provider}]});
        let proxy = Proxy::start(&space, json!({"authentication": authentication}));
        let checked = run(ace_proxy().arg("check-config").arg(&proxy.file), "");
        assert_eq!(
            (checked.code, checked.stderr.contains("okta_user://")),
            (Some(code), code == 1),
            "{checked:?}"
        );
    }
}
