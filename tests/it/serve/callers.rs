//! Client certificates and passthrough.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use rcgen::DnType;
use rustls::{
    HandshakeKind,
    version::{TLS12, TLS13},
};
use serde_json::{Value, json};

use crate::support::*;

fn certificates_on(space: &Space) -> Value {
    let tls = json!({"clientAuth": "optional", "clientCAFile": space.cluster.ca.file});
    json!({"tls": tls, "authentication": {"clientCertificates": true}})
}

#[test]
fn a_certificate_is_the_same_person_as_at_the_apiserver_once_opted_in() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let mut proxy = Proxy::start(&space, certificates_on(&space));
    let member_of =
        |group: &str| {
            ca.client_config(Some(&ca.issue_with("u-cert", |params| {
                params.distinguished_name.push(DnType::OrganizationName, group)
            })))
        };
    let tls = member_of("devs");
    let holder = Endpoint::http2(proxy.port, tls.clone());
    assert_eq!(
        comparable(holder.whoami("").user()),
        Endpoint::http1(space.cluster.port, tls).whoami("").user()
    );
    let with_spare = ca.issue("u-spare");
    let spare = ca.issue_until("old", SystemTime::now() - Duration::from_secs(60));
    replace_file(
        &with_spare.cert,
        [&with_spare, &spare].map(|pair| std::fs::read_to_string(&pair.cert).unwrap()).concat(),
    );
    assert_eq!(Endpoint::http2(proxy.port, ca.client_config(Some(&with_spare))).whoami("").status, 201);
    let login = space.login();
    assert_eq!(holder.whoami(&login.token).user()["username"], login.user);
    assert_eq!([holder.whoami("token-a:wrong").status, holder.whoami("foreign").status], [401, 401]);
    Endpoint::http2(proxy.port, member_of("system:masters")).whoami("").assert_refusal(401, "reserved");
    let nameless = ca.issue_with("", |params| params.distinguished_name = rcgen::DistinguishedName::new());
    Endpoint::http2(proxy.port, ca.client_config(Some(&nameless)))
        .whoami("")
        .assert_refusal(401, "user name is empty");

    proxy.configure(json!({"authentication": {"clientCertificates": false}}));
    holder.whoami("").assert_refusal(401, "no bearer token");
}

#[test]
fn a_certificates_expiry_ends_its_streams_and_its_connection() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let user = unique("u");
    let proxy = Proxy::start(&space, certificates_on(&space));
    space.cluster.grant(&user, json!("cluster-admin"));
    let tls = ca.client_config(Some(&ca.issue_until(&user, SystemTime::now() + Duration::from_secs(4))));
    let holder = Endpoint::http2(proxy.port, tls);
    assert!(holder.open(&space.watch(), "").await_end().contains("certificate expired"));
    holder.whoami("").assert_refusal(401, "certificate expired");
}

#[test]
fn an_expired_certificate_or_intermediate_cannot_resume_its_session() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let proxy = Proxy::start(&space, certificates_on(&space));
    let soon = SystemTime::now() + Duration::from_secs(5);
    let brief = Authority::with(space.cluster.folder(), Some(ca), |params| params.not_after = soon.into());
    let pairs = [ca.issue_until("u-cert", soon), brief.issue("u-cert")];
    let clients = pairs
        .iter()
        .flat_map(|pair| [&TLS12, &TLS13].map(|version| ca.client_speaking(&[version], Some(pair))));
    let clients: Vec<_> = clients.collect();
    let ask = |tls| {
        let mut raw = Raw::connect(proxy.port, tls).unwrap();
        (raw.exchange("GET /version", &[]), raw.0.conn.handshake_kind())
    };
    assert!(clients.iter().all(|tls| ask(tls).0.starts_with("HTTP/1.1 200")));
    eventually("they expire", || SystemTime::now() > soon);
    for (head, handshake) in clients.iter().map(ask) {
        assert_eq!(handshake, Some(HandshakeKind::Resumed));
        assert!(head.starts_with("HTTP/1.1 401") && head.contains("expired"), "{head}");
    }
}

#[test]
fn a_service_accounts_name_gains_no_group_that_it_did_not_claim() {
    let space = Space::new();
    let account = "system:serviceaccount:kube-system:named";
    let mut settings = certificates_on(&space);
    settings["authentication"]["allowReserved"] = json!([account]);
    let proxy = Proxy::start(&space, settings);
    let tls = space.cluster.ca.client_config(Some(&space.cluster.ca.issue(account)));
    let [direct, proxied] =
        [space.cluster.port, proxy.port].map(|port| Endpoint::http1(port, tls.clone()).whoami("").user());
    assert_eq!(proxied["groups"], json!(["system:authenticated"]));
    assert_eq!(comparable(proxied), direct);
}

#[test]
fn a_token_that_the_apiserver_would_read_as_none_is_not_passed_through() {
    let space = Space::new();
    let proxy = Proxy::start(&space, json!({"authentication": {"passthrough": true}}));
    for token in [" x", "\u{a0}", "\u{2003}", "x y", "\tx"] {
        let carrier = format!("base64url.bearer.authorization.k8s.io.{}", URL_SAFE_NO_PAD.encode(token));
        proxy.whoami_with("", &[("Sec-WebSocket-Protocol", &carrier)]).assert_refusal(401, "white space");
    }
    proxy.whoami_with("", &[("Authorization", "Bearer \u{a0}")]).assert_refusal(401, "white space");
}

#[test]
fn a_foreign_token_passes_through_with_nothing_of_the_proxys() {
    let space = Space::new();
    let cluster = &space.cluster;
    // With this certificate on the connection, the apiserver would ignore a bad bearer token.
    let own = cluster.ca.issue_with("proxy", |params| {
        params.distinguished_name.push(DnType::OrganizationName, "system:masters")
    });
    let kubeconfig = cluster.kubeconfig(cluster.port, own.as_user());
    let mut proxy = Proxy::start(&space, json!({"upstream": {"kubeconfig": kubeconfig}}));
    let (account, token) = space.service_account();
    proxy.whoami(&token).assert_refusal(401, "neither a Rancher token");

    proxy.configure(json!({"authentication": {"passthrough": true}}));
    assert_eq!(proxy.whoami(&space.login().token).status, 201);
    assert_eq!(proxy.whoami(&token).user(), cluster.api.whoami(&token).user());
    assert_eq!(proxy.whoami_with(&token, &[("Impersonate-User", "admin")]).status, 403);
    let nonsense = proxy.whoami("nonsense");
    assert!(nonsense.status == 401 && nonsense.headers.contains_key("warning"), "{nonsense:?}");
    assert_eq!((proxy.whoami("").status, proxy.readiness().as_str()), (401, "ok\n"));

    cluster.grant(&account, json!("cluster-admin"));
    let tunnel = proxy.raw().websocket(&space.watch(), &bearer(&token));
    proxy.configure(json!({"authentication": {"passthrough": false}}));
    tunnel.await_end();
}

#[test]
fn a_token_that_we_refused_is_never_passed_on() {
    let space = Space::new();
    let expired = space.login_with(json!({}), json!({"expiresAt": stamp(-1)}));
    let front = StandIn::start(&space.cluster, |_| Answer::Real);
    let mut proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.configure(json!({"authentication": {"passthrough": true}}));
    for token in [&expired.token, "token-unknown:secret", "ext/x:y", ":"] {
        assert_eq!(proxy.whoami(token).status, 401);
    }
    assert!(front.seen(WHOAMI).is_empty());
}

also_as_front_proxy!(
    a_certificate_is_the_same_person_as_at_the_apiserver_once_opted_in,
    a_service_accounts_name_gains_no_group_that_it_did_not_claim,
    a_foreign_token_passes_through_with_nothing_of_the_proxys,
);
