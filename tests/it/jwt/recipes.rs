//! The recipes in `docs/tasks/jwt-issuers.md`, as they stand there.

use serde_json::{Value, json};

use super::{
    issuer::{ABSENT, Issuer},
    setup::start,
    suite::Suite,
};
use crate::support::{Authority, Space};

const PAGE: &str = include_str!("../../../docs/tasks/jwt-issuers.md");

/// The one entry in the first YAML block under `heading`.
pub fn entry(heading: &str) -> Value {
    let (_, section) = PAGE.split_once(&format!("## {heading}\n")).unwrap();
    let yaml = section.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
    serde_saphyr::from_str::<Value>(yaml).unwrap()["jwt"][0].take()
}

/// A suite, and the user that each of its accepted tokens stands for.
fn recipes(ca: &Authority) -> Vec<(Suite, Value)> {
    let suite = |heading| {
        let entry = entry(heading);
        Suite::new(Issuer::start(ca).named(entry["issuer"]["url"].as_str().unwrap()), entry)
    };
    let people = suite("Microsoft Entra: people").claims(
        json!({"aud": "APPLICATION_ID", "tid": "TENANT_ID", "oid": "0001", "scp": "user_impersonation"}),
        json!([{"groups": ["0002"], "preferred_username": "a@example.com"}]),
        json!([
            {"tid": "another"}, {"aud": "another"},
            {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": {"endpoint": "not-an-address"}}},
        ]),
    );
    let machine = "/subscriptions/0/resourcegroups/r/providers/Microsoft.Compute/virtualMachines/vm";
    let assigned =
        "/subscriptions/0/resourcegroups/r/providers/Microsoft.ManagedIdentity/userAssignedIdentities/id";
    let machines = suite("Microsoft Entra: managed identities").claims(
        json!({"aud": "api://APPLICATION_ID", "tid": "TENANT_ID", "oid": "0003", "roles": ["deploy"]}),
        json!([{"xms_mirid": machine}, {"oid": "0004", "xms_mirid": assigned, "xms_az_rid": machine}]),
        json!([{"roles": ABSENT}, {"roles": []}, {"scp": "user_impersonation"}, {"tid": "another"}]),
    );
    let github = suite("GitHub Actions").claims(
        json!({
            "aud": "CLUSTER_NAME", "sub": "repo:org/app:ref:refs/heads/main", "jti": "j", "run_id": "42",
            "repository": "org/app", "repository_owner_id": "OWNER_ID", "ref": "refs/heads/main",
        }),
        json!([{}]),
        json!([{"repository_owner_id": "666"}, {"aud": "another-cluster"}]),
    );
    let keycloak = suite("Keycloak").claims(
        json!({"aud": ["ace-CLUSTER_ID", "account"], "sub": "0005", "preferred_username": "a"}),
        json!([{"groups": ["/ops/eu", "plain"]}, {}]),
        json!([{"aud": "account"}, {"preferred_username": ABSENT}]),
    );
    let dex = suite("Dex").claims(
        json!({"aud": "ace-CLUSTER_ID", "email": "a@example.com", "email_verified": true, "groups": ["org:ops"]}),
        json!([{}]),
        json!([{"email_verified": false}]),
    );
    let all = "system:authenticated";
    let azure = |id: &str, resource| {
        let extra = json!({"example.com/azure-resource": [resource]});
        json!({"username": format!("azure:{id}"), "uid": id, "groups": ["azure:deploy", all], "extra": extra})
    };
    let users = [
        json!([{
            "username": "entra:0001", "uid": "0001", "groups": ["entra:0002", all],
            "extra": {"example.com/sign-in-name": ["a@example.com"]},
        }]),
        json!([azure("0003", machine), azure("0004", assigned)]),
        json!([{
            "username": "github:repo:org/app:ref:refs/heads/main", "groups": ["github:org/app:refs/heads/main", all],
            "extra": {"authentication.kubernetes.io/credential-id": ["JTI=j"], "example.com/run": ["42"]},
        }]),
        json!([
            {"username": "keycloak:a", "uid": "0005", "groups": ["keycloak:ops/eu", "keycloak:plain", all]},
            {"username": "keycloak:a", "uid": "0005", "groups": [all]},
        ]),
        json!([{"username": "dex:a@example.com", "groups": ["dex:org:ops", all]}]),
    ];
    [people, machines, github, keycloak, dex].into_iter().zip(users).collect()
}

pub fn suites(ca: &Authority) -> Vec<Suite> {
    recipes(ca).into_iter().map(|(suite, _)| suite).collect()
}

#[test]
fn every_recipe_gives_the_user_that_it_describes() {
    let space = Space::new();
    let recipes = recipes(&space.cluster.ca);
    assert_eq!(recipes.len(), PAGE.matches("kind: AuthenticationConfiguration").count());
    let (proxy, _) = start(&space, &recipes.iter().map(|(suite, _)| suite.entry.clone()).collect::<Vec<_>>());
    for (suite, users) in recipes {
        let (accepted, refused): (Vec<_>, Vec<_>) = suite.cases.iter().partition(|case| case.accepted);
        assert_eq!(accepted.iter().map(|case| proxy.whoami(&case.token).user()).collect::<Value>(), users);
        for case in refused {
            proxy.whoami(&case.token).assert_refusal(401, "the JWT is not accepted");
        }
    }
}
