//! `doctor --all`.

use serde_json::{Value, json};

use super::tunnel::{Agent, Fleet};
use crate::{
    support::*,
    sync::{downstream::Downstream, rancher::old_hash},
};

#[test]
fn one_line_for_each_cluster_says_how_its_mirror_and_its_endpoint_stand() {
    let fleet = Fleet::start();
    let cluster = fleet.import_shared();
    let away = fleet.import(Agent::Away);
    cluster.label(json!({"env": "prod"}));
    let login = cluster.login();
    let examine = || {
        let found = run(&mut fleet.command("doctor", &["--selector", "env=prod", "-o", "json"]), "");
        let report: Value = serde_json::from_str(&found.stdout).unwrap();
        assert_eq!(
            (found.code, report["clusters"].as_array().unwrap().len()),
            (Some(i32::from(report["ok"] == false)), 1)
        );
        report["clusters"][0].clone()
    };
    let stalled = examine();
    assert!(stalled["status"] == "fail" && stalled["lagSeconds"].as_u64() >= Some(2), "{stalled}");
    assert!(fleet.space.versions().is_empty());

    run(&mut fleet.command("sync", &["--selector", "env=prod", "--once"]), "").ok();
    let mut proxy = Proxy::start(&fleet.space, json!({}));
    let ca = fleet.space.cluster.ca.pem();
    let advertise = |port: u16, ca: &str| {
        let endpoint = json!({"fqdn": format!("127.0.0.1:{port}"), "caCerts": ca});
        cluster.patch(
            "clusters",
            &cluster.id,
            json!({"spec": {"displayName": "prod\n1", "localClusterAuthEndpoint": endpoint}}),
        );
        examine()["endpoint"].take()
    };
    for (port, ca, cause) in [
        (fleet.space.cluster.port, &ca, "is not ace-proxy"),
        (proxy.port, &cluster.cluster.ca.pem(), "certificate"),
        (proxy.port, &"junk".into(), "the CA in Rancher cannot be used"),
    ] {
        let found = advertise(port, ca);
        assert!(found["status"] == "fail" && found["message"].to_string().contains(cause), "{found}");
    }
    assert_eq!(advertise(proxy.port, &ca)["status"], "ok");

    cluster.hashed_token(&login.user, old_hash);
    let table = run(&mut fleet.command("doctor", &[]), "");
    let line = |id: &str| {
        let found = table.stdout.lines().find(|line| line.contains(&format!("{id} "))).unwrap();
        found.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        (table.code, table.stdout.lines().take_while(|line| !line.is_empty()).count()),
        (Some(1), 4),
        "{table:?}"
    );
    let works = format!("127.0.0.1:{}: an ace-proxy answers; no login was tried (see --probe)", proxy.port);
    assert_eq!(
        line(&cluster.id),
        format!("warn {} prod\\n1 on tunnel 0s 1 up to date; tokens: 1 {works}", cluster.id)
    );
    assert!(
        line(&away.id).starts_with("FAIL") && line(&away.id).contains("cluster agent disconnected"),
        "{table:?}"
    );

    proxy.configure(json!({"enabled": false}));
    assert!(examine()["endpoint"]["message"].to_string().contains("is switched off"));
    proxy.configure(json!({"proxyProtocol": {"from": ["127.0.0.1"]}}));
    assert!(examine()["endpoint"]["message"].to_string().contains("sent no PROXY protocol header"));
}

#[test]
fn it_says_how_to_set_an_address_who_gets_in_and_what_bypasses_a_lock() {
    let fleet = Fleet::start();
    let cluster = fleet.import_shared();
    let login = cluster.login();
    run(&mut fleet.command("sync", &["--once"]), "").ok();
    let doctor = |user: &str| run(&mut fleet.command("doctor", &["--user", user]), "");
    let found = doctor(&login.user).stdout;
    assert!(
        found.contains("not checked: no FQDN") && found.contains("localClusterAuthEndpoint: {fqdn: $fqdn"),
        "{found}"
    );
    assert!(found.contains("gets in by a token (1 valid)"), "{found}");
    let unknown = doctor("nobody@example.com");
    assert!(unknown.code == Some(1) && unknown.stdout.contains("is not known here"), "{unknown:?}");

    invoke::ace(&fleet.space, &["lock", "create", "--user", &login.user, "--reason", "a stolen laptop"]).ok();
    let locked = doctor(&login.user).stdout;
    assert!(locked.contains("a stolen laptop") && !locked.contains("gets in"), "{locked}");
}

#[test]
fn an_outage_of_rancher_is_reported_once() {
    let fleet = Fleet::start();
    for _ in 0..3 {
        fleet.import(Agent::Away);
    }
    fleet.connect(&fleet.rancher, Agent::Away);
    let found = run(&mut fleet.command("doctor", &[]), "");
    assert_eq!(
        (found.code, found.stdout.matches("cluster agent disconnected").count()),
        (Some(1), 1),
        "{found:?}"
    );
}
