//! `doctor --management-kubeconfig`: why a token is missing downstream.

use serde_json::json;

use super::{
    downstream::Downstream,
    rancher::{Rancher, old_hash, pair},
    running::Sync,
};
use crate::support::{Finished, Space, run, sha3_hash};

pub fn doctor(rancher: &Rancher, space: &Space, arguments: &[&str]) -> Finished {
    let mut command = space.ace_proxy();
    run(command.args(["doctor", "--management-kubeconfig"]).arg(&rancher.kubeconfig).args(arguments), "")
}

#[track_caller]
pub fn assert_says(finished: &Finished, code: i32, text: &str) {
    assert!(finished.code == Some(code) && finished.stdout.contains(text), "no {text:?} in {finished:#?}");
}

#[test]
fn it_says_which_reason_keeps_a_token_from_downstream() {
    let (rancher, space) = pair();
    let user = rancher.user(&[]);
    let blocked = rancher.token(&user, json!({}));
    space.cluster.post(&space.core("secrets"), json!({"metadata": {"name": blocked.name}}));
    let reasons = [
        (rancher.token(&user, json!({"clusterName": ""})), "is unscoped"),
        (rancher.ext_token(&user, json!({"cluster": ""})), "is unscoped"),
        (rancher.token(&user, json!({"clusterName": "c-m-other"})), "is for another cluster, c-m-other"),
        (rancher.hashed_token(&user, old_hash), "old kind of hash"),
        (rancher.token("u-nobody", json!({})), "user does not exist"),
        (blocked, "an unrelated Secret"),
        (rancher.token(&user, json!({})), "the mirror is stalled"),
    ];
    let before = space.versions();
    for (login, reason) in &reasons {
        let found = doctor(&rancher, &space, &["--cluster-id", &rancher.id, "--token-name", &login.name]);
        assert_says(&found, 1, reason);
        assert!(
            reasons.iter().all(|(_, other)| other == reason || !found.stdout.contains(other)),
            "{found:#?}"
        );
        assert!(!found.stdout.contains(&login.secret));
    }
    assert_says(
        &doctor(&rancher, &space, &["--token-name", "token-typo"]),
        1,
        "Rancher has no token token-typo",
    );

    rancher.switch(false);
    let off = doctor(&rancher, &space, &["--cluster-id", &rancher.id, "--token-name", &reasons[6].0.name]);
    assert_says(&off, 1, "ACE is off in Rancher");
    assert!(!off.stdout.contains("the mirror is stalled"));
    assert_eq!(space.versions(), before);
}

#[test]
fn a_working_mirror_passes_and_a_stalled_one_fails_with_the_cluster_id_taken_from_its_labels() {
    let (rancher, space) = pair();
    let login = rancher.login();
    let revoked = rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    assert_says(&doctor(&rancher, &space, &[]), 0, "up to date; tokens compared: 2");
    assert_says(&doctor(&rancher, &space, &["--token-name", &login.name]), 0, "up to date");

    rancher.switch(false);
    assert_says(&doctor(&rancher, &space, &[]), 0, "only while `ace-proxy sync --always` runs");
    rancher.switch(true);
    rancher.delete("tokens", &revoked.name);
    let overdue = format!("delete ClusterAuthToken {}", revoked.name);
    assert_says(&doctor(&rancher, &space, &[]), 1, &overdue);
    assert_says(&doctor(&rancher, &space, &["--token-name", &revoked.name]), 1, &overdue);
}

#[test]
fn ranchers_own_mirror_passes_and_a_token_that_it_failed_to_revoke_is_named() {
    let (rancher, space) = pair();
    Sync::once(&rancher, &space, &["--once"]).ok();
    let login = rancher.login();
    space.add_user(&login.user, json!({"lastRefresh": super::rancher::LAST_REFRESH}));
    space.add_hash_secret(&login.name, &sha3_hash(&login.secret));
    space.add_token_object(&login.name, &login.user, json!({}));
    let stray = space.login();
    let local = space.create_token(&["--user", "local"]);
    let found = doctor(&rancher, &space, &[]);
    assert_says(&found, 0, &format!("ACE is on in Rancher for cluster {}", rancher.id));
    assert_says(&found, 0, "up to date; tokens compared: 1");
    assert_says(&found, 0, &format!("perhaps revoked ones: {}", stray.name));
    assert!(!found.stdout.contains(&local));
}

#[test]
fn an_unknown_cluster_id_is_asked_for_and_a_wrong_one_fails() {
    let (rancher, space) = pair();
    space.login();
    assert_says(&doctor(&rancher, &space, &[]), 1, "give --cluster-id");
    assert_says(
        &doctor(&rancher, &space, &["--cluster-id", "c-m-typo"]),
        1,
        "Rancher has no cluster c-m-typo",
    );
}

#[test]
fn a_cluster_that_is_marked_always_counts_as_served() {
    let (rancher, space) = pair();
    rancher.switch(false);
    rancher.patch("clusters", &rancher.id, json!({"metadata": {"labels": {"ace-proxy/always": "true"}}}));
    let login = rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    let found = doctor(&rancher, &space, &["--cluster-id", &rancher.id, "--token-name", &login.name]);
    assert_says(&found, 0, "marked ace-proxy/always");
    assert!(!found.stdout.contains("ACE is off"), "{found:#?}");
}
