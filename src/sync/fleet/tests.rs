//! Tests of a fleet of in-memory clusters, with a paused clock.

use std::{fs, sync::Arc, time::Duration};

use serde_json::json;
use tempfile::TempDir;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{FleetController, FleetOptions, Installation, RouteOptions};
use crate::{
    apiserver::client::testing::Apiserver,
    common::{telemetry::Health, util::testing::eventually},
    sync::options::MirrorOptions,
};

const IDS: [&str; 2] = ["c-m-first", "c-m-second"];

struct Fleet {
    rancher: Apiserver,
    clusters: [Apiserver; 2],
    kubeconfigs: TempDir,
}

impl Fleet {
    /// Starts a Rancher that has two clusters with ACE on, and one token for each cluster.
    fn start() -> Self {
        let fleet = Self {
            rancher: Apiserver::start(),
            clusters: [Apiserver::start(), Apiserver::start()],
            kubeconfigs: TempDir::new().unwrap(),
        };
        fleet.rancher.store().put("users", "u-ann", &json!({}));
        fleet.rancher.store().put("userattributes", "u-ann", &json!({"GroupPrincipals": {}}));
        for (number, id) in IDS.into_iter().enumerate() {
            let cluster =
                json!({"server": fleet.clusters[number].server.url, "insecure-skip-tls-verify": true});
            let kubeconfig = json!({
                "current-context": id,
                "contexts": [{"name": id, "context": {"cluster": id, "user": id}}],
                "clusters": [{"name": id, "cluster": cluster}],
                "users": [{"name": id, "user": {"token": "token"}}],
            });
            fs::write(fleet.kubeconfigs.path().join(id), kubeconfig.to_string()).unwrap();
            fleet.switch(number, true);
            let token = json!({"userId": "u-ann", "clusterName": id, "token": "secret", "ttl": 0});
            fleet.rancher.store().put("tokens", &token_name(number), &token);
        }
        fleet
    }

    fn switch(&self, number: usize, on: bool) {
        let fields = json!({"spec": {"localClusterAuthEndpoint": {"enabled": on}}});
        self.rancher.store().put("clusters", IDS[number], &fields);
    }

    /// Runs an installation of `sync --all` until the second result is dropped.
    async fn sync(&self, name: &str, always: bool) -> (Arc<FleetController>, AbortOnDropHandle<()>) {
        let installation = name.parse().unwrap();
        let options = FleetOptions {
            probe_interval: None,
            selector: None,
            routes: RouteOptions {
                kubeconfig_dir: Some(self.kubeconfigs.path().into()),
                ..Default::default()
            },
            namespace: "cattle-system".parse().unwrap(),
            mirror: MirrorOptions { installation, always, omits_directory: true, allow_reserved: Vec::new() },
        };
        let controller =
            Arc::new(FleetController::new(Installation::new(self.rancher.client().await, options).unwrap()));
        let running = controller.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { drop(running.run().await) }));
        let is_registered = |number: usize| {
            let secret = format!("ace-proxy-sync.{name}.{}", IDS[number]);
            self.clusters[number].store().get("secrets", &secret).is_some()
        };
        eventually(5, "both clusters are served", || {
            (0..2).all(|number| self.has_token(number) && is_registered(number))
        })
        .await;
        (controller, task)
    }

    fn has_token(&self, number: usize) -> bool {
        self.clusters[number].store().get("clusterauthtokens", &token_name(number)).is_some()
    }

    fn revoke(&self, number: usize) {
        self.rancher.store().delete("tokens", &token_name(number)).unwrap();
    }
}

fn token_name(number: usize) -> String {
    format!("token-{number}")
}

#[tokio::test(start_paused = true)]
async fn each_cluster_gets_only_its_own_token_and_follows_its_own_switch() {
    let fleet = Fleet::start();
    let _sync = fleet.sync("all", false).await;
    assert_eq!(fleet.clusters[0].store().get("clusterauthtokens", &token_name(1)), None);
    fleet.switch(0, false);
    eventually(2, "the token is removed", || !fleet.has_token(0)).await;
    assert!(fleet.has_token(1));
    fleet.switch(0, true);
    eventually(2, "the token is mirrored again", || fleet.has_token(0)).await;
}

#[tokio::test(start_paused = true)]
async fn a_failing_cluster_delays_no_other_cluster_and_catches_up_when_it_recovers() {
    let fleet = Fleet::start();
    let (controller, _task) = fleet.sync("all", false).await;
    fleet.clusters[0].store().failures.insert("clusterauthtokens", 500);
    fleet.revoke(0);
    fleet.revoke(1);
    eventually(1, "the other cluster's token is revoked", || !fleet.has_token(1)).await;
    sleep(Duration::from_mins(2)).await;
    assert!(fleet.has_token(0));
    assert_eq!(controller.problems(), [""; 0]);
    fleet.clusters[0].store().failures.clear();
    eventually(10, "the first cluster catches up", || !fleet.has_token(0)).await;
}

#[tokio::test(start_paused = true)]
async fn revocations_arrive_while_the_optional_sources_are_forbidden() {
    let fleet = Fleet::start();
    fleet.rancher.store().failures.extend([("settings", 403), ("authconfigs", 403)]);
    let _sync = fleet.sync("all", false).await;
    fleet.revoke(0);
    eventually(1, "the token is revoked", || !fleet.has_token(0)).await;
}

#[tokio::test(start_paused = true)]
async fn an_installation_keeps_the_tokens_of_another_that_is_down() {
    let fleet = Fleet::start();
    drop(fleet.sync("hosted", true).await);
    let _sync = fleet.sync("all", false).await;
    fleet.switch(0, false);
    sleep(Duration::from_mins(2)).await;
    assert!(fleet.has_token(0));
    assert_eq!(fleet.clusters[0].store().get("secrets", "ace-proxy-sync.all.c-m-first"), None);
}
