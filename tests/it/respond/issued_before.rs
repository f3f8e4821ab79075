//! Locks that stop only older credentials.

use std::time::SystemTime;

use jiff::Timestamp;
use serde_json::json;

use super::pod::lock;
use crate::{
    jwt::issuer::Issuer,
    support::{invoke::*, *},
    sync::{downstream::Downstream, rancher::pair, running::Sync},
};

/// Creates a lock on the credentials that exist, and waits until a new one would be newer.
fn lock_existing(space: &Space, target: &[&str]) {
    lock(space, &[target, &["--issued-before", "now", "--reason", "stolen"]].concat());
    let locked = Timestamp::now().as_second();
    eventually("the next second has begun", || Timestamp::now().as_second() > locked);
}

#[test]
fn a_rancher_token_is_as_old_as_rancher_says_however_often_it_is_mirrored() {
    let (rancher, space) = pair();
    let proxy = Proxy::start(&space, json!({}));
    let stolen = rancher.login();
    let _sync = Sync::start(&rancher, &space);
    proxy.await_status(&stolen.token, 201);
    space.cluster.grant(&stolen.user, json!("cluster-admin"));
    let watch = proxy.open(&space.watch(), &stolen.token);
    lock_existing(&space, &["--user", &stolen.user]);
    assert!(watch.await_end().contains("stolen"));

    space.cluster.delete(&space.token_path(&stolen.name));
    space.await_token(&stolen.name);
    proxy.await_status(&stolen.token, 403);
    let fresh = rancher.token(&stolen.user, json!({}));
    proxy.await_status(&fresh.token, 201);
    let locked = ace(&space, &["token", "list", "--state", "locked"]).ok();
    assert!(locked.contains(&stolen.name) && !locked.contains(&fresh.name), "{locked}");
    assert_fails(&ace(&space, &["lock", "check", "--user", &stolen.user]), 1, "only their older credentials");
}

#[test]
fn a_new_local_token_gets_in_and_a_copy_of_unknown_age_does_not() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({}));
    let stolen = space.login();
    lock_existing(&space, &["--user", &stolen.user]);
    proxy.await_status(&stolen.token, 403);
    let (name, secret) = create(&space, &["--user", &stolen.user]);
    proxy.await_status(&format!("{name}:{secret}"), 201);

    let copy = space.add_token(&stolen.user, json!({}));
    let of_ranchers_mirror = json!({"metadata": {"labels": {"cattle.io/creator": "norman"}}});
    space.cluster.patch(&space.token_path(&copy.name), of_ranchers_mirror);
    proxy.await_status(&copy.token, 403);
    proxy.whoami(&copy.token).assert_refusal(403, "not known to be newer than");
}

#[test]
fn a_jwt_is_as_old_as_its_sign_in_and_a_certificate_as_its_validity() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let issuer = Issuer::start(ca);
    let file = space.cluster.folder().join(unique("issuers"));
    let entry = issuer.entry(json!({"claimMappings": {"username": {"claim": "sub", "prefix": ""}}}));
    let issuers = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration", "jwt": [entry]});
    replace_file(&file, issuers.to_string());
    let tls = json!({"clientAuth": "optional", "clientCAFile": ca.file});
    let authentication = json!({"configFile": file, "clientCertificates": true});
    let proxy = Proxy::start(&space, json!({"tls": tls, "authentication": authentication}));
    lock_existing(&space, &["--user", "eve", "--exact"]);
    proxy.await_metric("locks", 1.0);

    let now = Timestamp::now().as_second();
    for (auth_time, status) in
        [(json!(now - 60), 403), (json!(null), 403), (json!(now * 1000), 403), (json!(now), 201)]
    {
        let jwt = issuer.sign(json!({"sub": "eve", "iat": now, "auth_time": auth_time}));
        proxy.await_status(&jwt, status);
        let report = doctor(ace_proxy(), &["--config", proxy.file.to_str().unwrap(), "--jwt", &jwt]);
        assert_eq!(report.mentions("stolen"), status == 403, "{auth_time}");
    }
    let new = ca.issue_with("eve", |params| params.not_before = SystemTime::now().into());
    for (pair, status) in [(ca.issue("eve"), 403), (new, 201)] {
        assert_eq!(Endpoint::http2(proxy.port, ca.client_config(Some(&pair))).whoami("").status, status);
    }
}
