//! What it takes to keep a large, quiet collection fresh.

use std::sync::Arc;

use serde_json::json;

use crate::support::*;

const TOKENS: usize = 1001;

/// How many pages of tokens a proxy lists after its first list, in the time of `rounds` watches.
fn pages_listed(cluster: &Arc<Cluster>, max_age: &str, rounds: usize) -> usize {
    let space = cluster.space();
    space.cluster.define_ace();
    for number in 0..TOKENS {
        space.add_token_object(&format!("token-{number}"), "u-none", json!({}));
    }
    let front = StandIn::start(&space.cluster, |_| Answer::Real);
    let mut settings = front.as_upstream(&space.cluster);
    settings["limits"] = json!({"maxCacheAge": max_age});
    let proxy = Proxy::start(&space, settings);
    let pages = || front.seen("clusterauthtokens?&limit=1000").len();
    let first_list = pages();
    eventually("the rounds pass", || {
        // Other resources are busy, as in any cluster.
        space.cluster.write_past(0);
        assert_eq!(proxy.readiness(), "ok\n");
        front.seen("clusterauthtokens?&watch").len() > rounds
    });
    assert_eq!(proxy.process.log().matches("loaded the cache").count(), 4);
    pages() - first_list
}

#[test]
fn with_progress_from_etcd_a_quiet_collection_stays_fresh_and_has_only_the_metadata_list_after_its_list() {
    assert_eq!(pages_listed(&Cluster::start_with_etcd(&[report_progress()], &[]), "20s", 5), 2);
}

#[test]
fn without_progress_it_stays_fresh_by_a_metadata_list_now_and_then() {
    // A watch cache would ask a current etcd for its progress.
    let pages = pages_listed(&Cluster::start(&["--watch-cache=false"]), "20s", 5);
    assert!((4..=6).contains(&pages), "{pages}");
}
