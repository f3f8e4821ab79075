//! The apiserver's seats, which a caller must not be able to keep by being slow.

use serde_json::json;

use crate::support::{
    frames::{DATA, END_HEADERS, HEADERS},
    *,
};

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
const GREEDY_REQUESTS: usize = 24;

/// A cluster, a proxy and a user whose requests have a priority level to themselves.
struct Lab {
    space: Space,
    proxy: Proxy,
    token: String,
    level: String,
}

impl Lab {
    fn start() -> Self {
        let space = Space::new();
        let login = space.administrator();
        let level = unique("level");
        let limited =
            json!({"nominalConcurrencyShares": 30, "limitResponse": {"type": "Queue", "queuing": {}}});
        let spec = json!({"type": "Limited", "limited": limited});
        let named = |spec| json!({"metadata": {"name": level}, "spec": spec});
        space.cluster.post(&format!("{FLOW_CONTROL}/prioritylevelconfigurations"), named(spec));
        let everything = json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"]});
        let rule = json!({"subjects": [{"kind": "User", "user": {"name": login.user}}], "resourceRules": [everything]});
        let spec = json!({"priorityLevelConfiguration": {"name": level}, "rules": [rule]});
        space.cluster.post(&format!("{FLOW_CONTROL}/flowschemas"), named(spec));
        let id = space.cluster.get(&format!("{FLOW_CONTROL}/flowschemas/{level}"))["metadata"]["uid"].take();
        let proxy = Proxy::start(&space, json!({}));
        let schema =
            || proxy.get(&space.core("pods"), &login.token).headers["x-kubernetes-pf-flowschema-uid"].clone();
        eventually_eq("the flow schema is in force", schema, id.as_str().unwrap());
        Self { space, proxy, token: login.token, level }
    }

    /// How many of the user's requests have a seat or wait for one.
    fn at_the_apiserver(&self) -> usize {
        let dump =
            self.space.cluster.api.get("/debug/api_priority_and_fairness/dump_requests", Cluster::ADMIN);
        dump.text.lines().filter(|line| line.starts_with(&format!("{},", self.level))).count()
    }
}

#[test]
fn unread_lists_and_watches_keep_few_seats_and_still_arrive_whole() {
    let lab = Lab::start();
    for _ in 0..30 {
        let map = json!({"metadata": {"generateName": "a"}, "data": {"k": "x".repeat(30_000)}});
        lab.space.cluster.post(&lab.space.core("configmaps"), map);
    }
    let list = lab.space.core("configmaps");
    let mut client = lab.proxy.frames(0).unwrap();
    let mut streams = Vec::new();
    for path in [&list, &lab.space.watch()] {
        for _ in 0..GREEDY_REQUESTS {
            let stream = client.get(path, &lab.token);
            client.send();
            client.find(|frame| frame.kind == HEADERS && frame.stream == stream).unwrap();
            streams.push(stream);
        }
    }
    // The apiserver gives up on a list after a minute, so the last one is whole only if that was not what freed the seats.
    eventually("at most four are left", || lab.at_the_apiserver() <= 4);
    assert!(client.finish(streams[0]) && client.finish(streams[GREEDY_REQUESTS - 1]));

    let mut slow = lab.proxy.http1().open(&lab.space.watch(), &lab.token);
    lab.space.announce("last");
    slow.await_text(r#""name":"last""#);
    let read = lab.proxy.get(&list, &lab.token).json();
    assert_eq!(read["items"], lab.space.cluster.get(&list)["items"]);
}

#[test]
fn unfinished_uploads_keep_no_seat() {
    let lab = Lab::start();
    let maps = lab.space.core("configmaps");
    let mut client = lab.proxy.frames(65_535).unwrap();
    for _ in 0..GREEDY_REQUESTS {
        let stream = client.head("POST", &maps, &lab.token, END_HEADERS);
        client.push(DATA, 0, stream, b"{");
    }
    assert!(client.round_trip());
    let mut too_long = lab.proxy.raw();
    too_long.write(format!(
        "POST {maps} HTTP/1.1\r\nHost: a\r\n{}\r\nContent-Length: 9000000\r\n\r\n{{",
        bearer(&lab.token)
    ));

    let map = |bytes| json!({"metadata": {"generateName": "a"}, "data": {"k": "x".repeat(bytes)}});
    assert_eq!(lab.proxy.send("POST", &maps, &lab.token, &map(900_000)).status, 201);
    assert_eq!(lab.proxy.send("POST", &maps, &lab.token, &map(3_200_000)).status, 413);
    eventually("none is at the apiserver", || lab.at_the_apiserver() == 0);
    let waiting = lab.proxy.admin.metric(r#"ace_proxy_requests_total{code="504"}"#);
    assert_eq!(waiting.unwrap_or(0.0), 0.0, "it was the apiserver that gave up on them");
}
