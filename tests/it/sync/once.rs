//! `--once`, `--dry-run`, and wrong usage.

use serde_json::json;

use super::{
    downstream::Downstream,
    rancher::{Rancher, old_hash, pair},
    running::Sync,
};
use crate::support::{CRDS, Cluster, ace_proxy, run, stamp};

#[test]
fn a_dry_run_prints_exactly_what_once_then_writes() {
    let (rancher, space) = pair();
    let revoked = rancher.login();
    let used = rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    rancher.delete("tokens", &revoked.name);
    space.cluster.patch(&space.token_path(&used.name), json!({"lastUsedAt": stamp(0)}));
    let new = rancher.token(&used.user, json!({}));
    let old = rancher.hashed_token(&used.user, old_hash);
    let before = space.versions();

    let planned = Sync::once(&rancher, &space, &["--dry-run"]).ok();
    let mut expected = [
        format!("would delete ClusterUserAttribute {}", revoked.user),
        format!("would delete ClusterAuthToken {}", revoked.name),
        format!("would delete Secret {}", revoked.name),
        format!("would update Token {} in Rancher", used.name),
        format!("would create Secret {}", new.name),
        format!("would create ClusterAuthToken {}", new.name),
        format!(
            "skip token {}: Rancher keeps only an old kind of hash for it ($1 or $2), and only $3 is mirrored",
            old.name
        ),
        "tokens: 2 mirrored, 1 skipped; writes: 6 due".into(),
    ];
    let mut lines: Vec<_> = planned.lines().collect();
    lines.sort_unstable();
    expected.sort();
    assert_eq!(lines, expected);
    assert_eq!(space.versions(), before);
    assert!(rancher.get("tokens", &used.name)["lastUsedAt"].is_null());

    let done = Sync::once(&rancher, &space, &["--once"]).ok();
    assert_eq!(done, planned.replace("would ", "").replace("6 due", "6 made"));
    assert!(space.has_token(&new.name) && !space.has_token(&revoked.name));
    assert!(Sync::once(&rancher, &space, &["--once"]).ok().ends_with("writes: 0 made\n"));
}

#[test]
fn once_installs_the_crds_and_a_dry_run_does_not() {
    let rancher = Rancher::shared();
    let space = Cluster::start(&[]).space();
    let login = rancher.login();
    let planned = Sync::once(&rancher, &space, &["--once", "--dry-run"]).ok();
    assert!(planned.starts_with("would install the CRD for ClusterAuthToken\n"), "{planned}");
    assert_eq!(space.cluster.get(CRDS)["items"], json!([]));
    Sync::once(&rancher, &space, &["--once"]).ok();
    assert!(space.has_token(&login.name));

    rancher.switch(false);
    assert!(Sync::once(&rancher, &space, &["--once"]).ok().starts_with("ACE is off in Rancher"));
    assert!(space.versions().is_empty());
}

#[test]
fn a_write_that_fails_makes_once_fail_after_it_has_done_the_rest() {
    let (rancher, space) = pair();
    let stuck = rancher.login();
    Sync::once(&rancher, &space, &["--once"]).ok();
    space.cluster.patch(&space.secret_path(&stuck.name), json!({"immutable": true}));
    rancher.patch("tokens", &stuck.name, json!({"token": "rekeyed"}));
    let other = rancher.login();
    let once = Sync::once(&rancher, &space, &["--once"]);
    assert!(
        once.code == Some(1) && once.stdout.contains(&format!("failed on token {}", stuck.name)),
        "{once:?}"
    );
    assert!(once.stdout.contains("immutable") && space.has_token(&other.name), "{once:?}");
}

#[test]
fn wrong_usage_and_a_missing_kubeconfig_are_told_apart() {
    for (arguments, code, cause) in [
        ("--cluster-id c-1", 2, "--management-kubeconfig"),
        ("--management-kubeconfig /nonexistent", 2, "--cluster-id"),
        ("--management-kubeconfig /nonexistent --cluster-id My/Cluster", 2, "is not a cluster id"),
        ("--management-kubeconfig /nonexistent --cluster-id c-1", 1, "cannot use --management-kubeconfig"),
    ] {
        let refused = run(ace_proxy().arg("sync").args(arguments.split(' ')), "");
        assert!(refused.code == Some(code) && refused.stderr.contains(cause), "{refused:?}");
    }
}
