//! The same file and token get the same verdict and identity from the proxy as from kube-apiserver.

use serde_json::{Value, json};

use super::{
    issuer::Issuer,
    recipes,
    setup::{document, now, start, with},
    suite::{Case, Suite},
    verdicts,
};
use crate::support::{Authority, Cluster, Endpoint, eventually_eq, replace_file};

const EXPRESSIONS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/cel-expressions.txt");

/// The suite of CEL expressions. Each is an extra of one issuer, and the claim `case` picks the one to evaluate.
fn expressions(ca: &Authority) -> Suite {
    let claims = json!({
        "name": "Amélie", "csv": "a,b,,c", "empty": "", "padded": " \t\"x\"\n", "digits": "١٢", "broken": "(",
        "n": 3, "half": 0.5, "id": 1234567, "iat": now(), "yes": true, "nothing": null,
        "list": ["a", "b", "c"], "none": [], "numbers": [3, 1, 2], "mixed": ["a", 1],
        "nested": {"team": "ops", "a-b/c": "escaped"}, "kubernetes.io": {"pod": "p", "namespace": "ns"},
    });
    let table = std::fs::read_to_string(EXPRESSIONS).unwrap();
    let lines: Vec<_> = table.lines().filter(|line| line.starts_with(['+', '!'])).collect();
    let extra = lines.iter().enumerate().map(|(case, line)| {
        let expression = format!("claims.case == {case} ? dyn({}) : dyn('')", &line[2..]);
        json!({"key": format!("example.com/{case}"), "valueExpression": expression})
    });
    let mappings = json!({"username": {"claim": "sub", "prefix": ""}, "extra": extra.collect::<Vec<_>>()});
    let mut suite = Suite::new(Issuer::start(ca), json!({"claimMappings": mappings}));
    for (case, line) in lines.iter().enumerate() {
        suite.token(
            line,
            suite.issuer.sign(with(claims.clone(), json!({"case": case}))),
            !line.starts_with('!'),
        );
    }
    suite
}

fn verdict(endpoint: &Endpoint, token: &str) -> Result<Value, u16> {
    let reply = endpoint.whoami(token);
    if reply.status == 201 { Ok(reply.user()) } else { Err(reply.status) }
}

#[test]
fn the_proxy_and_the_apiserver_agree_on_every_token() {
    let folder = tempfile::tempdir().unwrap();
    let ca = Authority::new(folder.path());
    let mut suites = verdicts::suites(&ca);
    suites.push(expressions(&ca));
    suites.extend(recipes::suites(&ca));
    let entries: Vec<_> = suites.iter().map(|suite| suite.entry.clone()).collect();
    let file = folder.path().join("authentication.json");
    replace_file(&file, document(&entries));

    let cluster = Cluster::start(&[&format!("--authentication-config={}", file.display())]);
    let (proxy, _) = start(&cluster.space(), &entries);
    let mut differences = Vec::new();
    for Suite { cases, .. } in &suites {
        eventually_eq(&cases[0].name, || cluster.api.whoami(&cases[0].token).status, 201);
        for Case { name, token, accepted } in cases {
            let theirs = verdict(&cluster.api, token);
            let ours = verdict(&proxy, token);
            if theirs != ours || ours.is_ok() != *accepted {
                let [theirs, ours] = [theirs, ours].map(|verdict| verdict.unwrap_or_else(Value::from));
                differences.push(format!(
                    "{name} (accepted: {accepted})\n  apiserver: {theirs}\n  proxy:     {ours}"
                ));
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
