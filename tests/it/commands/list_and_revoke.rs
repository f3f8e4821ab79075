//! `ace-proxy token list` and `ace-proxy token revoke`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::{
    Space,
    invoke::{ace, assert_fails, create, stored},
    sha3_hash, stamp,
};

fn listed(space: &Space, args: &[&str]) -> Vec<Value> {
    serde_json::from_str(&ace(space, &[&["token", "list", "-o", "json"], args].concat()).ok()).unwrap()
}

#[test]
fn the_list_gives_each_tokens_state_and_no_hash() {
    let space = Space::new();
    assert_eq!(listed(&space, &[]), [Value::Null; 0]);
    let deep = (0..100).fold(json!(1), |inner, _| json!([inner]));
    let cases = [
        ("a", json!({"hash": sha3_hash("s"), "lastUsedAt": "2020-01-02T03:04:05Z"}), "active"),
        ("b", json!({"expiresAt": stamp(-60)}), "expired"),
        ("c", json!({"enabled": null}), "disabled"),
        ("d", json!({"userName": deep, "enabled": "yes", "lastUsedAt": 7}), "malformed"),
        ("e", json!({"hash": "$3:1:cut"}), "malformed"),
    ];
    space.add_user("u", json!({}));
    for (name, fields, _) in &cases {
        space.add_token_object(name, "u", fields.clone());
    }
    let table = ace(&space, &["token", "list"]).ok();
    let tokens = listed(&space, &[]);
    assert_eq!((table.lines().count(), tokens.len()), (6, 5), "{table}");
    for ((name, _, state), (line, token)) in cases.iter().zip(table.lines().skip(1).zip(&tokens)) {
        assert!(line.starts_with(name) && line.contains(state), "{table}");
        assert_eq!([&token["name"], &token["state"]], [name, state]);
    }
    assert_eq!(tokens[0]["lastUsedAt"], "2020-01-02T03:04:05Z");
    assert!(!format!("{table}{tokens:?}").contains("$3:"));
}

#[test]
fn users_text_cannot_drive_the_terminal() {
    let space = Space::new();
    let user = "u\n\u{1b}[2J\u{9b}\u{202e}x";
    space.add_token_object("t", user, json!({}));
    for format in ["text", "json"] {
        let shown = ace(&space, &["token", "list", "-o", format]).ok();
        assert!(shown.is_ascii() && !shown.contains(['\u{1b}']) && !shown.contains("u\n"), "{shown:?}");
    }
    assert_eq!(listed(&space, &[])[0]["user"], user);
}

#[test]
fn the_list_goes_past_its_first_page() {
    let space = Space::new();
    for index in 0..501 {
        space.add_token_object(&format!("t-{index:03}"), if index == 500 { "last" } else { "u" }, json!({}));
    }
    assert_eq!(listed(&space, &[]).len(), 501);
    let [only] = &listed(&space, &["--user", "last"])[..] else { panic!("one token is that user's") };
    assert_eq!(only["name"], "t-500");
}

#[test]
fn a_token_is_revoked_however_it_is_pasted_and_its_user_stays() {
    let space = Space::new();
    for form in ["NAME", "ext/NAME", "NAME:SECRET", "ext/NAME:SECRET\n"] {
        let (name, secret) = create(&space, &["--user", "u"]);
        let pasted = form.replace("NAME", &name).replace("SECRET", &secret);
        let revoked = ace(&space, &["token", "revoke", &pasted]);
        assert_eq!(revoked.stderr, "");
        assert_eq!(revoked.ok(), format!("revoked {name}\n"));
        assert_eq!(
            stored(&space),
            space.cluster.get(&space.cattle("clusteruserattributes"))["items"].as_array().unwrap()[..1]
        );
    }
}

#[test]
fn revoking_ranchers_token_warns_of_the_mirror() {
    let space = Space::new();
    let revoked = ace(&space, &["token", "revoke", &space.add_token("u", json!({})).name]);
    assert!(revoked.code == Some(0) && revoked.stderr.contains("Rancher"), "{revoked:?}");
    assert_eq!(stored(&space), [Value::Null; 0]);
}

#[test]
fn an_unknown_or_bad_name_fails_without_echoing_the_secret() {
    let space = Space::new();
    for (pasted, code, cause) in [("gone:hush", 1, "no token named gone"), ("../Bad:hush", 2, "NAME:SECRET")]
    {
        let failed = ace(&space, &["token", "revoke", pasted]);
        assert_fails(&failed, code, cause);
        assert!(!failed.stderr.contains("hush"), "{failed:?}");
    }
}

#[test]
fn an_unrelated_secret_is_never_deleted() {
    let space = Space::new();
    let hash = STANDARD.encode(sha3_hash("s"));
    for (name, data) in [
        ("password", json!({"password": "eA=="})),
        ("checksum", json!({"hash": "eA=="})),
        ("both", json!({"hash": hash, "password": "eA=="})),
    ] {
        space.cluster.post(&space.core("secrets"), json!({"metadata": {"name": name}, "data": data}));
        assert_fails(&ace(&space, &["token", "revoke", name]), 1, "no token named");
        space.add_token_object(name, "u", json!({"hash": sha3_hash("s")}));
        assert!(ace(&space, &["token", "revoke", name]).stderr.contains("was left"));
        assert!(!space.cluster.exists(&space.token_path(name)));
    }
    assert_eq!(stored(&space).len(), 3);
}

#[test]
fn revoking_again_finishes_an_interrupted_revocation() {
    let space = Space::new();
    let (name, _) = create(&space, &["--user", "u"]);
    space.cluster.delete(&space.token_path(&name));
    ace(&space, &["token", "revoke", &name]).ok();
    assert!(!space.cluster.exists(&space.core(&format!("secrets/{name}"))));
}
