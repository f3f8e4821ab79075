//! Which tokens work, and how the cache learns of them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use serde_json::{Value, json};

use crate::support::*;

/// A proxy whose watches stay empty, so that all it learns it learns by asking.
fn proxy_with_frozen_watches(space: &Space) -> (Proxy, StandIn) {
    let front =
        StandIn::start(
            &space.cluster,
            |head| if is_watch(head) { Answer::Open("".into()) } else { Answer::Real },
        );
    (Proxy::start(space, front.as_upstream(&space.cluster)), front)
}

#[test]
fn every_kind_of_hash_works_in_both_layouts() {
    let space = Space::new();
    space.add_user("u-hashes", json!({}));
    let vectors: Vec<Value> = serde_json::from_str(include_str!("../../fixtures/hash-vectors.json")).unwrap();
    for (number, vector) in vectors.iter().enumerate() {
        space.add_hash_secret(&format!("secret-{number}"), vector["hash"].as_str().unwrap());
        space.add_token_object(&format!("secret-{number}"), "u-hashes", json!({}));
        space.add_token_object(&format!("inline-{number}"), "u-hashes", json!({"hash": vector["hash"]}));
    }
    let proxy = Proxy::start(&space, json!({}));
    for (number, vector) in vectors.iter().enumerate() {
        for layout in ["secret", "inline", "ext/secret"] {
            let reply = proxy.whoami(&format!("{layout}-{number}:{}", vector["secret"].as_str().unwrap()));
            assert_eq!(
                reply.status,
                if vector["valid"] == true { 201 } else { 401 },
                "{layout}: {}",
                vector["note"]
            );
        }
    }
}

#[test]
fn an_inline_hash_wins_over_the_secret_even_when_it_is_damaged() {
    let space = Space::new();
    let [good, damaged] =
        [sha3_hash("inline"), "$3:1:x".into()].map(|hash| space.login_with(json!({}), json!({"hash": hash})));
    let proxy = Proxy::start(&space, json!({}));
    assert_eq!(proxy.whoami(&format!("{}:inline", good.name)).status, 201);
    assert_eq!([&good, &damaged].map(|login| proxy.whoami(&login.token).status), [401, 401]);
}

#[test]
fn a_malformed_record_hurts_only_itself_whether_listed_or_watched() {
    let space = Space::new();
    let cases = [
        (json!({}), json!({"enabled": "true"}), "not true or false"),
        (json!({}), json!({"expiresAt": "soon"}), "expiresAt"),
        (json!({}), json!({"userName": ["u"]}), "userName"),
        (json!({}), json!({"userName": "../secrets/x"}), "has no ClusterUserAttribute"),
        (json!({"groups": "a"}), json!({}), "groups"),
        (json!({"groups": ["a\r\nImpersonate-Group: g"]}), json!({}), "control character"),
    ];
    let listed = cases.clone().map(|(user, token, _)| space.login_with(user, token));
    let bystander = space.login();
    let proxy = Proxy::start(&space, json!({}));
    for ((user, token, cause), listed) in cases.into_iter().zip(listed) {
        proxy.whoami(&listed.token).assert_refusal(401, cause);
        let watched = space.login();
        proxy.await_status(&watched.token, 201);
        space.cluster.patch(&space.user_path(&watched.user), user);
        space.cluster.patch(&space.token_path(&watched.name), token);
        proxy.await_status(&watched.token, 401);
        assert_eq!(proxy.whoami(&bystander.token).status, 201);
    }
}

#[test]
fn a_list_of_several_pages_keeps_nothing_of_unrelated_secrets() {
    let space = Space::new();
    for number in 0..1010 {
        let secret =
            json!({"metadata": {"name": format!("a-{number}")}, "stringData": {"hash": "unrelated"}});
        space.cluster.post(&space.core("secrets"), secret);
    }
    let login = space.login();
    let proxy = Proxy::start(&space, json!({}));
    proxy.await_metric(r#"cache_objects{resource="secrets"}"#, 1.0);
    assert_eq!(proxy.whoami(&login.token).status, 201);
    assert_eq!(proxy.admin.metric(r#"ace_proxy_cache_lookups_total{result="found"}"#), None);
}

#[test]
fn a_new_token_works_before_any_watch_brings_it_and_is_not_kept() {
    let space = Space::new();
    let (proxy, _front) = proxy_with_frozen_watches(&space);
    assert_eq!(proxy.whoami("token-late:secret").status, 401);
    space.add_user("u-late", json!({}));
    space.add_hash_secret("token-late", &sha3_hash("secret"));
    space.add_token_object("token-late", "u-late", json!({}));
    assert_eq!(proxy.whoami("token-late:secret").user()["username"], "u-late");
    space.cluster.delete(&space.token_path("token-late"));
    assert_eq!(proxy.whoami("token-late:secret").status, 401);
}

#[test]
fn a_new_token_that_no_watch_brings_is_not_called_revoked() {
    let space = Space::new();
    let front = StandIn::start(&space.cluster, |head| match head.uri.path() {
        "/silent" => Answer::Never,
        _ if is_watch(head) => Answer::Open("".into()),
        _ => Answer::Real,
    });
    let mut settings = front.as_upstream(&space.cluster);
    settings["limits"] = json!({"responseTimeout": "1s"});
    let proxy = Proxy::start(&space, settings);
    let login = space.login();
    proxy.get("/silent", &login.token).assert_refusal(503, "the token cache has not caught up");
}

#[test]
fn a_new_token_is_called_revoked_once_the_cache_has_caught_up_without_it() {
    let space = Space::new();
    let is_frozen = Arc::new(AtomicBool::new(true));
    let front = StandIn::start(&space.cluster, {
        let is_frozen = is_frozen.clone();
        move |head| {
            if is_watch(head) && is_frozen.load(SeqCst) { Answer::Open("".into()) } else { Answer::Real }
        }
    });
    let relay = Relay::to(front.port);
    let kubeconfig = space.cluster.kubeconfig(relay.port, json!({"token": Cluster::PROXY}));
    let proxy = Proxy::start(&space, json!({"upstream": {"kubeconfig": kubeconfig}}));
    let [revoked, kept] = [(); 2].map(|()| space.administrator());
    let mut upload = proxy.raw();
    let headers = [&bearer(&revoked.token), "Content-Length: 2", "Expect: 100-continue"];
    assert!(upload.exchange(&format!("POST {WHOAMI}"), &headers).starts_with("HTTP/1.1 100"));

    // The end of a later stream shows that the upload can no longer rest on its lookup either.
    let _stream = proxy.open(&space.core("configmaps?watch=1"), &kept.token);
    proxy.await_metric(r#"streams_ended_total{reason="cache_unavailable"}"#, 1.0);

    space.cluster.delete(&space.token_path(&revoked.name));
    is_frozen.store(false, SeqCst);
    relay.cut();
    for (resource, count) in [("clusterauthtokens", 1.0), ("secrets", 2.0), ("clusteruserattributes", 2.0)] {
        proxy.await_metric(&format!("cache_objects{{resource={resource:?}}}"), count);
    }
    upload.write("{}");
    upload.into_stream().await_text("the token was revoked");
}

#[test]
fn guesses_cause_at_most_twenty_lookups_a_second_and_do_not_flood_the_log() {
    let space = Space::new();
    let login = space.login();
    let (proxy, front) = proxy_with_frozen_watches(&space);
    let started = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                for _ in 0..30 {
                    assert_eq!(proxy.whoami(&format!("{}:x", unique("guess"))).status, 401);
                }
            });
        }
        for _ in 0..30 {
            assert_eq!(proxy.whoami(&login.token).status, 201);
        }
    });
    let seconds = started.elapsed().as_secs() as usize + 1;
    assert!((1..=20 + 20 * seconds).contains(&front.seen("clusterauthtokens/guess").len()));
    assert!(proxy.process.log().matches("refused a request").count() <= 50 + 5 * seconds);
    proxy.await_metric(r#"refusals_total{reason="invalid_token"}"#, 600.0);
}

#[test]
fn requests_for_one_missing_token_share_a_lookup() {
    let space = Space::new();
    let is_lookup = |head: &http::request::Parts| head.uri.path().ends_with("/token-slow");
    let front = StandIn::start(
        &space.cluster,
        move |head| if is_lookup(head) { Answer::Never } else { Answer::Real },
    );
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| proxy.whoami("token-slow:x").assert_refusal(503, "cannot be checked"));
        }
    });
    assert_eq!(front.seen("/token-slow").len(), 1);
}

#[test]
fn use_is_recorded_once_and_a_refresh_asked_for_only_when_due() {
    let space = Space::new();
    let debounce =
        json!({"metadata": {"name": "auth-provider-refresh-debounce-seconds"}, "data": {"value": "300"}});
    space.cluster.post(&space.core("configmaps"), debounce);
    let [recent, overdue] =
        [-10, -3600].map(|age| space.login_with(json!({"lastRefresh": stamp(age)}), json!({})));
    let front = StandIn::start(&space.cluster, |_| Answer::Real);
    let proxy = Proxy::start(&space, front.as_upstream(&space.cluster));
    proxy.await_metric(r#"cache_objects{resource="configmaps"}"#, 1.0);
    for login in [&recent, &overdue].repeat(10) {
        proxy.whoami(&login.token).user();
    }
    proxy.await_metric(r#"bookkeeping_writes_total{result="success"}"#, 3.0);
    let last_used = space.cluster.get(&space.token_path(&recent.name))["lastUsedAt"].take();
    assert!((stamp(-90)..=stamp(0)).contains(&last_used.as_str().unwrap().to_owned()), "{last_used}");
    let needs_refresh =
        |login: &Login| space.cluster.get(&space.user_path(&login.user))["needsRefresh"].take();
    assert_eq!([needs_refresh(&recent), needs_refresh(&overdue)], [false, true]);
    let requests = front.seen(&format!("clusterauthtokens/{}", recent.name));
    assert_eq!(requests.iter().filter(|request| request.method == "PATCH").count(), 1);
}

#[test]
fn a_login_name_with_control_characters_gets_in_and_stays_text() {
    let space = Space::new();
    let extras = json!({"p": {"username": ["a\r\nImpersonate-Group: g"]}});
    let login = space.login_with(json!({"extraByProvider": extras}), json!({}));
    let user = Proxy::start(&space, json!({})).whoami(&login.token).user();
    assert_eq!(user["extra"]["username"], json!([r"a\r\nImpersonate-Group: g"]));
    assert_eq!(user["groups"], json!(["system:authenticated"]));
}
