//! What it takes to keep a large, quiet collection fresh.

use serde_json::json;

use crate::support::*;

const TOKENS: usize = 1001;

/// How many pages of tokens a proxy lists after its first list, in the time of `rounds` watches.
fn pages_listed(etcd_flags: &[&str], max_age: &str, rounds: usize) -> usize {
    let space = Cluster::start_with_etcd(etcd_flags, &[]).space();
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
fn with_progress_from_etcd_a_quiet_collection_stays_fresh_and_is_never_listed_again() {
    assert_eq!(pages_listed(&[REPORT_PROGRESS], "20s", 5), 0);
}

#[test]
fn without_progress_it_stays_fresh_by_a_census_now_and_then() {
    let pages = pages_listed(&[], "20s", 5);
    assert!((2..=4).contains(&pages), "{pages}");
}
