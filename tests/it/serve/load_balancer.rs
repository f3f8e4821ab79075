//! Behind a load balancer: health checks, the PROXY protocol, and both address families.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const LINE: &[u8] = b"PROXY TCP4 198.51.100.7 198.51.100.1 4711 443\r\n";

fn version_2(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
    [SIGNATURE, &[command, family], &(rest.len() as u16).to_be_bytes(), rest].concat()
}

/// Sends the `pieces` in writes of their own, closes its half, and gives all that comes back.
fn exchange(port: u16, pieces: &[&[u8]]) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    for piece in pieces {
        stream.write_all(piece).unwrap();
    }
    stream.shutdown(Shutdown::Write).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn health_checks_need_no_credential_give_no_detail_and_are_forwarded_with_one() {
    let space = Space::new();
    let token = space.login().token;
    let mut proxy = Proxy::start(&space, json!({"limits": {"shutdownDelay": "25s"}}));
    for path in ["/healthz", "/livez", "/readyz?verbose"] {
        for reply in [proxy.get(path, ""), proxy.http1().get(path, "")] {
            assert_eq!((reply.status, reply.text.as_str()), (200, "ok"), "{path}");
        }
        proxy.get(path, "token-unknown:secret").assert_refusal(401, "not known here");
    }
    assert!(proxy.get("/readyz?verbose", &token).text.contains("etcd ok"));
    for (method, path) in
        [("GET", "/readyz/etcd"), ("GET", "/version"), ("GET", "/healthz/../api"), ("POST", "/healthz")]
    {
        assert!(proxy.raw().exchange(&format!("{method} {path}"), &[]).starts_with("HTTP/1.1 401"), "{path}");
    }
    proxy.configure(json!({"enabled": false}));
    assert_eq!(proxy.get("/readyz", "").status, 200);

    proxy.process.signal(Signal::TERM);
    eventually_eq("it is unready", || proxy.get("/readyz", "").status, 503);
    assert!(
        !proxy.get("/readyz", "").text.contains("shutting down") && proxy.get("/livez", "").status == 200
    );
}

#[test]
fn a_probe_that_closes_its_half_is_answered_on_both_ports() {
    let space = Space::new();
    let token = space.login().token;
    let proxy = Proxy::start(&space, json!({}));
    assert!(exchange(proxy.admin_port, &[b"GET /readyz HTTP/1.0\r\n\r\n"]).contains(" 200 OK"));
    for (credential, says_goodbye) in
        [(String::new(), true), (String::new(), false), (format!("{}\r\n", bearer(&token)), false)]
    {
        let mut raw = proxy.raw();
        raw.write(format!("GET /healthz HTTP/1.1\r\nHost: a\r\n{credential}\r\n"));
        if says_goodbye {
            raw.0.conn.send_close_notify();
        }
        raw.0.flush().unwrap();
        raw.0.sock.shutdown(Shutdown::Write).unwrap();
        assert!(raw.into_stream().await_end().starts_with("HTTP/1.1 200"));
    }
}

#[test]
fn a_listed_peer_names_the_caller_for_the_audit_log_and_the_apiserver() {
    let space = Space::new();
    let token = space.login().token;
    let log = Log::new(&space);
    let front = StandIn::start(&space.cluster, |_| Answer::Real);
    let mut settings = front.as_upstream(&space.cluster);
    merge(
        &mut settings,
        json!({"proxyProtocol": {"from": ["10.0.0.0/8", "127.0.0.0/8"]}, "audit": {"path": log.0}}),
    );
    let proxy = Proxy::start(&space, settings);
    let relay = Relay::to(proxy.port);
    let addresses = [198, 51, 100, 8, 198, 51, 100, 1, 0x12, 0x68, 1, 187];
    let with_extension = [&addresses[..], &[0xea, 0x40, 0], &[7; 0x4000]].concat();
    for (header, source) in [
        (LINE.to_vec(), "198.51.100.7:4711"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4711 443\r\n".to_vec(), "[2001:db8::7]:4711"),
        (version_2(0x21, 0x11, &addresses), "198.51.100.8:4712"),
        (version_2(0x21, 0x11, &with_extension), "198.51.100.8:4712"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1:"),
        (version_2(0x20, 0x11, &addresses), "127.0.0.1:"),
        (version_2(0x20, 0, &[3, 0, 4, 1, 2, 3, 4]), "127.0.0.1:"),
    ] {
        relay.begin_with(header);
        let reply = Endpoint::http2(relay.port, space.cluster.ca.client_config(None)).whoami(&token);
        let recorded = log.of(&reply)["source"].take();
        assert!(
            reply.status == 201 && recorded.as_str().unwrap().starts_with(source),
            "{recorded} is not {source}"
        );
        let forwarded = front.seen(WHOAMI).pop().unwrap().headers["x-forwarded-for"].clone();
        assert!(source.contains(forwarded.to_str().unwrap()), "{forwarded:?} is not {source}");
    }

    // On the admin port the header may come or not, and in pieces.
    let probe = b"GET /readyz HTTP/1.1\r\nHost: a\r\n\r\n";
    let in_pieces: Vec<_> = LINE.chunks(1).chain([&probe[..]]).collect();
    for pieces in [&[&probe[..]][..], &[&version_2(0x20, 0, &[3, 0, 4, 1, 2, 3, 4]), probe], &in_pieces] {
        assert!(exchange(proxy.admin_port, pieces).starts_with("HTTP/1.1 200"));
    }
}

#[test]
fn a_mismatch_lets_nobody_in_and_is_named_by_the_proxy_and_by_doctor() {
    let space = Space::new();
    let token = space.login().token;
    let mut proxy = Proxy::start(&space, json!({"proxyProtocol": {"from": ["10.0.0.0/8"]}}));
    let relay = Relay::to(proxy.port);
    relay.begin_with(LINE);
    let examine = |port| {
        let kubeconfig = space.cluster.kubeconfig(port, json!({"token": token}));
        doctor(ace_proxy(), &["--client-kubeconfig", kubeconfig.to_str().unwrap()])
    };
    examine(relay.port).assert_fails_only("client.connection", "sent a PROXY protocol header, and is not in");
    examine(proxy.port).assert_passes();
    proxy.process.await_log("is not in proxyProtocol.from");

    proxy.configure(json!({"proxyProtocol": {"from": ["127.0.0.1"]}}));
    examine(relay.port).assert_passes();
    examine(proxy.port).assert_fails_only("client.connection", "sent no PROXY protocol header");
    let endless = [b"PROXY TCP4 ", &[b'1'; 200][..]].concat();
    for bad in [&b"PROXY TCP4 a b 1 2\r\n"[..], &endless, &version_2(0x21, 0x11, &[1, 2]), &LINE[..20]] {
        assert!(exchange(proxy.port, &[bad]).contains("header from 127.0.0.1 is bad"));
    }
    assert!(exchange(proxy.port, &[LINE, LINE]).contains("a second PROXY protocol header"));
    // A load balancer's check of the port is no error.
    assert_eq!(exchange(proxy.port, &[LINE]), "");
    proxy.await_metric(r#"connection_errors_total{reason="proxy_header_malformed"}"#, 4.0);
}

#[test]
fn the_wildcard_takes_both_families_and_works_with_ipv6_switched_off() {
    let space = Space::new();
    let config = space.cluster.folder().join(unique("config"));
    let settings = json!({
        "listen": "[::]:8443", "admin": {"listen": "[::]:9090"}, "tls": space.cluster.server.as_files(),
        "upstream": {"kubeconfig": space.cluster.admin_kubeconfig},
    });
    replace_file(&config, settings.to_string());
    let script = r#"echo 1 > "/proc/sys/net/ipv6/$1"; ip link set lo up; hosts=$2; shift 2; "$@" 2>/dev/null &
        for host in $hosts; do
          curl -gsk --noproxy '*' --retry 60 --retry-all-errors --retry-delay 1 "https://$host:8443/livez" "http://$host:9090/healthz"
        done; kill -9 $!"#;
    for (sysctl, hosts) in [("bindv6only", "127.0.0.1 [::1]"), ("conf/all/disable_ipv6", "127.0.0.1")] {
        let mut command = std::process::Command::new("unshare");
        command.args(["--map-root-user", "--net", "sh", "-fc", script, "-", sysctl, hosts]);
        command.arg(ace_proxy().get_program()).args(["serve", "--config"]).arg(&config);
        assert_eq!(run(&mut command, "").ok(), "okok\n".repeat(hosts.split(' ').count()), "{sysctl}");
    }
}
