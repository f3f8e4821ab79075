//! `--token-name`: why one token does not work.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::json;

use crate::support::{Report, Space, doctor, sha3_hash, stamp};

fn examine(space: &Space, token: &str) -> Report {
    doctor(space.ace_proxy(), &["--token-name", token])
}

#[test]
fn a_good_token_passes_in_both_layouts_however_it_is_pasted() {
    let space = Space::new();
    let login = space.login_with(json!({"groups": ["devs"]}), json!({"expiresAt": stamp(3600)}));
    examine(&space, &format!("ext/{}", login.name)).assert_passes().assert_has("ok", "token.user", "devs");
    let whole = examine(&space, &login.token);
    assert!(!whole.assert_has("ok", "token.secret", "matches").mentions(&login.secret));

    space.add_token_object("older", &login.user, json!({"hash": sha3_hash("inline")}));
    examine(&space, "older:inline").assert_passes().assert_has("ok", "token.secret", "the token itself");
}

#[test]
fn a_missing_token_is_explained_by_scope_or_mirroring() {
    let report = examine(&Space::new(), "token-unsynced:hush");
    report.assert_fails_only("token.record", "not scoped to this cluster").assert_has(
        "fail",
        "token.record",
        "not mirroring",
    );
    assert!(!report.mentions("hush"));
}

#[test]
fn each_fault_of_a_token_or_its_user_is_named() {
    let space = Space::new();
    for (user, token, check, cause) in [
        (json!({}), json!({"enabled": false}), "token.record", "disabled"),
        (json!({}), json!({"enabled": null}), "token.record", "disabled"),
        (json!({}), json!({"expiresAt": stamp(-1)}), "token.expiry", "expired"),
        (json!({}), json!({"expiresAt": "tomorrow"}), "token.record", "expiresAt"),
        (json!({}), json!({"userName": ""}), "token.record", "userName"),
        (json!({}), json!({"userName": "nobody"}), "token.user", "missing"),
        (json!({}), json!({"userName": "../x?y"}), "token.user", "missing"),
        (json!({}), json!({"hash": "$3:1:AA:AA"}), "token.secret", "damaged"),
        (json!({"enabled": false}), json!({}), "token.user", "disabled"),
        (json!({"groups": [" padded"]}), json!({}), "token.user", "white space"),
        (json!({"groups": ["system:masters"]}), json!({}), "token.reserved", "allowReserved"),
    ] {
        examine(&space, &space.login_with(user, token).name).assert_fails_only(check, cause);
    }
}

#[test]
fn each_fault_of_the_secret_is_named() {
    let space = Space::new();
    let login = space.login();
    let wrong = examine(&space, &format!("{}:hush", login.name));
    assert!(!wrong.assert_fails_only("token.secret", "does not match").mentions("hush"));

    let hash = STANDARD.encode(sha3_hash("s"));
    for (name, secret, cause) in [
        ("no-key", json!({"data": {"password": "aHVzaA=="}}), "no key `hash`"),
        ("no-hash", json!({"data": {"hash": "aHVzaA=="}}), "not a Rancher hash"),
        ("typed", json!({"type": "example.com/x", "data": {"hash": hash}}), "not Opaque"),
    ] {
        space.add_token_object(name, &login.user, json!({}));
        examine(&space, name).assert_fails_only("token.secret", "is missing");
        let mut secret = secret;
        secret["metadata"] = json!({"name": name});
        space.cluster.post(&space.core("secrets"), secret);
        assert!(!examine(&space, name).assert_fails_only("token.secret", cause).mentions("hush"));
    }
}

#[test]
fn one_run_names_every_fault_of_a_token() {
    let space = Space::new();
    space.add_token_object("t", "nobody", json!({"enabled": false, "expiresAt": stamp(-1)}));
    assert_eq!(
        examine(&space, "t").failures(),
        ["token.record", "token.expiry", "token.secret", "token.user"]
    );
}
