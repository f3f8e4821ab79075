//! Looking for ways into a cluster that the proxy's locks and recordings do not cover.

use http::StatusCode;
use serde_json::Value;

use super::finding::Finding;
use crate::{apiserver::client::Client, common::util::text::some_of};

const CHECK: &str = "cluster.bypass";
const WORKLOADS: &str = "/apis/apps/v1/namespaces/cattle-system";
const REMEDY: &str = "docs/tasks/block-a-user.md says how to close each way";

/// The protections that the cluster uses.
#[derive(Clone, Copy)]
pub struct Protections {
    pub has_locks: bool,
    pub records: bool,
}

/// Reports the ways around the proxy. Returns `None` if the cluster has neither locks nor recording.
pub async fn examine(client: &Client, Protections { has_locks, records }: Protections) -> Option<Finding> {
    let protection = match (has_locks, records) {
        (true, true) => "locks and recording",
        (true, false) => "locks",
        (false, true) => "recording",
        (false, false) => return None,
    };
    let mut ways = Vec::new();
    for (workload, way) in [
        ("daemonsets/kube-api-auth", "kube-api-auth takes Rancher's tokens on the apiserver's own port"),
        ("daemonsets/ace-proxy-webhook", "ace-proxy's webhook takes them on the apiserver's own port"),
        ("deployments/cattle-cluster-agent", "Rancher's agent carries the requests that go through Rancher"),
    ] {
        match client.get(&format!("{WORKLOADS}/{workload}")).await {
            // ace-proxy's webhook applies the locks, but it cannot record.
            Ok(object) if has_pods(&object) && (records || !runs_ace_proxy(&object)) => ways.push(way),
            Ok(_) => {}
            Err(error) if error.is(StatusCode::NOT_FOUND) => {}
            Err(error) => {
                let message = format!("not checked for ways around the {protection}: {error}");
                return Some(Finding::warn(CHECK, message, "run doctor as an administrator"));
            }
        }
    }
    Some(match ways.is_empty() {
        true => Finding::ok(CHECK, "neither kube-api-auth nor Rancher's agent runs in cattle-system"),
        false => Finding::warn(
            CHECK,
            format!("there is a way around the {protection}: {}", some_of(&ways)),
            REMEDY,
        ),
    })
}

/// Returns whether a workload is meant to have pods. A DaemonSet without a status has not been scheduled yet.
fn has_pods(workload: &Value) -> bool {
    let status = &workload["status"];
    workload["spec"]["replicas"] != 0
        && (status["observedGeneration"].is_null() || status["desiredNumberScheduled"] != 0)
}

fn runs_ace_proxy(workload: &Value) -> bool {
    workload["spec"]["template"]["spec"]["containers"][0]["image"]
        .as_str()
        .is_some_and(|image| image.contains("ace-proxy"))
}
