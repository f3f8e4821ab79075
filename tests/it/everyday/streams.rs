//! When watches and shells end, and how.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    jwt::{issuer::Issuer, setup},
    respond::pod::*,
    support::{invoke::ace, *},
};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// Opens a watch in every encoding, and calls `end`. Returns the bodies, which must have ended cleanly.
fn watch_until(space: &Space, proxy: &Proxy, token: &str, end: impl FnOnce()) -> Vec<String> {
    let mut responses = Vec::new();
    for client in [(**proxy).clone(), proxy.http1()] {
        for (media_type, coding) in
            [(JSON, "identity"), (PROTOBUF, "identity"), (JSON, "gzip"), (PROTOBUF, "gzip")]
        {
            let request = client.request("GET", &(space.watch() + compressible_watch()), token);
            let response =
                request.header("accept", media_type).header("accept-encoding", coding).send().unwrap();
            assert_eq!(response.status(), 200);
            responses.push(response);
        }
    }
    end();
    let read = |response: reqwest::blocking::Response| {
        let is_gzip = response.headers().contains_key("content-encoding");
        let mut body = response.bytes().expect("the watch was reset").to_vec();
        if is_gzip {
            // An outage may end a watch in the middle of a member, which client-go takes for an end too.
            let _ = MultiGzDecoder::new(&std::mem::take(&mut body)[..]).read_to_end(&mut body);
        }
        String::from_utf8_lossy(&body).into_owned()
    };
    responses.into_iter().map(read).collect()
}

#[test]
fn a_watch_is_told_of_a_lock_and_ends_plainly_in_an_outage_in_every_encoding() {
    let space = Space::new();
    space.announce("first");
    let relay = Relay::to(space.cluster.port);
    let upstream = space.cluster.kubeconfig(relay.port, json!({"token": Cluster::PROXY}));
    let proxy =
        Proxy::start(&space, json!({"upstream": {"kubeconfig": upstream}, "limits": {"drainTimeout": "0"}}));

    let locked = space.administrator();
    for body in watch_until(&space, &proxy, &locked.token, || drop(lock(&space, &["--user", &locked.user]))) {
        assert!(body.contains("ERROR") && body.contains("is locked out"), "{body}");
    }

    let token = space.administrator().token;
    let outages: [&dyn Fn(); 2] = [&|| relay.cut(), &|| proxy.process.signal(Signal::INT)];
    for outage in outages {
        proxy.await_status(&token, 201);
        for body in watch_until(&space, &proxy, &token, outage) {
            assert!(!body.contains("ERROR"), "{body}");
        }
    }
}

#[test]
fn a_shell_outlives_its_jwt_until_something_else_ends_it() {
    let pod = Pod::new();
    let space = &pod.space;
    let [issuer, withdrawn] = [(); 2].map(|()| Issuer::start(&space.cluster.ca));
    let entries = [&issuer, &withdrawn].map(|issuer| issuer.entry(setup::by_subject()));
    let (mut proxy, file) = setup::start(space, &entries);
    let users = [(); 3].map(|()| unique("person"));
    for user in &users {
        space.cluster.grant(&format!("oidc:{user}"), json!("cluster-admin"));
    }
    let expiry = setup::now() + 15;
    let tokens = [(&issuer, 0), (&withdrawn, 1), (&issuer, 2)]
        .map(|(issuer, index)| issuer.sign(json!({"sub": users[index], "exp": expiry})));
    let watch = proxy.open(&space.watch(), &tokens[0]);
    let mut shells = tokens.each_ref().map(|token| pod.open(kubectl(&proxy, token, "websocket"), "exec"));

    assert!(watch.await_end().contains("the JWT expired"));
    proxy.await_status(&tokens[2], 401);
    for shell in &shells {
        shell.type_in("still here\n");
        shell.await_log("still here");
    }
    lock(space, &["--exact", "--user", &format!("oidc:{}", users[0])]);
    assert_cut(&mut shells[0], "is locked out");
    replace_file(&file, setup::document(&entries[..1]));
    assert_cut(&mut shells[1], "issuer");
    proxy.configure(json!({"limits": {"jwtGracePeriod": "0"}}));
    assert_cut(&mut shells[2], "the JWT expired");
}

#[test]
fn the_status_of_a_cut_exec_has_the_causes_that_the_python_client_reads() {
    let pod = Pod::new();
    let proxy = Proxy::start(&pod.space, json!({}));
    let login = pod.space.administrator();
    let shell = pod.websocket(&proxy, CAT, &[&bearer(&login.token)]);
    lock(&pod.space, &["--user", &login.user]);
    let last_words = shell.into_stream().await_end();
    let from_status = &last_words[last_words.find("{\"").unwrap()..];
    let status: Value = serde_json::Deserializer::from_str(from_status).into_iter().next().unwrap().unwrap();
    assert!(
        status["details"]["causes"][0]["message"].as_str().unwrap().contains("is locked out"),
        "{status}"
    );
}

#[test]
fn a_clean_stop_takes_every_session_off_the_list() {
    const SHELLS: usize = 40;
    let pod = Pod::new();
    let mut proxy = Proxy::start(&pod.space, json!({"limits": {"drainTimeout": "0"}}));
    let credential = bearer(&pod.space.administrator().token);
    let _listed = [(); SHELLS].map(|()| pod.websocket(&proxy, CAT, &[&credential]));
    pod.await_sessions(SHELLS);
    let _being_listed = [(); 10].map(|()| pod.websocket(&proxy, CAT, &[&credential]));
    proxy.process.signal(Signal::INT);
    proxy.process.await_exit();
    assert_eq!(pod.sessions().len(), 0);
}

#[test]
fn deleting_the_definition_of_locks_ends_no_stream() {
    let cluster = Cluster::start(&[]);
    cluster.define_ace();
    let pod = Pod::in_space(cluster.space());
    let space = &pod.space;
    let proxy = Proxy::start(space, json!({}));
    let [innocent, locked] = [space.administrator(), space.login()];
    lock(space, &["--user", &locked.user]);
    proxy.await_status(&locked.token, 403);
    let mut watch = proxy.open(&space.watch(), &innocent.token);
    let shell = pod.open(kubectl(&proxy, &innocent.token, "websocket"), "exec");

    cluster.delete(&format!("{CRDS}/acelocks.ace-proxy.internal"));
    proxy.await_status(&locked.token, 201);
    let create = || ace(space, &["lock", "create", "--user", &locked.user]).code;
    eventually_eq("a new lock can be made", create, Some(0));
    proxy.await_status(&locked.token, 403);
    space.announce("still");
    watch.await_text("still");
    shell.type_in("still here\n");
    shell.await_log("still here");
}
