//! Running `ace-proxy doctor`, and reading its findings.

use std::{ffi::OsStr, process::Command};

use serde_json::{Value, json};

use super::{
    process::run,
    proxy::merge,
    scratch::{replace_file, unique},
    space::Space,
};

/// The findings of one run.
#[derive(Debug)]
pub struct Report(pub Vec<Value>);

/// Runs `doctor`, and checks what holds for every run: the exit status, a remedy for every fault, and no hash.
#[track_caller]
pub fn doctor<A: AsRef<OsStr>>(mut command: Command, args: &[A]) -> Report {
    let finished = run(command.args(["doctor", "-o", "json"]).args(args).env("RUST_LOG", "trace"), "");
    let output: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:#?}"));
    let report = Report(output["findings"].as_array().unwrap().clone());
    let ok = report.failures().is_empty();
    assert_eq!((finished.code, &output["ok"]), (Some(i32::from(!ok)), &Value::from(ok)), "{finished:#?}");
    assert!(report.0.iter().all(|it| it["remedy"].is_string() == (it["status"] != "ok")), "{report:#?}");
    assert!(!format!("{finished:?}").contains("$3:1:"), "{finished:#?}");
    report
}

impl Report {
    /// The names of the checks that failed.
    pub fn failures(&self) -> Vec<&str> {
        self.0.iter().filter(|it| it["status"] == "fail").map(|it| it["check"].as_str().unwrap()).collect()
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.iter().any(|finding| finding.to_string().contains(text))
    }

    #[track_caller]
    pub fn assert_has(&self, status: &str, check: &str, text: &str) -> &Self {
        let is_it =
            |it: &Value| it["status"] == status && it["check"] == check && it.to_string().contains(text);
        assert!(self.0.iter().any(is_it), "no {status} of {check} with {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_passes(&self) -> &Self {
        assert_eq!(self.failures(), [""; 0], "{self:#?}");
        self
    }

    #[track_caller]
    pub fn assert_fails_only(&self, check: &str, text: &str) -> &Self {
        assert!(self.failures().iter().all(|failed| *failed == check), "{self:#?}");
        self.assert_has("fail", check, text)
    }
}

/// What `doctor --config` finds under one `check`.
pub fn config_findings(space: &Space, settings: Value, mut command: Command, check: &str) -> Vec<Value> {
    let cluster = &space.cluster;
    let config = space.cluster.folder().join(unique("config"));
    let mut base = json!({
        "namespace": space.name,
        "tls": {"certFile": cluster.server.cert, "keyFile": cluster.server.key},
        "upstream": {"kubeconfig": cluster.admin_kubeconfig},
    });
    merge(&mut base, settings);
    replace_file(&config, base.to_string());
    let finished = run(command.args(["doctor", "-o", "json", "--config"]).arg(config), "");
    let report: Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"));
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["check"] == check)
        .cloned()
        .collect()
}
