//! Who gets in, as whom, and what the others are told.

use serde_json::json;

use super::company::{Company, DEV, OPS, await_refusal, await_user, own, settings, write_directory};
use crate::{
    jwt::{issuer::Issuer, setup::document},
    support::{invoke::ace, *},
    sync::{mirror::Mirror, running::Sync},
};

#[test]
fn with_rancher_down_and_no_token_members_have_their_usual_permissions_and_others_are_told_why() {
    let company = Company::start();
    let Company { rancher, space, .. } = &company;
    let mirror = Mirror::start(rancher, space);
    rancher.add("GlobalRole", "everywhere", json!({"inheritedClusterRoles": ["cluster-member"]}));
    let [in_cluster, in_project, in_another_project, admin, inheriting, outsider, disabled] =
        ["a", "b", "c", "d", "e", "outsider", "disabled"].map(|subject| rancher.person(subject, &[DEV]));
    let through_group = rancher.person("f", &[OPS]);
    for subject in [&in_cluster, &disabled, OPS] {
        rancher.cluster_member(subject);
    }
    rancher.project_member(&in_project);
    rancher.project_member(&in_another_project);
    rancher.global_role("admin", &admin);
    rancher.global_role("everywhere", &inheriting);
    rancher.global_role("user", &outsider);
    rancher.neighbour().project_member(&outsider);
    rancher.patch("users", &disabled, json!({"enabled": false}));
    let sync = Sync::start(rancher, space);
    sync.await_metric("directory_people", 7);
    sync.await_rest();
    mirror.await_rest();
    drop((sync, mirror));
    rancher.cluster.stop_apiserver();

    let log = Log::new(space);
    let note = "See https://wiki.example.com/ace";
    let proxy = company.proxy(json!({"audit": {"path": log.0}, "refusals": {"note": format!("{note}\n")}}));
    let members =
        [("a", in_cluster), ("c", in_another_project), ("d", admin), ("e", inheriting), ("f", through_group)];
    for (subject, user) in members {
        assert_eq!(proxy.whoami(&company.jwt(subject, &["ops"])).user()["username"], user);
    }
    let reply = proxy.whoami(&company.jwt("b", &["dev"]));
    let extra = json!({"principalid": ["genericoidc_user://b"], "username": ["b@example.com"]});
    assert_eq!(
        reply.user(),
        json!({"username": in_project, "groups": [DEV, "system:authenticated"], "extra": extra})
    );
    assert_eq!(log.of(&reply)["user"]["username"], in_project);
    proxy.await_metric(r#"authentications_total{kind="sign_in"}"#, 6.0);

    space.cluster.grant(&in_project, json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]));
    let kubectl =
        |subject, resource| run(proxy.kubectl(&company.jwt(subject, &["dev"])).args(["get", resource]), "");
    kubectl("b", "pods").ok();
    assert!(kubectl("b", "secrets").stderr.contains(&format!("User \"{in_project}\" cannot list")));
    for (subject, cause) in [
        ("disabled", "is disabled in Rancher"),
        ("outsider", "is unknown here"),
        ("stranger", "log in to Rancher once"),
    ] {
        let refused = kubectl(subject, "pods");
        assert!(
            refused.code == Some(1) && refused.stderr.contains(cause) && refused.stderr.contains(note),
            "{refused:?}"
        );
    }
    let jwt = company.jwt("f", &["dev"]);
    proxy.whoami(&jwt).assert_refusal(403, "no longer in any group that has a role");
    let report = crate::doctor::client::try_port(&company.space.cluster, proxy.port, &jwt);
    assert!(!report.assert_fails_only("client.login", "no longer in any group").mentions("lock list"));
}

#[test]
fn each_change_in_rancher_that_shuts_somebody_out_ends_their_streams() {
    let company = Company::start();
    let Company { rancher, space, .. } = &company;
    let user = rancher.person("a", &[OPS]);
    let binding = rancher.cluster_member(OPS);
    space.cluster.grant(&user, json!("cluster-admin"));
    let _sync = Sync::start(rancher, space);
    let proxy = company.proxy(json!({}));
    let jwt = company.jwt("a", &["ops"]);
    let is_cut_by = |change: &dyn Fn(), status, cause: &str| {
        await_user(&proxy, &jwt, &user);
        let watch = proxy.open(&space.watch(), &jwt);
        change();
        assert!(watch.await_end().contains("ace-proxy: "));
        await_refusal(&proxy, &jwt, status, cause);
    };
    let provider = |fields| rancher.patch("authconfigs", "genericoidc", fields);

    is_cut_by(&|| rancher.patch("users", &user, json!({"enabled": false})), 401, "is disabled");
    rancher.patch("users", &user, json!({"enabled": true}));
    is_cut_by(&|| provider(json!({"enabled": false})), 403, "is not enabled in Rancher");
    provider(json!({"enabled": true}));
    is_cut_by(&|| provider(json!({"accessMode": "required"})), 403, "access mode");
    provider(json!({"allowedPrincipalIds": [OPS]}));
    is_cut_by(&|| provider(json!({"allowedPrincipalIds": [DEV]})), 403, "access mode");
    provider(json!({"allowedPrincipalIds": [format!("local://{user}")]}));

    let twin = json!({"principalIds": ["genericoidc_user://a"]});
    is_cut_by(&|| rancher.add("User", "u-twin", twin.clone()), 401, "is ambiguous");
    rancher.delete("users", "u-twin");

    // A lock finds somebody who has never had a token by their login name.
    is_cut_by(
        &|| drop(ace(space, &["lock", "create", "--user", "a@example.com"]).ok()),
        403,
        &format!("{user:?} is locked out"),
    );
    space.cluster.delete(&own(space, "acelocks"));
    let principal = ["lock", "create", "--exact", "--user", "genericoidc_user://a"];
    is_cut_by(&|| drop(ace(space, &principal).ok()), 403, "is locked out");
    space.cluster.delete(&own(space, "acelocks"));

    is_cut_by(&|| drop(rancher.cluster.delete(&binding)), 401, "is unknown here");
    rancher.project_member(&user);
    is_cut_by(&|| rancher.switch(false), 401, "has no directory");
}

#[test]
fn under_restricted_a_global_role_needs_a_role_in_some_cluster_too() {
    let company = Company::start();
    let Company { rancher, space, .. } = &company;
    rancher.patch("authconfigs", "genericoidc", json!({"accessMode": "restricted"}));
    let admin = rancher.person("a", &[OPS]);
    rancher.global_role("admin", &admin);
    let _sync = Sync::start(rancher, space);
    let proxy = company.proxy(json!({}));
    let jwt = company.jwt("a", &["ops"]);
    for subject in [&admin, OPS] {
        await_refusal(&proxy, &jwt, 403, "access mode");
        let elsewhere = rancher.neighbour().cluster_member(subject);
        await_user(&proxy, &jwt, &admin);
        rancher.cluster.delete(&elsewhere);
    }
    rancher.patch("authconfigs", "genericoidc", json!({"accessMode": "unrestricted"}));
    await_user(&proxy, &jwt, &admin);
    rancher.patch("globalroles", "admin", json!({"builtin": false}));
    await_refusal(&proxy, &jwt, 401, "is unknown here");
}

#[test]
fn an_issuer_starts_and_stops_speaking_for_rancher_while_the_proxy_runs() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let mut proxy = Proxy::start(&space, settings(&space, &issuer));
    let jwt = issuer.sign(json!({"sub": "a"}));
    proxy.whoami(&jwt).assert_refusal(401, "run `ace-proxy sync`");
    proxy.await_metric("directory_available", 0.0);
    write_directory(&space, &["genericoidc"], &[("u-live", json!({"principals": ["genericoidc_user://a"]}))]);
    await_user(&proxy, &jwt, "u-live");
    proxy.await_metric("directory_available", 1.0);

    let speak_for =
        |provider| json!({"authentication": {"rancherIssuers": [{"url": issuer.url, "provider": provider}]}});
    proxy.configure(speak_for("azuread"));
    proxy.whoami(&jwt).assert_refusal(401, "is not a user principal of azuread");
    proxy.configure(json!({"authentication": {"rancherIssuers": []}}));
    assert_eq!(proxy.whoami(&jwt).user()["username"], "genericoidc_user://a");
    proxy.configure(speak_for("genericoidc"));
    await_user(&proxy, &jwt, "u-live");

    // Withdrawing the issuer applies, though the config still names it.
    replace_file(proxy.config["authentication"]["configFile"].as_str().unwrap().as_ref(), document(&[]));
    await_refusal(&proxy, &jwt, 401, "nor a JWT from a configured issuer");
    let checked = run(ace_proxy().arg("check-config").arg(&proxy.file), "");
    assert!(checked.code == Some(1) && checked.stderr.contains("is not the url of an issuer"), "{checked:?}");
}

#[test]
fn a_directory_that_may_not_be_read_stops_sign_in_and_not_tokens() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let front = StandIn::start(&space.cluster, |head| match head.uri.path().contains("/aceusers") {
        true => Answer::Text(403, json!({"kind": "Status", "message": "aceusers is forbidden"}).to_string()),
        false => Answer::Real,
    });
    let mut settings = settings(&space, &issuer);
    merge(&mut settings, front.as_upstream(&space.cluster));
    let proxy = Proxy::start(&space, settings);
    proxy.await_status(&space.login().token, 201);
    proxy
        .whoami(&issuer.sign(json!({})))
        .assert_refusal(503, "the directory of Rancher's users is not loaded");
}
