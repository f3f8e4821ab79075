//! What `check-config` makes of an `AuthenticationConfiguration`.

use std::{env, path::Path, process::Command};

use serde_json::{Value, json};

use super::setup::{by_subject, document, with};
use crate::support::{Cluster, Finished, Process, ace_proxy, free_port, replace_file, run, unique};

fn check(text: &str) -> Finished {
    let cluster = Cluster::shared();
    let [file, config] = ["authentication", "config"].map(|name| cluster.folder().join(unique(name)));
    replace_file(&file, text);
    let settings = json!({
        "tls": {"certFile": cluster.server.cert, "keyFile": cluster.server.key},
        "upstream": {"kubeconfig": cluster.admin_kubeconfig},
        "authentication": {"configFile": file},
    });
    replace_file(&config, settings.to_string());
    run(ace_proxy().arg("check-config").arg(config), "")
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let finished = check(text);
    assert!(finished.code == Some(1) && finished.stderr.contains(cause), "no {cause:?} in {finished:?}");
}

fn sound() -> Value {
    with(by_subject(), json!({"issuer": {"url": "https://127.0.0.1:1", "audiences": ["ace"]}}))
}

/// An entry that is sound but for the value at a dotted `key`.
fn entry_with(key: &str, value: &Value) -> Value {
    let mut entry = sound();
    *key.split('.').fold(&mut entry, |entry, name| &mut entry[name]) = value.clone();
    entry
}

fn changed(key: &str, value: &Value) -> String {
    document(&[entry_with(key, value)])
}

/// A key, a value that kube-apiserver refuses there, and what we say of it.
fn mistakes() -> Value {
    let extra = |key| json!([{"key": key, "valueExpression": "'x'"}]);
    json!([
        ["issuer.url", "", "issuer.url: is required"],
        ["issuer.url", "http://127.0.0.1:1", "issuer.url: must be an https URL"],
        ["issuer.url", "https://a:b@127.0.0.1:1", "user name or password"],
        ["issuer.url", "https://127.0.0.1:1?a", "query"],
        ["issuer.url", "https://127.0.0.1:1#a", "fragment"],
        ["issuer.discoveryURL", "https://127.0.0.1:1/", "discoveryURL: must differ"],
        ["issuer.discoveryURL", "http://127.0.0.1:2", "discoveryURL: must be an https URL"],
        ["issuer.discoveryUrl", "https://127.0.0.1:2", "discoveryUrl"],
        ["issuer.certificateAuthority", "ca.crt", "certificateAuthority: the text holds no PEM"],
        ["issuer.audiences", [], "audiences: needs at least one"],
        ["issuer.audiences", [""], "empty audience"],
        ["issuer.audiences", ["a", "a"], "audiences[1]: is a duplicate"],
        ["issuer.audiences", ["a", "b"], "audienceMatchPolicy"],
        ["issuer.audienceMatchPolicy", "MatchAll", "audienceMatchPolicy"],
        ["claimMappings.username", {}, "username: needs claim or expression"],
        ["claimMappings.username", {"claim": "sub"}, "username.prefix: is required"],
        ["claimMappings.username.expression", "claims.sub", "not both"],
        ["claimMappings.username", {"expression": "claims.sub", "prefix": ""}, "prefix: cannot be used"],
        ["claimMappings.username", {"expression": "claims.?email.orValue('')"}, "email_verified"],
        ["claimMappings.username", {"expression": "claims.sub +"}, "username.expression: is not CEL"],
        ["claimMappings.username", {"expression": "claims.sub.shout()"}, "shout"],
        ["claimMappings.username", {"expression": "user.username"}, "unknown name user"],
        ["claimMappings.groups", {"claim": "groups"}, "groups.prefix: is required"],
        ["claimMappings.uid", {"claim": "sub", "prefix": ""}, "uid.prefix"],
        ["claimMappings.uid", {"claim": "sub", "expression": "claims.sub"}, "uid: takes claim or"],
        ["claimMappings.extra", extra("team"), "extra[0].key: must be a lower-case domain"],
        ["claimMappings.extra", extra("example.com/Team"), "extra[0].key: must be a lower-case domain"],
        ["claimMappings.extra", extra("authentication.kubernetes.io/credential-id"), "reserved"],
        ["claimMappings.extra", extra("k8s.io/a"), "reserved"],
        ["claimMappings.extra", [extra("a.b/c")[0], extra("a.b/c")[0]], "extra[1].key: is a duplicate"],
        ["claimMappings.extra", [{"key": "a.b/c"}], "valueExpression: is required"],
        ["claimValidationRules", [{}], "claimValidationRules[0]: needs"],
        ["claimValidationRules", [{"claim": "a", "expression": "true"}], "not both"],
        ["claimValidationRules", [{"claim": "a", "message": "m"}], "message: cannot be used"],
        ["claimValidationRules", [{"expression": "true", "requiredValue": "v"}], "requiredValue: cannot"],
        ["claimValidationRules", [{"claim": "a"}, {"claim": "a"}], "[1].claim: is a duplicate"],
        ["claimValidationRules", [{"expression": "claims.admin"}], "must evaluate to bool"],
        ["claimValidationRules", [{"expression": "claims.a.matches('(')"}], "regular expression"],
        ["userValidationRules", [{"message": "m"}], "expression: is required"],
        ["userValidationRules", [{"expression": "claims.a == 1"}], "unknown name claims"],
        ["userValidationRules", [{"expression": "user.name == 'a'"}], "user.name"],
        ["userValidationRules", [{"expression": "user.username + 'a'"}], "must evaluate to bool"],
        ["userValidationRules", [{"expression": "true"}, {"expression": "true"}], "is a duplicate"],
    ])
}

#[test]
fn what_the_apiserver_refuses_is_refused_with_its_place() {
    for mistake in mistakes().as_array().unwrap() {
        assert_refused(&changed(mistake[0].as_str().unwrap(), &mistake[1]), mistake[2].as_str().unwrap());
    }
    assert_refused(&document(&[sound(), sound()]), "jwt[1].issuer.url: is a duplicate");
    assert_refused(&document(&vec![sound(); 65]), "at most 64");
    assert_refused(&document(&[]).replace("/v1", "/v2"), "apiVersion");
    assert_refused(&document(&[]).replace("Authentication", "Authorization"), "kind");
    assert_refused("", "apiVersion");
}

#[test]
fn the_apiserver_does_refuse_each_of_those_mistakes() {
    // It lists every mistake in a file, unless an unknown field stops it first.
    let mistakes = mistakes();
    let is_field = |mistake: &&Value| !["discoveryUrl", "uid.prefix"].contains(&mistake[2].as_str().unwrap());
    let mistakes: Vec<_> = mistakes.as_array().unwrap().iter().filter(is_field).collect();
    let entries: Vec<_> =
        mistakes.iter().map(|mistake| entry_with(mistake[0].as_str().unwrap(), &mistake[1])).collect();
    let cluster = Cluster::shared();
    let file = cluster.folder().join(unique("authentication"));
    replace_file(&file, document(&entries));

    let mut command =
        Command::new(Path::new(&env::var_os("KUBEBUILDER_ASSETS").unwrap()).join("kube-apiserver"));
    command.args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--service-account-issuer=https://127.0.0.1",
    ]);
    command
        .arg(format!("--secure-port={}", free_port()))
        .arg(format!("--etcd-servers=http://127.0.0.1:{}", free_port()));
    for flag in ["--tls-cert-file", "--service-account-key-file"] {
        command.arg(flag).arg(&cluster.server.cert);
    }
    for flag in ["--tls-private-key-file", "--service-account-signing-key-file"] {
        command.arg(flag).arg(&cluster.server.key);
    }
    let mut apiserver = Process::spawn(command.arg("--authentication-config").arg(file), cluster.folder());
    assert_eq!(apiserver.await_exit(), Some(1));
    let complaints = apiserver.log().replace("].issuer.url: Duplicate", "");
    for (index, mistake) in mistakes.iter().enumerate() {
        assert!(complaints.contains(&format!("jwt[{index}].")), "it accepts {mistake}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    assert_refused(&changed("issuer.egressSelectorType", &json!("cluster")), "egressSelectorType");
    let rule = json!([{"expression": "cidr('10.0.0.0/8').containsIP(claims.ip)"}]);
    assert_refused(
        &changed("claimValidationRules", &rule),
        "jwt[0].claimValidationRules[0].expression: calls cidr()",
    );
    assert_refused(
        &document(&[]).replace("\"jwt\"", r#""anonymous":{"enabled":true},"jwt""#),
        "anonymous.enabled",
    );
}

#[test]
fn a_file_as_people_write_it_loads() {
    let lines = [
        "\u{feff}---",
        "apiVersion: apiserver.config.k8s.io/v1beta1",
        "kind: AuthenticationConfiguration",
        "anonymous: {enabled: false}",
        "jwt:",
        "- issuer: {url: 'https://127.0.0.1:1/', audiences: [ace], discoveryURL: ''}",
        "  claimValidationRules:",
        "  - expression: |",
        "      // Kubernetes' own example",
        "      claims.?email_verified.orValue(true) == true",
        "  claimMappings:",
        "    username: {expression: claims.email}",
        "    groups: {claim: groups, prefix: ''}",
        "    uid:",
        "  userValidationRules:",
    ];
    check(&lines.join("\r\n")).ok();
}
