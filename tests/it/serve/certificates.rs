//! Certificates of many shapes, shown to the apiserver and to the proxy.

use std::{
    fs,
    path::Path,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose, GeneralSubtree,
    IsCa, KeyUsagePurpose, NameConstraints,
};
use serde_json::{Value, json};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);
const UID: &[u64] = &[1, 3, 6, 1, 4, 1, 57683, 2];
/// The bytes that say "version 3" at the head of a certificate. The serial number follows.
const VERSION_BYTES: usize = 5;

type Shape = fn(&mut CertificateParams);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    Both,
    Neither,
    /// Only the apiserver takes it. The log and `doctor` then say this.
    Reissue(&'static str),
}

fn critical(params: &mut CertificateParams, oid: &[u64], content: &[u8]) {
    let mut extension = CustomExtension::from_oid_content(oid, content.to_vec());
    extension.set_criticality(true);
    params.custom_extensions.push(extension);
}

fn expired(params: &mut CertificateParams) {
    params.not_after = (SystemTime::now() - HOUR).into();
}

fn not_yet_valid(params: &mut CertificateParams) {
    params.not_before = (SystemTime::now() + HOUR).into();
}

fn for_servers(params: &mut CertificateParams) {
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
}

fn unknown_extension(params: &mut CertificateParams) {
    critical(params, &[1, 3, 6, 1, 4, 1, 32473, 1], b"\x05\x00");
}

fn marked_as_ca(params: &mut CertificateParams) {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
}

/// Signers that may vouch for nobody, as a root or as an intermediate.
const UNFIT_SIGNERS: [(&str, Shape); 8] = [
    ("CA:FALSE", |params| params.is_ca = IsCa::ExplicitNoCa),
    ("no basicConstraints", |params| params.is_ca = IsCa::NoCa),
    ("expired", expired),
    ("not yet valid", not_yet_valid),
    ("for servers", for_servers),
    ("no keyCertSign", |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature]),
    ("unknown critical extension", unknown_extension),
    ("for other names", |params| {
        let permitted_subtrees = vec![GeneralSubtree::DnsName("example.com".into())];
        params.name_constraints = Some(NameConstraints { permitted_subtrees, excluded_subtrees: Vec::new() });
    }),
];

const LEAVES: [(&str, Shape, Expected); 10] = [
    ("plain", |_| {}, Expected::Both),
    ("no extendedKeyUsage", |params| params.extended_key_usages.clear(), Expected::Both),
    ("a group", |params| params.distinguished_name.push(DnType::OrganizationName, "devs"), Expected::Both),
    (
        "a uid",
        |params| params.distinguished_name.push(DnType::CustomDnType(UID.into()), "42"),
        Expected::Both,
    ),
    ("expired", expired, Expected::Neither),
    ("not yet valid", not_yet_valid, Expected::Neither),
    ("for servers", for_servers, Expected::Neither),
    ("unknown critical extension", unknown_extension, Expected::Neither),
    ("marked as a CA", marked_as_ca, Expected::Reissue("basicConstraints=CA:FALSE")),
    (
        "critical policies",
        |params| critical(params, &[2, 5, 29, 32], b"\x30\x08\x30\x06\x06\x04\x55\x1d\x20\x00"),
        Expected::Reissue("certificatePolicies"),
    ),
];

/// The cases, and the CA file that they are judged by.
fn cases(folder: &Path) -> (Vec<(String, Pair, Expected)>, String) {
    let ca = Authority::new(folder);
    let mut bundle = ca.pem();
    let mut cases = Vec::new();
    for (name, shape, expected) in LEAVES {
        cases.push((format!("leaf: {name}"), ca.issue_with("u-cert", shape), expected));
    }
    let version_1 = ca.issue_tampered("u-cert", |content| drop(content.drain(..VERSION_BYTES)));
    cases.push(("X.509 v1".into(), version_1, Expected::Reissue("X.509 v1")));
    let negative = ca.issue_tampered("u-cert", |content| content[VERSION_BYTES + 2] = 0x81);
    cases.push(("a negative serial".into(), negative, Expected::Neither));

    for (name, shape) in UNFIT_SIGNERS {
        let root = Authority::with(folder, None, shape);
        bundle += &root.pem();
        cases.push((format!("root: {name}"), root.issue("u-cert"), Expected::Neither));
        let intermediate = Authority::with(folder, Some(&ca), shape);
        cases.push((format!("intermediate: {name}"), intermediate.issue("u-cert"), Expected::Neither));
    }
    let last =
        Authority::with(folder, None, |params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)));
    bundle += &last.pem();
    let under = |root| Authority::with(folder, Some(root), |_| {}).issue("u-cert");
    cases.push(("an intermediate".into(), under(&ca), Expected::Both));
    cases.push(("right under pathlen:0".into(), last.issue("u-cert"), Expected::Both));
    cases.push(("an intermediate under pathlen:0".into(), under(&last), Expected::Neither));

    let stranger = Authority::new(folder);
    cases.push(("a stranger's".into(), stranger.issue("u-cert"), Expected::Neither));
    let listed: [(&str, Shape, Expected); 4] = [
        ("plain", |_| {}, Expected::Both),
        ("marked as a CA", marked_as_ca, Expected::Both),
        ("expired", expired, Expected::Neither),
        ("for servers", for_servers, Expected::Neither),
    ];
    for (name, shape, expected) in listed {
        let pair = stranger.issue_with("u-cert", shape);
        bundle += &fs::read_to_string(&pair.cert).unwrap();
        cases.push((format!("listed itself: {name}"), pair, expected));
    }
    (cases, bundle)
}

#[test]
fn nobody_gets_in_whom_the_apiserver_refuses_and_every_other_refusal_says_how_to_reissue() {
    let folder = tempfile::tempdir().unwrap();
    let (cases, bundle) = cases(folder.path());
    let file = folder.path().join("bundle.crt");
    fs::write(&file, bundle).unwrap();
    let cluster = Cluster::start(&[&format!("--client-ca-file={}", file.display())]);
    let space = cluster.space();
    let settings = json!({"tls": {"clientAuth": "optional", "clientCAFile": file}, "authentication": {"clientCertificates": true}});
    let proxy = Proxy::start(&space, settings.clone());
    proxy.process.await_log("is not marked as a CA (basicConstraints)");
    let who = |port, pair: &Pair| {
        let kubeconfig = cluster.kubeconfig(port, pair.as_user());
        let done = run(cluster.kubectl(&kubeconfig).args(["auth", "whoami", "-ojson"]), "");
        serde_json::from_str::<Value>(&done.stdout)
            .ok()
            .map(|review| comparable(constrained::with_plain_keys(review["status"]["userInfo"].clone())))
    };
    for (name, pair, expected) in cases {
        let direct = who(cluster.port, &pair);
        assert_eq!(direct.is_some(), expected != Expected::Neither, "at the apiserver: {name}");
        assert_eq!(who(proxy.port, &pair), direct.filter(|_| expected == Expected::Both), "{name}");
        if let Expected::Reissue(advice) = expected {
            // The first one's log is throttled by now.
            let proxy = Proxy::start(&space, settings.clone());
            let kubeconfig = cluster.kubeconfig(proxy.port, pair.as_user());
            doctor(ace_proxy(), &["--client-kubeconfig", kubeconfig.to_str().unwrap()])
                .assert_fails_only("client.certificate", advice);
            proxy.process.await_log(advice);
        }
    }
}

#[test]
fn an_apiserver_is_trusted_by_the_same_rules_as_kubectl_has() {
    let cluster = Cluster::shared();
    let for_clients: Shape = |params| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let signers =
        UNFIT_SIGNERS.map(
            |(name, shape)| if name == "for servers" { ("for clients", for_clients) } else { (name, shape) },
        );
    for (name, shape) in signers.into_iter().chain([("fit", (|_| {}) as Shape)]) {
        let ca = Authority::with(cluster.folder(), None, shape);
        let empty = json!({"metadata": {"resourceVersion": "1"}, "items": []}).to_string();
        let server = StandIn::https(&ca.issue("apiserver"), move |_| Answer::Text(200, empty.clone()));
        let kubeconfig = cluster.kubeconfig(server.port, json!({"token": "any"}));
        let text = fs::read_to_string(&kubeconfig).unwrap();
        replace_file(&kubeconfig, text.replace(cluster.ca.file.to_str().unwrap(), ca.file.to_str().unwrap()));
        let kubectl = run(cluster.kubectl(&kubeconfig).args(["get", "--raw=/api"]), "");
        let ours = run(ace_proxy().args(["token", "list", "--kubeconfig"]).arg(&kubeconfig), "");
        assert_eq!(
            [kubectl.code, ours.code].map(|code| code == Some(0)),
            [name == "fit"; 2],
            "{name}: {ours:?}"
        );
        if name == "CA:FALSE" {
            assert!(ours.stderr.contains("is not marked as a CA"), "{ours:?}");
        }
    }
}

#[test]
fn a_session_with_an_apiserver_is_not_resumed_once_its_certificate_has_expired() {
    let space = Space::new();
    let cluster = &space.cluster;
    let token = space.login().token;
    let soon = SystemTime::now() + Duration::from_secs(8);
    let server = StandIn::showing(&cluster.ca.issue_until("apiserver", soon), cluster);
    let proxy = Proxy::start(&space, server.as_upstream(cluster));
    // Each upgrade takes a new connection.
    let upgrade = || {
        Reply::of(
            proxy
                .http1()
                .request("GET", "/version", &token)
                .header("connection", "upgrade")
                .header("upgrade", "a"),
        )
    };
    eventually_eq("it is reached", || upgrade().status, 200);
    eventually("it expires", || SystemTime::now() > soon);
    upgrade().assert_refusal(502, "expired");
}
