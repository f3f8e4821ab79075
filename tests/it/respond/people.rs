//! Login names and principals in commands, and tidying up tokens.

use serde_json::{Value, json};

use crate::support::{invoke::*, *};

fn person(space: &Space, login_name: &str) -> Login {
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
    assert!(ace(&space, &["token", "list", "--user", "nobody"]).stderr.contains("is unknown"));
    assert_fails(&ace(&space, &["token", "revoke", "--user", "nobody"]), 1, "is unknown");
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
