//! `sync --all --probe` and `doctor --all --probe`.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::tunnel::{Agent, Fleet};
use crate::{
    support::*,
    sync::{downstream::Downstream, rancher::Rancher, running::Sync},
};

const PROBING: &[&str] = &["--probe", "--probe-interval=1s"];

fn advertise(cluster: &Rancher, fqdn: String, ca: &str) {
    let endpoint = json!({"fqdn": fqdn, "caCerts": ca});
    cluster.patch("clusters", &cluster.id, json!({"spec": {"localClusterAuthEndpoint": endpoint}}));
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

/// Returns the names of the probes' tokens and Secrets.
fn probe_objects(space: &Space) -> Vec<Value> {
    let paths = [space.cattle("clusterauthtokens"), space.core("secrets")];
    let lists = paths.map(|path| space.cluster.get(&format!("{path}?labelSelector=ace-proxy/probe")));
    lists
        .iter()
        .flat_map(|list| list["items"].as_array().unwrap())
        .map(|item| item["metadata"]["name"].clone())
        .collect()
}

#[track_caller]
fn await_failure(sync: &Sync, cluster: &Rancher, step: &str) {
    sync.await_metric(&format!("endpoint_failed{{cluster=\"{}\",step=\"{step}\"}}", cluster.id), 1);
    sync.await_of(cluster, "endpoint_up", 0);
}

#[test]
fn each_broken_step_is_named() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    // With this option the resolver sends no query, and every name that is not in /etc/hosts fails.
    let sync = Sync::spawn(fleet.command("sync", PROBING).env("RES_OPTIONS", "attempts:0"), space);
    sync.await_of(&cluster, "endpoint_checked", 0);
    assert_eq!(probe_objects(space), [Value::Null; 0]);

    let ca = space.cluster.ca.pem();
    let mut proxy = Proxy::start(space, json!({}));
    let of_another_cluster = Proxy::start(&Space::new(), json!({}));
    let (account, token) = space.service_account();
    let reading = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    let kubeconfig = space.cluster.kubeconfig(space.cluster.port, json!({"token": token}));
    let powerless = Proxy::spawn(space, json!({"upstream": {"kubeconfig": kubeconfig}}), ace_proxy());
    let doctor = || run(&mut fleet.command("doctor", &["--probe"]), "");
    for (fqdn, ca, step) in [
        (loopback(proxy.port), "junk", "address"),
        ("nowhere.invalid".into(), &ca, "dns"),
        (loopback(free_port()), &ca, "connection"),
        (loopback(proxy.port), &cluster.cluster.ca.pem(), "certificate"),
        (loopback(space.cluster.port), &ca, "proxy"),
        (loopback(of_another_cluster.port), &ca, "token"),
        (loopback(powerless.port), &ca, "cache"),
    ] {
        advertise(&cluster, fqdn, ca);
        await_failure(&sync, &cluster, step);
    }
    space.cluster.grant(&account, reading);
    await_failure(&sync, &cluster, "impersonation");
    let failed = doctor();
    assert!(failed.code == Some(1) && failed.stdout.contains("permission to impersonate"), "{failed:?}");

    let relay = Relay::to(space.cluster.port);
    let kubeconfig = space.cluster.kubeconfig(relay.port, json!({"token": Cluster::PROXY}));
    proxy.configure(json!({"upstream": {"kubeconfig": kubeconfig}}));
    advertise(&cluster, loopback(proxy.port), &ca);
    sync.await_of(&cluster, "endpoint_up", 1);
    assert!(doctor().stdout.contains("a login works"));
    assert_eq!(probe_objects(space).len(), 2, "only the token of sync is left, with its Secret");
    assert_eq!(proxy.admin.metric("ace_proxy_local_token_uses_total"), Some(0.0));
    relay.lead_to(&[]);
    relay.cut();
    await_failure(&sync, &cluster, "apiserver");

    let unwritable = fleet.import(Agent::Away);
    advertise(&unwritable, loopback(proxy.port), &ca);
    await_failure(&sync, &unwritable, "write");
}

#[test]
fn replicas_keep_their_own_tokens_and_leave_nothing_behind() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    let proxy = Proxy::start(space, json!({}));
    let annotations = json!({"ace-proxy/fqdn": loopback(proxy.port), "ace-proxy/ca": space.cluster.ca.pem()});
    cluster.patch("clusters", &cluster.id, json!({"metadata": {"annotations": annotations}}));
    let [first, mut second] = [fleet.sync(PROBING), fleet.sync(PROBING)];
    for replica in [&first, &second] {
        replica.await_of(&cluster, "endpoint_up", 1);
    }
    let both = probe_objects(space);
    assert_eq!(both.len(), 4);

    // A token that somebody deletes is written again, under the same name.
    space.cluster.delete(&space.token_path(both[0].as_str().unwrap()));
    eventually_eq("the token is back", || probe_objects(space), both);

    second.process.signal(Signal::TERM);
    assert_eq!((second.process.await_exit(), probe_objects(space).len()), (Some(0), 2));
    assert!(!first.process.log().contains("endpoint fails"), "{}", first.process.log());
    cluster.switch(false);
    eventually("the last token is removed", || probe_objects(space).is_empty());
}

#[test]
fn rolling_restarts_of_the_proxy_raise_no_alarm_and_a_hung_endpoint_delays_no_revocation() {
    let fleet = Fleet::start();
    let space = &fleet.space;
    let cluster = fleet.import_shared();
    let ca = space.cluster.ca.pem();
    let mut proxy = Proxy::start(space, json!({}));
    let balancer = Relay::to(proxy.port);
    advertise(&cluster, loopback(balancer.port), &ca);
    let sync = fleet.sync(PROBING);
    for _ in 0..5 {
        eventually("the probe logs in", || {
            proxy.admin.metric("ace_proxy_requests_total{code=\"201\"}").is_some()
        });
        let next = Proxy::start(space, json!({}));
        balancer.lead_to(&[next.port]);
        proxy = next;
    }
    assert!(!sync.process.log().contains("endpoint fails"), "{}", sync.process.log());

    let hung = StandIn::https(&space.cluster.server, |_| Answer::Never);
    advertise(&cluster, loopback(hung.port), &ca);
    let login = cluster.login();
    space.await_token(&login.name);
    eventually("the probe hangs", || !hung.requests().is_empty());
    cluster.delete("tokens", &login.name);
    eventually("the token is revoked", || !space.has_token(&login.name));
    assert_eq!(
        sync.metric(&format!("endpoint_up{{cluster=\"{}\"}}", cluster.id)),
        Some(1.0),
        "the probe has ended"
    );
}
