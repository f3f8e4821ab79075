//! The project's charts, installed by helm. No kubelet runs here, so a test plays the pod.

use std::process::Command;

use serde_json::Value;

use super::{
    process::{Finished, run},
    space::Space,
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Installs `charts/CHART` in `space`, as a release that is named after the chart.
pub fn helm_install(space: &Space, chart: &str, values: Value) -> Finished {
    let helm = run(Command::new(format!("{ROOT}/scripts/tools")).arg("helm"), "").ok();
    let mut command = Command::new(helm.trim());
    command.args(["install", chart, &format!("{ROOT}/charts/{chart}"), "--no-hooks", "--values=-"]);
    command.args(["--namespace", &space.name, "--kubeconfig"]).arg(&space.cluster.admin_kubeconfig);
    command.env("KUBECACHEDIR", space.cluster.folder().join("helm"));
    run(&mut command, &values.to_string())
}
