//! One caller who asks for much at once, and what callers are charged.

use std::{any::Any, thread};

use serde_json::{Value, json};

use crate::{respond::pod::*, support::*};

const DATA_BYTES: usize = 20_000;

#[test]
fn a_controller_on_a_slow_link_gets_all_of_its_lists_and_keeps_its_watch() {
    const LISTS: usize = 30;
    const CONFIG_MAPS: usize = 4;
    let space = Space::new();
    for _ in 0..CONFIG_MAPS {
        let map = json!({"metadata": {"generateName": "a"}, "data": {"k": "x".repeat(700_000)}});
        space.cluster.post(&space.core("configmaps"), map);
    }
    // The lists together are several times the budget.
    let proxy = Proxy::start(&space, json!({"limits": {"memoryBudgetMiB": 32}}));
    let link = Relay::to(proxy.port).slowed_to(8 << 20);
    let controller = Endpoint::http2(link.port, space.cluster.ca.client_config(None));
    let token = space.administrator().token;
    let mut watch = controller.open(&space.core("secrets?watch=true"), &token);
    thread::scope(|scope| {
        for _ in 0..LISTS {
            scope.spawn(|| {
                let list = controller.get(&space.core("configmaps"), &token);
                assert!(list.status == 200, "{list:?}");
                assert_eq!(list.json()["items"].as_array().unwrap().len(), CONFIG_MAPS);
            });
        }
    });
    space.add_hash_secret("still", "");
    watch.await_text("still");
}

#[test]
fn a_controller_with_a_passed_through_token_opens_300_watches_at_once() {
    const WATCHES: usize = 300;
    let space = Space::new();
    let (user, token) = space.service_account();
    space.cluster.grant(&user, json!("cluster-admin"));
    let proxy = Proxy::start(&space, json!({"authentication": {"passthrough": true}}));
    let controller = Endpoint::http2(proxy.port, space.cluster.ca.client_config(None));
    assert_eq!(controller.get("/livez", "").status, 200);
    let watches: Vec<_> = thread::scope(|scope| {
        let opening = [(); WATCHES].map(|()| scope.spawn(|| controller.open(&space.watch(), &token)));
        opening.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    space.announce("last");
    for mut watch in watches {
        watch.await_text("last");
    }
}

/// Checks that what `open` makes is charged about as much as the process grows by. A buffer's pages are resident only
/// once they have been written, so each thing must have carried some data.
#[track_caller]
fn assert_fair_charge(
    space: &Space,
    settings: Value,
    count: usize,
    mut open: impl FnMut(&Proxy) -> Box<dyn Any>,
) {
    raise_open_file_limit();
    let mut command = ace_proxy();
    command.env("ACE_PROXY_WORKERS", "1").env("MIMALLOC_PURGE_DELAY", "0");
    let proxy = Proxy::spawn(space, settings, command).ready();
    let mut kept = Vec::new();
    // The first of them also pay for code and tables that all of them share.
    let [before, after] = [count / 4, count].map(|count| {
        kept.extend((0..count).map(|_| open(&proxy)));
        let charged = proxy.admin.metric(r#"ace_proxy_memory_held_bytes{holder="users"}"#).unwrap();
        (charged, (proxy.process.resident_kib() << 10) as f64)
    });
    let [charged, grown] = [after.0 - before.0, after.1 - before.1].map(|bytes| bytes / count as f64);
    // The process also fills gaps in pages that it already has, so its growth understates what is held.
    let is_fair = (0.9..1.6).contains(&(charged / grown));
    assert!(is_fair, "each is charged {charged:.0} bytes, and the process grows by {grown:.0}");
}

/// A namespace with a ConfigMap of `DATA_BYTES`, and a token that may read it.
fn space_with_data() -> (Space, String) {
    let space = Space::new();
    let map = json!({"metadata": {"name": "data"}, "data": {"k": "x".repeat(DATA_BYTES) + "end"}});
    space.cluster.post(&space.core("configmaps"), map);
    let token = space.administrator().token;
    (space, token)
}

#[test]
fn an_idle_connection_is_charged_what_it_holds() {
    let (space, token) = space_with_data();
    let path = space.core("configmaps/data");
    assert_fair_charge(&space, json!({}), 300, |proxy| {
        let mut connection = proxy.raw();
        let padding = format!("X-Padding: {}", "x".repeat(4000));
        connection.exchange(&format!("GET {path}"), &[&bearer(&token), &padding]);
        let mut body = connection.into_stream();
        body.await_text("end");
        Box::new(body)
    });
    assert_fair_charge(&space, json!({}), 300, |proxy| {
        let mut connection = proxy.frames(65_535).unwrap();
        let stream = connection.get(&path, &token);
        assert!(connection.finish(stream));
        Box::new(connection)
    });
}

#[test]
fn a_watch_is_charged_what_it_holds() {
    let (space, token) = space_with_data();
    assert_fair_charge(&space, json!({}), 760, |proxy| {
        let mut watch = proxy.open(&space.watch(), &token);
        watch.await_text("end");
        Box::new(watch)
    });
}

#[test]
fn a_shell_is_charged_what_it_holds_recorded_or_not() {
    let pod = Pod::new();
    let credential = bearer(&pod.space.administrator().token);
    let recording = json!({"path": pod.space.cluster.folder().join(unique("casts"))});
    for settings in [json!({}), json!({"recording": recording})] {
        assert_fair_charge(&pod.space, settings, 160, |proxy| {
            let mut shell = pod.websocket(proxy, CAT, &[&credential]);
            // One binary frame with a mask of zeros, for standard input.
            shell.write(b"\x82\x85\0\0\0\0\0end\n");
            let mut output = shell.into_stream();
            output.await_text("end");
            Box::new(output)
        });
    }
}
