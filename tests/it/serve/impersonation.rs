//! `kubectl --as` works exactly where RBAC allows it.

use serde_json::{Value, json};

use crate::support::*;

fn may_impersonate(group: &str, resource: &str, name: &str) -> Value {
    json!({"apiGroups": [group], "resources": [resource], "verbs": ["impersonate"], "resourceNames": [name]})
}

#[test]
fn every_impersonation_gets_the_verdict_that_the_apiserver_gives_directly() {
    let space = Space::new();
    let login = space.login();
    let proxy = Proxy::start(&space, json!({}));
    let rules = json!([
        may_impersonate("", "users", "u-other"),
        may_impersonate("", "users", "system:serviceaccount:a:by-user-rule"),
        may_impersonate("", "serviceaccounts", "robot"),
        may_impersonate("", "groups", "auditors"),
        may_impersonate("", "groups", "system:monitoring"),
        may_impersonate("authentication.k8s.io", "uids", "7"),
        may_impersonate("authentication.k8s.io", "userextras/example.org/Scope", "view"),
    ]);
    space.cluster.grant(&login.user, rules);
    let direct = Endpoint::http1(
        space.cluster.port,
        space.cluster.ca.client_config(Some(&space.cluster.ca.issue(&login.user))),
    );
    let other = ("Impersonate-User", "u-other");
    let extra = "Impersonate-Extra-example.org%2f%53cope";
    for (headers, status) in [
        (&[other][..], 201),
        (&[("Impersonate-User", "admin")], 403),
        (&[("Impersonate-User", "system:serviceaccount:a:robot")], 201),
        (&[("Impersonate-User", "system:serviceaccount:a:by-user-rule")], 403),
        (&[other, ("Impersonate-Group", "auditors"), ("Impersonate-Group", "system:monitoring")], 201),
        (&[other, ("Impersonate-Group", "auditors"), ("Impersonate-Group", "system:masters")], 403),
        (&[other, ("Impersonate-Group", "auditors,system:masters")], 403),
        (&[other, ("Impersonate-Uid", "7"), (extra, "view")], 201),
        (&[other, ("Impersonate-Uid", "8")], 403),
        (&[other, (extra, "view"), (extra, "edit")], 403),
        (&[other, ("Impersonate-Extra-example.org%2fScope", "view")], 403),
    ] {
        let expected = direct.whoami_with("", headers);
        let seen = proxy.whoami_with(&login.token, headers);
        assert_eq!((expected.status, seen.status), (status, status), "{headers:?}: {seen:?}");
        if status == 201 {
            let mut expected = expected.user();
            // As a front proxy, the apiserver itself knows the caller.
            if !is_front_proxy() {
                expected["extra"]["impersonator"] = json!([login.user]);
            }
            assert_eq!(seen.user(), expected);
        }
    }
}

#[test]
fn kubectl_as_is_allowed_explained_or_refused_but_never_ignored() {
    let space = Space::new();
    let login = space.login();
    let admin = space.administrator();
    let proxy = Proxy::start(&space, json!({}));
    let whoami = |token| run(proxy.kubectl(token).args(["auth", "whoami", "--as=u-other"]), "");
    assert!(whoami(&admin.token).ok().contains("u-other"));
    let refused = run(proxy.kubectl(&login.token).args(["get", "--raw=/api", "--as=u-other"]), "").stderr;
    // Behind a front proxy the apiserver words the refusal, and from Kubernetes 1.36 it does not name the target.
    let names_the_target = refused.contains("cannot impersonate") && refused.contains("\"u-other\"");
    assert!(names_the_target || is_front_proxy() && refused.contains("cannot impersonate-on:"), "{refused}");
    proxy.whoami_with(&admin.token, &[("Impersonate-Group", "g")]).assert_refusal(400, "needs a user");
    let hidden = [("Impersonate-User", "admin"), ("Connection", "Impersonate-User")];
    assert_eq!(proxy.http1().whoami_with(&login.token, &hidden).status, 403);
}

#[test]
fn doctor_agrees_with_kubectl_about_a_kubeconfigs_as() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    for (login, is_allowed) in [(space.administrator(), true), (space.login(), false)] {
        let kubeconfig = space.cluster.kubeconfig(proxy.port, json!({"token": login.token, "as": "u-other"}));
        let by_kubectl = run(space.cluster.kubectl(&kubeconfig).args(["auth", "whoami"]), "").code == Some(0);
        let report = doctor(ace_proxy(), &["--client-kubeconfig".into(), kubeconfig]);
        assert_eq!((by_kubectl, report.failures().is_empty()), (is_allowed, is_allowed), "{report:?}");
        assert!(report.mentions(if is_allowed { "as u-other" } else { "`as` is refused" }), "{report:?}");
    }
}

also_as_front_proxy!(
    doctor_agrees_with_kubectl_about_a_kubeconfigs_as,
    every_impersonation_gets_the_verdict_that_the_apiserver_gives_directly,
    kubectl_as_is_allowed_explained_or_refused_but_never_ignored,
);
