//! The directory, as `sync` keeps it.

use serde_json::{Value, json};

use super::company::{Company, DEV, OPS, own};
use crate::{
    support::*,
    sync::{
        downstream::Downstream,
        pod::{account, container, install},
        rancher::{Rancher, SETTING, principals},
        running::Sync,
    },
};

fn entry(space: &Space, user: &str) -> Value {
    space.cluster.get(&own(space, &format!("aceusers/{user}")))["spec"].take()
}

#[test]
fn under_the_charts_permissions_edits_are_undone_and_a_restart_or_a_second_copy_writes_nothing() {
    let rancher = Rancher::start().with_roles();
    let space = Space::new();
    let guest = install(space.cluster.space(), json!({"side": "downstream", "tokenNamespace": space.name}));
    let values = json!({"clusterId": rancher.id, "tokenNamespace": space.name, "downstream": {"kubeconfigSecret": "theirs"}});
    let home = install(rancher.cluster.space(), values);
    let theirs = account(&guest).1;
    let start = || Sync::spawn(&mut container(&home, &[("downstream/kubeconfig", &theirs)]), &space);
    let [user, leaver] = ["a", "b"].map(|subject| rancher.person(subject, &[OPS]));
    rancher.cluster_member(&user);
    let binding = rancher.project_member(&leaver);
    let agent = rancher.person_with("system://c-1", "", &[]);
    rancher.cluster_member(&agent);
    let first = start();
    first.await_metric("directory_people", 2);
    first.await_metric("directory_followed", 1);
    let expected = json!({
        "enabled": true, "loginName": "a@example.com", "principals": ["genericoidc_user://a", format!("local://{user}")],
        "ambiguous": [], "groups": [OPS], "member": true, "allowedBy": [], "boundAs": [user],
    });
    assert_eq!(entry(&space, &user), expected);

    let second = start();
    second.await_metric("directory_people", 2);
    second.await_rest();
    assert_eq!(
        ["create", "update", "adopt", "delete"].map(|verb| second.writes("downstream", verb)),
        [0.0; 4]
    );

    let access = own(&space, "aceaccesses/rancher");
    let rules = space.cluster.get(&access)["spec"].take();
    space.cluster.patch(
        &access,
        json!({"spec": {"groups": [DEV], "providers": {"okta": {"accessMode": "unrestricted"}}}}),
    );
    space.cluster.patch(
        &own(&space, &format!("aceusers/{user}")),
        json!({"spec": {"principals": ["genericoidc_user://b"]}}),
    );
    let forged = json!({"apiVersion": "ace-proxy.internal/v1", "kind": "AceUser", "metadata": {"name": "u-forged"}, "spec": expected});
    space.cluster.post(&own(&space, "aceusers"), forged);
    let now = || json!([space.cluster.get(&access)["spec"], entry(&space, &user), entry(&space, "u-forged")]);
    eventually_eq("all is undone", now, json!([rules, expected, null]));

    drop((first, second));
    rancher.cluster.delete(&binding);
    let _third = start();
    eventually("whoever left meanwhile is removed", || entry(&space, &leaver).is_null());
}

#[test]
fn with_its_sources_forbidden_tokens_go_on_and_entries_still_follow_their_users() {
    let Company { mut rancher, space, .. } = Company::start();
    let [disabled, deleted, moved] = ["a", "b", "c"].map(|subject| rancher.person(subject, &[OPS]));
    rancher.cluster_member(OPS);
    let planned = Sync::once(&rancher, &space, &["--dry-run"]).ok();
    assert!(
        planned.contains(&format!("would create AceUser {moved}")) && entry(&space, &moved).is_null(),
        "{planned}"
    );
    Sync::once(&rancher, &space, &["--once"]).ok();

    // The chart grants no permission on the bindings, and `sync` is started without --no-directory.
    let administrator = rancher.kubeconfig.clone();
    let values =
        json!({"clusterId": rancher.id, "directory": false, "downstream": {"kubeconfigSecret": "theirs"}});
    rancher.kubeconfig = account(&install(rancher.cluster.space(), values)).1;
    let pass = Sync::once(&rancher, &space, &["--once"]);
    assert!(pass.code == Some(1) && pass.stdout.contains("cannot read globalrolebindings"), "{pass:?}");
    let sync = Sync::start(&rancher, &space);
    sync.process.await_log("cannot read globalroles in the management cluster");
    let newcomer = rancher.person("d", &[OPS]);
    rancher.patch("users", &disabled, json!({"enabled": false}));
    rancher.delete("users", &deleted);
    rancher.patch("userattributes", &moved, json!({"GroupPrincipals": principals(&[DEV])}));
    let now = || {
        json!([entry(&space, &disabled)["enabled"], entry(&space, &deleted), entry(&space, &moved)["groups"]])
    };
    eventually_eq("the entries follow", now, json!([false, null, [DEV]]));
    sync.catch_up(&rancher, &space);
    assert!(entry(&space, &newcomer).is_null() && space.cluster.exists(&own(&space, "aceaccesses/rancher")));
    assert_eq!(sync.metric("directory_followed"), Some(0.0));
    assert!(sync.metric(r#"errors_total{side="management",operation="read"}"#) > Some(0.0));
    drop(sync);

    rancher.kubeconfig = administrator;
    Sync::once(&rancher, &space, &["--once", "--no-directory"]).ok();
    assert!(entry(&space, &moved).is_null() && !space.cluster.exists(&own(&space, "aceaccesses/rancher")));
}

#[test]
fn a_forbidden_directory_fails_a_single_pass_and_tokens_are_still_mirrored() {
    let Company { rancher, space, .. } = Company::start();
    rancher.cluster_member(&rancher.person("a", &[]));
    let (account, token) = space.service_account();
    space.cluster.grant(
        &account,
        json!([{"apiGroups": ["", "cluster.cattle.io"], "resources": ["*"], "verbs": ["*"]}]),
    );
    let kubeconfig = space.cluster.kubeconfig(space.cluster.port, json!({"token": token}));
    let command = || {
        let mut command = Sync::command(&rancher, &space);
        command.env("KUBECONFIG", &kubeconfig);
        command
    };
    let login = rancher.login();
    let pass = run(command().arg("--once"), "");
    assert!(pass.code == Some(1) && pass.stdout.contains("cannot read aceusers"), "{pass:?}");
    assert!(space.has_token(&login.name));
    let sync = Sync::spawn(&mut command(), &space);
    sync.process.await_log("cannot read aceusers in the downstream cluster");
    space.await_token(&rancher.login().name);
}

#[test]
fn a_directory_for_another_id_is_left_alone_and_named() {
    let Company { rancher, space, .. } = Company::start();
    rancher.delete("settings", SETTING);
    let other = rancher.neighbour();
    let [ours, theirs] = ["a", "b"].map(|subject| rancher.person(subject, &[]));
    rancher.cluster_member(&ours);
    other.cluster_member(&theirs);
    Sync::once(&rancher, &space, &["--once"]).ok();
    let refused = Sync::once(&other, &space, &["--once"]);
    assert!(
        refused.code == Some(1) && refused.stderr.contains("configmaps,aceusers,aceaccesses -l"),
        "{refused:?}"
    );
    assert!(!entry(&space, &ours).is_null() && entry(&space, &theirs).is_null());
}
