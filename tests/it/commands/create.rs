//! `ace-proxy token create`.

use std::{fs::File, thread};

use aws_lc_rs::digest::{SHA3_512, digest};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use serde_json::{Value, json};

use crate::support::{
    Cluster, Space, eventually,
    invoke::{ace, assert_fails, create, stored},
    run, stamp, unique,
};

fn groups(space: &Space, user: &str) -> Value {
    space.cluster.get(&space.user_path(user))["groups"].take()
}

#[test]
fn a_token_is_stored_as_rancher_stores_it_and_labelled() {
    let space = Space::new();
    let earliest = stamp(3600);
    let odd = "ad://CN=Ops\\, EU,OU=研发";
    let (name, secret) = create(&space, &["--user", "u-a", "--group", "devs", "--group", odd, "--ttl", "1h"]);
    let [hash, token, user] = &stored(&space)[..] else { panic!("{:?}", stored(&space)) };

    let text = String::from_utf8(STANDARD.decode(hash["data"]["hash"].as_str().unwrap()).unwrap()).unwrap();
    let (salt, expected) = text.strip_prefix("$3:1:").unwrap().split_once(':').unwrap();
    let salted = [STANDARD_NO_PAD.decode(salt).unwrap(), secret.clone().into_bytes()].concat();
    assert_eq!(STANDARD_NO_PAD.encode(digest(&SHA3_512, &salted)), expected);
    assert_eq!([&hash["metadata"]["name"], &token["metadata"]["name"]], [&name, &name]);
    assert_eq!(json!([token["userName"], token["enabled"], token["hash"]]), json!(["u-a", true, ""]));
    assert!((earliest..=stamp(3601)).contains(&token["expiresAt"].as_str().unwrap().to_owned()), "{token}");
    assert_eq!(json!([user["enabled"], user["groups"]]), json!([true, [odd, "devs"]]));

    let version =
        |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
    assert!(version(hash) < version(token), "the Secret is written first");
    for object in [hash, token, user] {
        assert_eq!(object["metadata"]["labels"]["app.kubernetes.io/managed-by"], "ace-proxy-cli");
        assert!(!object.to_string().contains(&secret));
    }
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    let space = Space::new();
    for (args, cause) in [
        (&["--user", "User@example.com"][..], "lower-case"),
        (&["--user", "../secrets/x"], "lower-case"),
        (&["--user", ""], "lower-case"),
        (&["--user", "system:admin"], "reserved"),
        (&["--user", "u", "--group", "system:masters"], "--allow-reserved"),
        (&["--user", "u", "--group", " system:masters"], "white space"),
        (&["--user", "u", "--group", "a\r\nb"], "control character"),
        (&["--user", "u", "--ttl", "8"], "like 30m"),
        (&["--user", "u", "--ttl", "-1h"], "like 30m"),
        (&["--user", "u", "--ttl", "0"], "never"),
        (&["--user", "u", "--replace-groups"], "--group"),
    ] {
        assert_fails(&ace(&space, &[&["token", "create"], args].concat()), 2, cause);
    }
    assert_eq!(stored(&space), [Value::Null; 0]);
}

#[test]
fn an_existing_user_is_changed_only_when_asked() {
    let space = Space::new();
    space.add_user("u", json!({"groups": ["b", "a"], "extraByProvider": {"p": {"username": ["Ann"]}}}));
    let before = stored(&space);
    let differing = ace(&space, &["token", "create", "--user", "u", "--group", "c"]);
    assert_fails(&differing, 1, "--replace-groups");
    assert_eq!(stored(&space), before);

    create(&space, &["--user", "u"]);
    create(&space, &["--user", "u", "--group", "a", "--group", "b", "--group", "a"]);
    assert_eq!(space.cluster.get(&space.user_path("u")), before[0]);

    create(&space, &["--user", "u", "--group", "c", "--replace-groups"]);
    let after = space.cluster.get(&space.user_path("u"));
    assert_eq!((&after["groups"], &after["extraByProvider"]), (&json!(["c"]), &before[0]["extraByProvider"]));
    assert!(after["metadata"]["labels"].is_null(), "the user is still Rancher's");
}

#[test]
fn no_token_is_made_that_the_proxy_would_refuse() {
    let space = Space::new();
    for (fields, cause) in [
        (json!({"enabled": false}), "disabled"),
        (json!({"groups": "devs"}), "malformed"),
        (json!({"groups": ["system:masters"]}), "reserved"),
    ] {
        let user = unique("u");
        space.add_user(&user, fields);
        assert_fails(&ace(&space, &["token", "create", "--user", &user]), 1, cause);
    }
    assert_eq!(stored(&space).len(), 3);
    create(&space, &["--user", "root", "--group", "system:masters", "--allow-reserved", "system:masters"]);
    assert_eq!(groups(&space, "root"), json!(["system:masters"]));
}

#[test]
fn a_new_user_can_be_given_several_tokens_at_once() {
    let space = Space::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| create(&space, &["--user", "u", "--group", "a", "--ttl", "never"]));
        }
    });
    assert_eq!((stored(&space).len(), groups(&space, "u")), (9, json!(["a"])));
    assert_eq!(stored(&space)[4]["expiresAt"], "");
}

#[test]
fn without_every_right_nothing_is_written() {
    let space = Space::new();
    let (account, token) = space.service_account();
    let resources = ["secrets", "clusteruserattributes"];
    space
        .cluster
        .grant(&account, json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["get", "create"]}]));
    let kubeconfig = space.cluster.kubeconfig(space.cluster.port, json!({"token": token}));
    let refused =
        ace(&space, &["token", "create", "--user", "u", "--kubeconfig", kubeconfig.to_str().unwrap()]);
    assert_fails(&refused, 1, "cannot create the ClusterAuthToken");
    assert_eq!(stored(&space), [Value::Null; 0]);
}

#[test]
fn a_failure_half_way_leaves_nothing_behind() {
    let space = Space::new();
    let policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let rule = json!({"apiGroups": ["cluster.cattle.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["clusteruserattributes"]});
    let only_here = json!({"matchLabels": {"kubernetes.io/metadata.name": space.name}});
    let spec = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": only_here},
        "validations": [{"expression": "request.dryRun && object.metadata.name != 'probe'", "message": "not today"}],
    });
    space.cluster.post(policies, json!({"metadata": {"name": space.name}, "spec": spec}));
    let binding = json!({"metadata": {"name": space.name}, "spec": {"policyName": space.name, "validationActions": ["Deny"]}});
    space.cluster.post(&policies.replace("policies", "policybindings"), binding);
    let probe = json!({"apiVersion": "cluster.cattle.io/v3", "kind": "ClusterUserAttribute", "metadata": {"name": "probe"}});
    eventually("the policy is in force", || {
        let path = space.cattle("clusteruserattributes?dryRun=All");
        space.cluster.api.send("POST", &path, Cluster::ADMIN, &probe).text.contains("not today")
    });

    assert_fails(&ace(&space, &["token", "create", "--user", "u"]), 1, "not today");
    assert_eq!(stored(&space), [Value::Null; 0]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_token_that_cannot_be_printed_is_taken_back() {
    let space = Space::new();
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = space.ace_proxy().args(["token", "create", "--user", "u"]).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("standard output"), "{output:?}");
    assert_eq!(stored(&space), [Value::Null; 0]);
}

#[test]
fn a_refused_credential_is_called_the_kubeconfigs() {
    let space = Space::new();
    let kubeconfig = space.cluster.kubeconfig(space.cluster.port, json!({"token": "wrong"}));
    let refused = run(space.ace_proxy().args(["token", "list"]).env("KUBECONFIG", kubeconfig), "");
    assert_fails(&refused, 1, "the kubeconfig's credential does not work");
}

#[test]
fn on_a_bare_cluster_each_missing_piece_has_a_way_forward() {
    let space = Cluster::start(&[]).space();
    let elsewhere = ace(&space, &["token", "create", "--user", "u", "--namespace", "absent"]);
    assert_fails(&elsewhere, 1, "kubectl create namespace absent");
    assert_fails(&ace(&space, &["token", "list"]), 1, "ace-proxy crds");
    assert_fails(&ace(&space, &["token", "revoke", "x"]), 1, "no token named x");

    let (name, _) = create(&space, &["--user", "u"]);
    assert!(ace(&space, &["token", "list"]).ok().contains(&name));
}
