//! Certificates, mutual TLS and cipher suites, changed while the proxy runs.

use std::{
    fs,
    os::unix::fs::symlink,
    time::{Duration, SystemTime},
};

use rustls::{CipherSuite, ClientConfig, HandshakeKind, version::TLS12};
use serde_json::json;

use crate::support::*;

fn serves(proxy: &Proxy, pair: &Pair) -> bool {
    proxy.raw().0.conn.peer_certificates() == Some(&pair.chain())
}

#[test]
fn a_mounted_secret_rotates_and_open_streams_survive() {
    let space = Space::new();
    let mount = space.cluster.folder().join(unique("mount"));
    let in_a_day = SystemTime::now() + Duration::from_hours(24);
    let pairs = [space.cluster.ca.issue("one"), space.cluster.ca.issue_until("two", in_a_day)];
    for (version, pair) in ["one", "two"].iter().zip(&pairs) {
        fs::create_dir_all(mount.join(version)).unwrap();
        fs::copy(&pair.cert, mount.join(version).join("tls.crt")).unwrap();
        fs::copy(&pair.key, mount.join(version).join("tls.key")).unwrap();
    }
    for (target, link) in
        [("one", "..data"), ("two", "..next"), ("..data/tls.crt", "tls.crt"), ("..data/tls.key", "tls.key")]
    {
        symlink(target, mount.join(link)).unwrap();
    }
    let proxy = Proxy::start(
        &space,
        json!({"tls": {"certFile": mount.join("tls.crt"), "keyFile": mount.join("tls.key")}}),
    );
    let mut watch = proxy.open(&space.watch(), &space.administrator().token);
    assert!(serves(&proxy, &pairs[0]));
    fs::rename(mount.join("..next"), mount.join("..data")).unwrap();
    eventually("the new certificate is served", || serves(&proxy, &pairs[1]));
    space.announce("rotated");
    watch.await_text("rotated");
    let expiry = in_a_day.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as f64;
    proxy.await_metric(r#"certificate_expiry_timestamp_seconds{certificate="serving"}"#, expiry);
}

#[test]
fn a_half_written_pair_leaves_the_last_good_one_and_blocks_nothing_else() {
    let space = Space::new();
    let [live, next] = ["live", "next"].map(|name| space.cluster.ca.issue(name));
    let mut proxy = Proxy::start(&space, json!({"tls": {"certFile": live.cert, "keyFile": live.key}}));
    let before = live.chain();
    let certificate = fs::read_to_string(&next.cert).unwrap();
    for (content, cause) in [(&certificate[..200], "cut short"), (&certificate, "does not belong")] {
        fs::write(&live.cert, content).unwrap();
        proxy.process.await_log(cause);
        assert_eq!(proxy.raw().0.conn.peer_certificates(), Some(&before[..]));
    }
    proxy.await_metric(r#"last_reload_successful{source="config"}"#, 0.0);
    proxy.config["tls"]["clientAuth"] = json!("required");
    proxy.config["tls"]["clientCAFile"] = json!(space.cluster.ca.file);
    replace_file(&proxy.file, proxy.config.to_string());
    eventually("a certificate is required", || proxy.http1().whoami("").status == 0);

    let as_saved_on_windows =
        format!("\u{feff}{}", fs::read_to_string(&next.key).unwrap().replace('\n', "\r\n"));
    fs::write(&live.key, as_saved_on_windows).unwrap();
    eventually("the new pair is served", || serves(&proxy, &next));
    proxy.await_metric(r#"last_reload_successful{source="config"}"#, 1.0);
}

#[test]
fn keys_are_taken_as_pkcs1_and_sec1_too() {
    let space = Space::new();
    for (generate, marker) in [
        (&["genrsa", "-traditional", "2048"][..], "BEGIN RSA PRIVATE KEY"),
        (&["ecparam", "-genkey", "-name", "prime256v1"], "BEGIN EC PRIVATE KEY"),
    ] {
        let openssl = |arguments: &[&str], input| {
            run(std::process::Command::new("openssl").args(arguments), input).ok()
        };
        let key = openssl(generate, "");
        assert!(key.contains(marker));
        let both = space.cluster.folder().join(unique("both"));
        fs::write(&both, openssl(&["req", "-x509", "-key", "/dev/stdin", "-subj", "/CN=x"], &key) + &key)
            .unwrap();
        assert_eq!(
            Proxy::start(&space, json!({"tls": {"certFile": both, "keyFile": both}})).readiness(),
            "ok\n"
        );
    }
}

#[test]
fn mutual_tls_tightens_and_loosens_and_binds_open_connections() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let token = space.administrator().token;
    let mut proxy = Proxy::start(&space, json!({}));
    let holder = Endpoint::http2(proxy.port, ca.client_config(Some(&ca.issue("holder"))));
    assert_eq!(holder.whoami(&token).status, 201);
    let watch = proxy.open(&space.watch(), &token);
    let mut kept_open = proxy.raw();

    proxy.configure(json!({"tls": {"clientAuth": "optional", "clientCAFile": ca.file}}));
    eventually("the holder moves to a connection that shows its certificate", || {
        assert_eq!(holder.get("/version", &token).status, 200);
        proxy.admin.metric(r#"ace_proxy_open_connections{client_certificate="true"}"#) == Some(1.0)
    });
    let mut holders_watch = holder.open(&space.watch(), &token);

    proxy.configure(json!({"tls": {"clientAuth": "required"}}));
    assert!(watch.await_end().contains("certificate is now required"));
    let refused = kept_open.exchange("GET /version", &[&bearer(&token)]);
    assert!(refused.starts_with("HTTP/1.1 401") && refused.contains("connection: close"), "{refused}");
    // kubectl reports whichever comes first: the alert, or the failure of its own write to the closed connection.
    eventually("kubectl shows the TLS alert", || {
        let refused = run(proxy.kubectl(&token).args(["get", "--raw=/version"]), "");
        assert_eq!(refused.code, Some(1), "{refused:?}");
        refused.stderr.contains("certificate required")
    });
    assert_eq!(holder.whoami(&token).status, 201);

    proxy.configure(json!({"tls": {"clientAuth": "none"}}));
    assert_eq!(proxy.http1().whoami(&token).status, 201);
    space.announce("throughout");
    holders_watch.await_text("throughout");
}

#[test]
fn a_new_client_ca_binds_open_and_resumed_connections() {
    let space = Space::new();
    let [old_ca, new_ca] = [(); 2].map(|()| Authority::new(space.cluster.folder()));
    let proxy = Proxy::start(&space, json!({"tls": {"clientAuth": "required", "clientCAFile": old_ca.file}}));
    let authorization = bearer(&space.administrator().token);
    let [old, new] = [&old_ca, &new_ca].map(|ca| space.cluster.ca.client_config(Some(&ca.issue("client"))));
    let status = |tls: &ClientConfig| {
        Raw::connect(proxy.port, tls).unwrap().exchange("GET /version", &[&authorization])
    };
    assert!(status(&old).starts_with("HTTP/1.1 200"));
    let resumed = Raw::connect(proxy.port, &old).unwrap();
    assert_eq!(resumed.0.conn.handshake_kind(), Some(HandshakeKind::Resumed));
    let tunnel = resumed.websocket(&space.watch(), &authorization);

    replace_file(&old_ca.file, new_ca.pem());
    tunnel.await_end();
    assert_eq!(status(&old), "");
    assert!(status(&new).starts_with("HTTP/1.1 200"));
}

#[test]
fn the_admin_port_moves_to_mutual_tls_with_no_gap_and_probes_keep_working() {
    let space = Space::new();
    let ca = &space.cluster.ca;
    let mut proxy = Proxy::start(&space, json!({}));
    let port = proxy.admin_port;
    let scraper = ca.issue("scraper");
    let statuses = |path| {
        let https = |identity| Endpoint::http1(port, ca.client_config(identity));
        [Endpoint::plain(port), https(None), https(Some(&scraper))].map(|client| client.get(path, "").status)
    };
    assert_eq!(statuses("/metrics"), [200, 0, 0]);
    proxy.configure(json!({"admin": {"tls": {"mode": "optional", "clientCAFile": ca.file}}}));
    assert_eq!(statuses("/metrics"), [200, 200, 200]);
    proxy.configure(json!({"admin": {"tls": {"mode": "required"}}}));
    assert_eq!(
        [statuses("/metrics"), statuses("/readyz"), statuses("/healthz")],
        [[403, 403, 200], [200; 3], [200; 3]]
    );
    proxy.configure(json!({"admin": {"tls": {"clientCAFile": null}}}));
    assert_eq!(statuses("/metrics"), [403, 200, 200]);
    proxy.configure(json!({"admin": {"tls": {"mode": "none"}}}));
    assert_eq!(statuses("/metrics"), [200, 0, 0]);
}

#[test]
fn ranchers_variables_choose_versions_and_suites_until_the_file_does() {
    let space = Space::new();
    let chacha = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305";
    let lacking = "TLS_ECDHE_RSA_WITH_AES_128_CBC_SHA";
    let mut command = ace_proxy();
    command
        .env("CATTLE_TLS_MIN_VERSION", "1.3")
        .env("CATTLE_TLS_CIPHERS", format!("{chacha}, {chacha},{lacking}"));
    let mut proxy = Proxy::spawn(&space, json!({}), command).ready();
    proxy.process.await_log(lacking);
    let tls12 = space.cluster.ca.client_speaking(&[&TLS12], None);
    let suite = |proxy: &Proxy| {
        Raw::connect(proxy.port, &tls12).ok().and_then(|raw| raw.0.conn.negotiated_cipher_suite())
    };
    assert_eq!(suite(&proxy), None);
    proxy.configure(json!({"tls": {"minVersion": "1.2"}}));
    assert_eq!(suite(&proxy).unwrap().suite(), CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256);
    assert_eq!(
        proxy.raw().0.conn.negotiated_cipher_suite().unwrap().suite(),
        CipherSuite::TLS13_AES_256_GCM_SHA384
    );
}

#[test]
fn plain_http_is_told_to_use_https() {
    let proxy = Proxy::start(&Space::new(), json!({"enabled": false}));
    Endpoint::plain(proxy.port).get("/version", "").assert_refusal(400, "use https://");
}
