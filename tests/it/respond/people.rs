//! Login names and principals in commands, and tidying up tokens.

use serde_json::{Value, json};

use super::pod::lock;
use crate::{
    jwt::issuer::Issuer,
    sign_in::company::{own, settings, write_directory},
    support::{invoke::*, *},
};

pub fn person(space: &Space, login_name: &str) -> Login {
    let extras = json!({"github": {"username": [login_name], "principalid": [unique("github_user://")]}});
    space.login_with(json!({"extraByProvider": extras}), json!({}))
}

/// One field of each token that `token list` shows with these flags.
#[track_caller]
fn listed(space: &Space, flags: &[&str], field: &str) -> Vec<Value> {
    let rows: Vec<Value> =
        serde_json::from_str(&ace(space, &[&["token", "list", "-o", "json"], flags].concat()).ok()).unwrap();
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn a_user_name_wins_an_ambiguous_name_is_an_error_and_an_unknown_one_is_said_to_be() {
    let space = Space::new();
    let ann = person(&space, "ann@example.com");
    let impostor = person(&space, &ann.user);
    let twins = [(); 2].map(|()| person(&space, "twin"));
    let principal =
        space.cluster.get(&space.user_path(&ann.user))["extraByProvider"]["github"]["principalid"][0].take();
    for typed in [&ann.user, "ann@example.com", principal.as_str().unwrap()] {
        assert_eq!(listed(&space, &["--user", typed], "loginName"), ["ann@example.com"]);
        let locked = ace(&space, &["lock", "create", "--user", typed]);
        assert!(locked.stderr.contains(&format!("{} (ann@example.com)", ann.user)), "{locked:?}");
    }
    for command in [["token", "list"], ["token", "revoke"], ["lock", "create"]] {
        assert_fails(
            &ace(&space, &[&command[..], &["--user", "twin"]].concat()),
            1,
            &format!("{} (twin)", twins[1].user),
        );
    }
    assert!(
        ace(&space, &["lock", "create", "--user", "twin", "--exact"])
            .stderr
            .contains(r#"the user "twin" is locked"#)
    );
    for command in [["token", "list"], ["token", "revoke"], ["session", "list"], ["lock", "check"]] {
        let done = ace(&space, &[&command[..], &["--user", "an@example.com"]].concat());
        assert!(
            done.code == Some(1) && done.stderr.contains(r#"similar names: "ann@example.com""#),
            "{done:?}"
        );
    }
    assert!(
        doctor(space.ace_proxy(), &["--token-name", &twins[0].name])
            .mentions(&format!("{} (twin)", twins[0].user))
    );

    let second = space.add_token(&ann.user, json!({}));
    let revoked = ace(&space, &["token", "revoke", "--user", "ann@example.com"]).ok();
    assert_eq!(revoked, format!("revoked {}\nrevoked {}\n", ann.name, second.name));
    assert_eq!(
        listed(&space, &[], "name"),
        [&impostor, &twins[0], &twins[1]].map(|login| login.name.clone())
    );
}

/// Writes a lock as GitOps would, once the proxy has installed the CRD.
fn apply_lock(space: &Space, spec: Value) -> String {
    let name = unique("git");
    let lock = json!({"apiVersion": "ace-proxy.internal/v1", "kind": "AceLock", "metadata": {"name": name}, "spec": spec});
    space.cluster.post(&own(space, "acelocks"), lock);
    name
}

#[test]
fn a_lock_on_any_name_of_a_person_stops_their_token_and_an_exact_one_does_not() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let extras = json!({"okta": {"username": ["Jo@example.com"], "principalid": ["okta_user://jo"]}});
    let jo = space.login_with(json!({"extraByProvider": extras}), json!({}));
    space.cluster.grant(&jo.user, json!("cluster-admin"));
    let bystander = space.login();
    lock(&space, &["--exact", "--user", "Jo@example.com"]);
    lock(&space, &["--user", &bystander.user]);
    proxy.await_status(&bystander.token, 403);
    for user in ["jo@EXAMPLE.com", "okta_user://jo", &format!("local://{}", jo.user)] {
        proxy.await_status(&jo.token, 201);
        let watch = proxy.open(&space.watch(), &jo.token);
        let name = apply_lock(&space, json!({"user": user}));
        assert!(watch.await_end().contains("is locked out"), "{user}");
        assert_eq!(listed(&space, &["--user", &jo.user], "state"), ["locked"]);
        ace(&space, &["lock", "delete", &name]).ok();
    }
}

#[test]
fn a_lock_on_an_unknown_name_fails_is_marked_and_holds_once_somebody_has_that_name() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let login = space.login_with(json!({"groups": ["okta_group://contractors"]}), json!({}));
    for (target, similar) in
        [(["--user", "late@example.com"], ""), (["--group", "contractors"], "okta_group://")]
    {
        let done = ace(&space, &[&["lock", "create"], &target[..]].concat());
        assert!(done.code == Some(1) && done.stdout.starts_with("lock-"), "{done:?}");
        assert!(done.stderr.contains(similar) && !done.stderr.contains("locked out"), "{done:?}");
    }
    lock(&space, &["--exact", "--group", "oidc:temps"]);
    assert_eq!(ace(&space, &["lock", "list"]).ok().matches("nobody").count(), 3);
    doctor(space.ace_proxy(), &[""; 0]).assert_has("warn", "cluster.locks", "match nobody");
    assert_eq!(proxy.whoami(&login.token).status, 201);

    let extras = json!({"extraByProvider": {"okta": {"username": ["Late@example.com"]}}});
    space.cluster.patch(&space.user_path(&login.user), extras);
    proxy.await_status(&login.token, 403);
    assert_eq!(ace(&space, &["lock", "list"]).ok().matches("somebody").count(), 1);
}

#[test]
fn a_lookup_that_fails_is_not_taken_for_an_unknown_name() {
    let space = Space::new();
    let (user, token) = space.service_account();
    space
        .cluster
        .grant(&user, json!([{"apiGroups": ["ace-proxy.internal"], "resources": ["*"], "verbs": ["*"]}]));
    lock(&space, &["--exact", "--user", "somebody"]);
    let kubeconfig = space.cluster.kubeconfig(space.cluster.port, json!({"token": token}));
    let done =
        run(space.ace_proxy().env("KUBECONFIG", kubeconfig).args(["lock", "create", "--user", "ann"]), "");
    assert!(
        done.code == Some(1) && done.stderr.contains("cannot tell") && !done.stderr.contains("unknown"),
        "{done:?}"
    );
}

#[test]
fn a_secret_that_is_pasted_into_a_lock_is_never_printed() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let login = space.login();
    apply_lock(&space, json!({"token": format!("ext/{}", login.token)}));
    proxy.await_status(&login.token, 403);
    let listed = ace(&space, &["lock", "list"]);
    assert!(listed.stdout.contains(&login.name) && !listed.stderr.is_empty(), "{listed:?}");
    let as_json = ace(&space, &["lock", "list", "-o", "json"]).ok();
    for text in [listed.stdout, listed.stderr, as_json, proxy.whoami(&login.token).text, proxy.process.log()]
    {
        assert!(!text.contains(&login.secret), "{text}");
    }
    assert!(!doctor(space.ace_proxy(), &[""; 0]).mentions(&login.secret));
}

#[test]
fn each_check_of_the_incident_page_fails_while_the_person_can_get_in() {
    let space = Space::new();
    let _proxy = Proxy::start(&space, settings(&space, &Issuer::start(&space.cluster.ca)));
    let ann = person(&space, "ann");
    let check = |flags: &[&str]| ace(&space, &[&["lock", "check", "--user", "ann"], flags].concat());
    assert_fails(&check(&[]), 1, "no lock in force");
    lock(&space, &["--user", "ann"]);
    assert!(check(&[]).ok().contains("is out"));
    assert_fails(&check(&["--without-locks"]), 1, &ann.name);
    write_directory(&space, &[], &[(&ann.user, json!({"loginName": "ann"}))]);
    ace(&space, &["token", "revoke", "--user", "ann"]).ok();
    assert_fails(&check(&["--without-locks"]), 1, "deactivate them in Rancher");
    space.cluster.patch(&own(&space, &format!("aceusers/{}", ann.user)), json!({"spec": {"enabled": false}}));
    check(&["--without-locks"]).ok();
}

#[test]
fn a_token_is_made_only_for_the_exact_user_name() {
    let space = Space::new();
    let ann = person(&space, "ann");
    let made = ace(&space, &["token", "create", "--user", "ann"]);
    assert!(made.stderr.contains(&format!("ann is a new user, and not {} (ann)", ann.user)), "{made:?}");
    assert_eq!(listed(&space, &["--user", "ann"], "user"), ["ann"]);
    assert!(
        ace(&space, &["token", "create", "--user", &ann.user])
            .stderr
            .contains(&format!("for {} (ann)", ann.user))
    );

    // The local user's name still wins once Rancher has deleted their attribute.
    space.cluster.delete(&space.user_path("ann"));
    assert!(ace(&space, &["lock", "create", "--user", "ann"]).stderr.contains(r#"the user "ann" is locked"#));
}

#[test]
fn tokens_are_described_and_filtered_and_only_expired_local_ones_are_pruned() {
    let space = Space::new();
    let (kept, _) = create(&space, &["--user", "ops", "--description", "break-glass\u{1b}[2J"]);
    let (expired, _) = create(&space, &["--user", "ops"]);
    space.cluster.patch(&space.token_path(&expired), json!({"expiresAt": stamp(-1)}));
    let mirrored = space.login_with(json!({}), json!({"expiresAt": stamp(-1), "lastUsedAt": stamp(-90_000)}));
    assert_eq!(listed(&space, &["--state", "active"], "description"), ["break-glass\u{1b}[2J"]);
    assert!(ace(&space, &["token", "list"]).ok().contains("break-glass\\u{1b}"));
    assert_eq!(listed(&space, &["--state", "expired,disabled"], "name"), [expired.as_str(), &mirrored.name]);
    assert_eq!(listed(&space, &["--unused-for", "1d"], "name"), [mirrored.name.as_str()]);
    assert_fails(&ace(&space, &["token", "list", "--state", "old"]), 2, "possible values");

    assert_eq!(ace(&space, &["token", "prune", "--dry-run"]).ok(), format!("would revoke {expired}\n"));
    assert_eq!(ace(&space, &["token", "prune"]).ok(), format!("revoked {expired}\n"));
    assert_eq!(listed(&space, &[], "name"), [kept, mirrored.name]);
    assert!(!space.cluster.exists(&space.core(&format!("secrets/{expired}"))));
}
