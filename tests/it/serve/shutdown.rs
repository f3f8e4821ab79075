//! SIGTERM.

use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

#[test]
fn it_goes_unready_first_and_keeps_accepting_until_told_again() {
    let space = Space::new();
    let login = space.login();
    let mut proxy = Proxy::start(&space, json!({"limits": {"shutdownDelay": "1h"}}));
    proxy.process.signal(Signal::HUP);
    proxy.process.signal(Signal::TERM);
    eventually_eq("it is unready", || proxy.readiness(), "not ready: shutting down\n");
    let reply = proxy.http1().whoami(&login.token);
    assert_eq!((reply.status, reply.headers["connection"].to_str().unwrap()), (201, "close"));
    proxy.process.signal(Signal::TERM);
    assert_eq!(proxy.process.await_exit(), Some(0));
}

#[test]
fn open_tunnels_and_watches_drain_and_idle_connections_do_not_hold_it_up() {
    let space = Space::new();
    let login = space.administrator();
    let revoked = space.administrator();
    let mut proxy = Proxy::start(&space, json!({"limits": {"shutdownDelay": "0", "drainTimeout": "1h"}}));
    let mut streams = [
        proxy.open(&space.watch(), &login.token),
        proxy.raw().websocket(&space.watch(), &bearer(&login.token)),
    ];
    let doomed = proxy.http1().open(&space.watch(), &revoked.token);
    let idle = proxy.http1();
    assert_eq!(idle.whoami(&login.token).status, 201);
    proxy.process.signal(Signal::TERM);
    eventually("it stops accepting", || TcpStream::connect(("127.0.0.1", proxy.port)).is_err());
    space.cluster.delete(&space.token_path(&revoked.name));
    assert!(doomed.await_end().contains("revoked"));
    space.announce("last");
    for stream in &mut streams {
        stream.await_text("last");
    }
    drop(streams);
    assert_eq!(proxy.process.await_exit(), Some(0));
}

#[test]
fn a_connection_that_was_accepted_before_the_drain_gets_its_first_request_answered() {
    let space = Space::new();
    let login = space.administrator();
    let mut proxy = Proxy::start(&space, json!({"limits": {"shutdownDelay": "0", "headerTimeout": "1h"}}));
    let mut connection = proxy.raw();
    proxy.process.signal(Signal::TERM);
    eventually("the proxy stops accepting", || TcpStream::connect(("127.0.0.1", proxy.port)).is_err());
    connection.exchange("GET /version", &[&bearer(&login.token)]);
    connection.into_stream().await_text("gitVersion");
    assert_eq!(proxy.process.await_exit(), Some(0));
}

#[test]
fn at_the_drain_timeout_watches_end_cleanly_and_are_recorded() {
    let space = Space::new();
    let settings = json!({"limits": {"shutdownDelay": "0", "drainTimeout": "100ms"}, "audit": {}});
    let mut proxy = Proxy::start(&space, settings);
    let watch = proxy.request("GET", &space.watch(), &space.administrator().token).send().unwrap();
    proxy.process.signal(Signal::TERM);
    assert_eq!(watch.text().unwrap(), "");
    assert_eq!(proxy.process.await_exit(), Some(0));
    assert!(proxy.process.log().contains(r#""stage":"end""#));
}
