//! `doctor`, `kubeconfig` and the recipes.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::company::{Company, OPS, await_user, own, settings, write_directory};
use crate::{
    jwt::{issuer::Issuer, setup::write_file},
    support::*,
    sync::running::Sync,
};

const PAGE: &str = include_str!("../../../docs/tasks/sign-in.md");

#[test]
fn doctor_says_why_a_principal_or_a_jwt_does_not_get_in() {
    let company = Company::start();
    let Company { rancher, space, .. } = &company;
    let [member, disabled, outsider] =
        ["member", "disabled", "outsider"].map(|subject| rancher.person(subject, &[]));
    rancher.cluster_member(&member);
    rancher.cluster_member(&disabled);
    rancher.patch("users", &disabled, json!({"enabled": false}));
    let proxy = company.proxy(json!({}));
    let config = ["--config", proxy.file.to_str().unwrap()];
    let examine = |flags: &[&str]| doctor(ace_proxy(), &[&config, flags].concat());
    examine(&[]).assert_fails_only("sign-in.directory", "there is no directory");
    Sync::once(rancher, space, &["--once"]).ok();

    let jwt = company.jwt("member", &["ops"]);
    let found = examine(&["--jwt", &jwt]);
    found.assert_passes().assert_has(
        "ok",
        "sign-in.person",
        &format!("{member} (member@example.com), with the groups [{OPS}]"),
    );
    assert!(!found.mentions(&jwt));
    examine(&["--jwt", &company.jwt("disabled", &[])]).assert_fails_only("sign-in.person", "is disabled");
    examine(&["--jwt", &company.issuer.sign(json!({"aud": "other"}))])
        .assert_fails_only("sign-in.jwt", "not accepted");
    examine(&["--jwt", "not.a.jwt"]).assert_fails_only("sign-in.jwt", "from any issuer");
    examine(&["--principal", "member"]).assert_fails_only("sign-in.person", "is not a user's principal");

    let late = rancher.person("late", &[]);
    rancher.cluster_member(&late);
    for (principal, status, text) in [
        ("genericoidc_user://member", "ok", "the directory is as Rancher has it"),
        ("genericoidc_user://late", "fail", "the directory is not as Rancher has it"),
        ("genericoidc_user://outsider", "fail", &format!("the user {outsider}, and neither they")),
        ("oidc_user://Member", "fail", "but there is genericoidc_user://member"),
        ("genericoidc_user://nobody", "fail", "have them log in to Rancher once"),
    ] {
        let flags =
            ["--principal", principal, "--management-kubeconfig", rancher.kubeconfig.to_str().unwrap()];
        examine(&flags).assert_has(status, "management.principal", text).assert_has(
            status,
            "sign-in.person",
            "",
        );
    }
}

#[test]
fn kubectl_signs_in_from_the_written_kubeconfig_through_its_plugin() {
    let space = Space::new();
    let issuer = Issuer::start(&space.cluster.ca);
    let proxy = Proxy::start(&space, settings(&space, &issuer));
    write_directory(
        &space,
        &["genericoidc"],
        &[("u-plugin", json!({"principals": ["genericoidc_user://someone"]}))],
    );
    let jwt = issuer.sign(json!({}));
    await_user(&proxy, &jwt, "u-plugin");

    // A stand-in for kubelogin, which notes its arguments.
    let folder = space.cluster.folder().join(unique("plugin"));
    fs::create_dir(&folder).unwrap();
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {"token": jwt}});
    let plugin = folder.join("kubectl-oidc_login");
    fs::write(
        &plugin,
        format!("#!/bin/sh\necho \"$*\" > {}/arguments\necho '{credential}'\n", folder.display()),
    )
    .unwrap();
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("KUBEBUILDER_ASSETS").unwrap());

    let usual = "get-token --oidc-issuer-url=https://login.example.com/ --oidc-client-id=ace";
    for (flags, arguments) in [
        ("--oidc-scope groups", "--oidc-extra-scope=groups"),
        ("--oidc-device-code", "--grant-type=device-code --skip-open-browser"),
    ] {
        let mut command = ace_proxy();
        command.args(["kubeconfig", "--server", &proxy.url, "--ca-file"]).arg(&space.cluster.ca.file);
        command
            .args(["--oidc-issuer", "https://login.example.com/", "--oidc-client-id", "ace"])
            .args(flags.split(' '));
        let kubeconfig = folder.join("kubeconfig");
        fs::write(&kubeconfig, run(&mut command, "").ok()).unwrap();
        let whoami = run(space.cluster.kubectl(&kubeconfig).args(["auth", "whoami"]).env("PATH", &path), "");
        assert!(whoami.ok().contains("u-plugin"));
        assert_eq!(fs::read_to_string(folder.join("arguments")).unwrap(), format!("{usual} {arguments}\n"));
    }
}

#[test]
fn every_recipe_gives_exactly_ranchers_principals() {
    let from_directory = json!(["activedirectory_group://CN=Ops\\, EU,DC=x"]);
    let nested = json!({"sub": "s", "groups": ["unused"], "full_group_path": ["/ops/eu", "/dev"], "roles": ["deploy"]});
    let groups = |provider: &str, names: &[&str]| {
        names.iter().map(|name| format!("{provider}_group://{name}")).collect()
    };
    let cases: [(&str, Value, &str, Value); 8] = [
        (
            "Generic OIDC",
            nested.clone(),
            "genericoidc_user://s",
            groups("genericoidc", &["deploy", "dev", "eu", "ops"]),
        ),
        (
            "Generic OIDC",
            json!({"sub": "t", "groups": ["a/b"]}),
            "genericoidc_user://t",
            groups("genericoidc", &["a/b"]),
        ),
        (
            "Keycloak",
            nested,
            "keycloakoidc_user://s",
            groups("keycloakoidc", &["deploy", "dev", "eu", "ops"]),
        ),
        ("Keycloak", json!({"sub": "t"}), "keycloakoidc_user://t", json!([])),
        (
            "Microsoft Entra ID",
            json!({"tid": "TENANT_ID", "oid": "1", "groups": ["2"]}),
            "azuread_user://1",
            groups("azuread", &["2"]),
        ),
        (
            "A SAML provider",
            json!({"rancher_uid": "a@x", "groups": ["Ops"]}),
            "okta_user://a@x",
            groups("okta", &["Ops"]),
        ),
        (
            "LDAP",
            json!({"dn": "CN=A,DC=x", "groups": ["x"]}),
            "activedirectory_user://CN=A,DC=x",
            from_directory.clone(),
        ),
        ("Rancher's own", json!({"sub": "u-7", "groups": ["x"]}), "local://u-7", from_directory.clone()),
    ];
    let space = Space::new();
    let mut entries = Vec::new();
    let mut listed = Vec::new();
    let mut issuers = Vec::new();
    for section in PAGE.split_once("\n## Recipes").unwrap().1.split("\n### ").skip(1) {
        let yaml = section.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
        let mut recipe: Value = serde_saphyr::from_str(yaml).unwrap();
        assert!(cases.iter().any(|(heading, ..)| section.starts_with(heading)), "no case for {section}");
        let mut line = recipe["rancherIssuers"][0].take();
        let issuer = Issuer::start(&space.cluster.ca);
        match recipe.get("jwt").map(|entries| entries[0].clone()) {
            Some(entry) => {
                let issuer = issuer.named(entry["issuer"]["url"].as_str().unwrap());
                let audience = entry["issuer"]["audiences"][0].clone();
                entries.push(issuer.entry(entry));
                issuers.push((section, audience, issuer));
            }
            None => {
                merge(&mut line, json!({"url": issuer.url, "certificateAuthority": space.cluster.ca.pem()}));
                issuers.push((section, line["audiences"][0].clone(), issuer));
            }
        }
        listed.push(line);
    }
    let proxy = Proxy::start(
        &space,
        json!({"authentication": {"configFile": write_file(&space, &entries), "rancherIssuers": listed}}),
    );
    let names: Vec<_> = (0..cases.len()).map(|number| format!("u-{number}")).collect();
    let people = names
        .iter()
        .zip(&cases)
        .map(|(name, case)| (name.as_str(), json!({"principals": [case.2], "groups": from_directory})));
    let providers: Vec<_> = listed.iter().map(|issuer| issuer["provider"].as_str().unwrap()).collect();
    write_directory(&space, &providers, &people.collect::<Vec<_>>());
    let version = json!({"ace-proxy/login-settings": json!({"rancherVersion": "v2.14.4"}).to_string()});
    space.cluster.patch(&own(&space, "aceaccesses/rancher"), json!({"metadata": {"annotations": version}}));
    for (name, (heading, mut claims, _, mut groups)) in names.iter().zip(cases) {
        let (_, audience, issuer) =
            issuers.iter().find(|(section, ..)| section.starts_with(heading)).unwrap();
        claims["aud"] = audience.clone();
        let jwt = issuer.sign(claims);
        await_user(&proxy, &jwt, name);
        groups.as_array_mut().unwrap().push("system:authenticated".into());
        eventually_eq(heading, || proxy.whoami(&jwt).user()["groups"].take(), groups);
    }
}
