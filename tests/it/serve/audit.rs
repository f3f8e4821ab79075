//! The audit log.

use std::{collections::HashMap, fs};

use serde_json::{Value, json};

use crate::support::*;

/// A cluster whose apiserver audits what the proxy sends it, that log, and the folder that holds it.
fn audited_cluster() -> (Space, Log, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let policy = folder.path().join("policy.json");
    let apiservers = Log(folder.path().join("apiserver.log"));
    let rules = json!([{"level": "Metadata", "users": ["the-proxy", "u-audited"], "omitStages": ["RequestReceived"]}]);
    fs::write(
        &policy,
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string(),
    )
    .unwrap();
    let flags = [
        format!("--audit-policy-file={}", policy.display()),
        format!("--audit-log-path={}", apiservers.0.display()),
    ];
    (Cluster::start(&[&flags[0], &flags[1]]).space(), apiservers, folder)
}

#[test]
fn a_kubernetes_event_says_what_the_apiservers_own_does_with_the_person_as_its_user() {
    let (space, apiservers, _folder) = audited_cluster();
    let log = Log::new(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"path": log.0, "level": 3, "format": "kubernetes"}}));
    let login = space.administrator();
    space.announce("a");
    let patch = json!({"data": {"k": "v"}});
    let event_of = |reply: Reply| {
        let id = reply.headers["audit-id"].to_str().unwrap().to_owned();
        (log.find("auditID", &id), id)
    };
    let (ours, id) = event_of(proxy.send("PATCH", &space.core("configmaps/a"), &login.token, &patch));
    let theirs = apiservers.find("auditID", &id);
    for field in
        ["kind", "apiVersion", "stage", "requestURI", "verb", "objectRef", "responseStatus", "sourceIPs"]
    {
        assert_eq!(ours[field], theirs[field], "{field}");
    }
    assert_eq!(ours["user"], theirs["impersonatedUser"]);
    for time in ["requestReceivedTimestamp", "stageTimestamp"] {
        assert_eq!(ours[time].as_str().map(str::len), theirs[time].as_str().map(str::len));
    }
    assert_eq!((&ours["level"], &ours["requestObject"]), (&json!("RequestResponse"), &patch));
    assert_eq!(ours["responseObject"]["data"], patch["data"]);
    assert_eq!(ours["annotations"]["ace-proxy.internal/request-bytes"], patch.to_string().len().to_string());

    let (secret, _) = event_of(proxy.get(&space.core("secrets"), &login.token));
    assert!(secret["level"] == "Metadata" && secret["responseObject"].is_null(), "{secret}");
    let (refused, _) = event_of(proxy.get("/version", "token-a:b"));
    assert_eq!((&refused["user"], &refused["responseStatus"]["code"]), (&json!({}), &json!(401)));
    drop(proxy.open(&space.watch(), &login.token));
    assert_eq!(log.find("stage", "ResponseStarted")["verb"], "watch");
}

#[test]
fn the_verb_and_the_resource_are_those_in_the_apiservers_own_log() {
    let (space, apiservers, _folder) = audited_cluster();
    let log = Log::new(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"path": log.0}}));
    // With no rights, so that every request is refused at once, and nothing but its path is read.
    let token = space.login().token;
    let prefixes =
        ["/api/v1", "/apis/apps/v1", "/api/v1/watch", "/api/v1/proxy", "/apis/apps", "//api/v1", "/other/v1"];
    let segments =
        ["namespaces", "namespaces", "pods", "a", "status", "finalize", "log", "watch", "", "%6cog", "a%2Fb"];
    let queries = [
        "",
        "?watch",
        "?watch=0",
        "?%77atch=True",
        "?watch=FALSE&watch=1",
        "?watch=1;a",
        "?watch=%z",
        "?limit=x&watch=1",
    ];
    let methods = ["GET", "GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
    let mut dice = Dice::new(1);
    let mut asked = Vec::new();
    for _ in 0..400 {
        let mut target = dice.pick(&prefixes).to_owned();
        for _ in 0..=dice.below(5) {
            target = format!("{target}/{}", dice.pick(&segments));
        }
        target += dice.pick(&queries);
        let reply = Reply::of(proxy.request(dice.pick(&methods), &target, &token));
        // The apiserver audits no path that it cannot make sense of.
        if reply.status != 500 {
            asked.push(reply);
        }
    }
    assert!(asked.len() > 350);
    let last = asked.last().unwrap().headers["audit-id"].to_str().unwrap();
    let [ours, theirs] = [(&log, "auditId"), (&apiservers, "auditID")].map(|(log, key)| {
        log.find(key, last);
        log.records().into_iter().map(|record| (record[key].to_string(), record)).collect::<HashMap<_, _>>()
    });
    for reply in &asked {
        let id = json!(reply.headers["audit-id"].to_str().unwrap()).to_string();
        let [ours, theirs] = [&ours[&id], &theirs[&id]];
        assert_eq!((&ours["verb"], &ours["objectRef"]), (&theirs["verb"], &theirs["objectRef"]), "{ours}");
    }
}

#[test]
fn nothing_that_a_caller_sends_keeps_a_write_or_a_command_out() {
    let space = Cluster::shared().space_named("secrets");
    let log = Log::new(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"level": 3, "path": log.0}}));
    let token = space.administrator().token;
    let object = json!({"metadata": {"name": "token"}, "data": {"k": "marked"}}).to_string();
    for (method, path) in [("POST", "configmaps?watch=1"), ("PUT", "configmaps/token")] {
        let request = proxy
            .http1()
            .request(method, &space.core(path), &token)
            .header("content-type", "application/json");
        let record = log.of(&Reply::of(
            request.header("connection", "Upgrade").header("upgrade", "nothing").body(object.clone()),
        ));
        for body in ["requestBody", "responseBody"] {
            assert!(record[body]["text"].as_str().is_some_and(|text| text.contains("marked")), "{record}");
        }
        assert_eq!(record["stage"], "complete");
    }
    let padded = space.core(&format!("pods/a/exec?pad={}&command=marked", "x".repeat(60_000)));
    assert_eq!(log.of(&proxy.get(&padded, &token))["uri"], padded);
}

#[test]
fn a_record_names_who_did_what_and_joins_the_apiservers_own() {
    let (space, apiservers, _folder) = audited_cluster();
    let log = Log::new(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"path": log.0}}));
    let login = space.administrator();

    let record =
        log.of(&proxy.whoami_with(&login.token, &[("Impersonate-User", "u-other"), ("Audit-Id", "forged")]));
    let facts =
        ["/user/username", "/impersonatedUser/username", "/tokenName", "/verb", "/uri", "/status", "/stage"];
    let facts = facts.map(|pointer| record.pointer(pointer).unwrap());
    assert_eq!(json!(facts), json!([login.user, "u-other", login.name, "create", WHOAMI, 201, "complete"]));
    assert!(
        record["source"].as_str().unwrap().starts_with("127.0.0.1:")
            && record["durationMs"].as_f64() > Some(0.0)
    );
    assert_ne!(record["auditId"], "forged");
    let theirs = apiservers.find("auditID", record["auditId"].as_str().unwrap());
    assert_eq!(theirs["impersonatedUser"]["extra"]["impersonator"], json!([login.user]));

    let refused = log.of(&proxy.whoami(&format!("{}:wrong", login.name)));
    assert_eq!((&refused["status"], &refused["refusal"]["reason"]), (&json!(401), &json!("invalid_token")));
}

#[test]
fn as_a_front_proxy_the_caller_is_the_user_in_the_apiservers_log_and_policy() {
    let (space, apiservers, _folder) = audited_cluster();
    let proxy =
        Proxy::start(&space, json!({"upstream": {"frontProxy": space.cluster.front_proxy.as_files()}}));
    space.add_user("u-audited", json!({}));
    let login = space.add_token("u-audited", json!({}));
    let reply = proxy.whoami(&login.token);
    let theirs = apiservers.find("auditID", reply.headers["audit-id"].to_str().unwrap());
    assert_eq!((&theirs["user"], &theirs["impersonatedUser"]), (&reply.user(), &Value::Null));
    assert_eq!(theirs["user"]["extra"]["requesttokenid"], json!([login.name]));
}

#[test]
fn each_level_adds_its_part_and_bodies_are_capped() {
    let space = Space::new();
    let login = space.login();
    let log = Log::new(&space);
    let mut proxy = Proxy::start(&space, json!({}));
    for level in 0..=3 {
        proxy.configure(json!({"audit": {"level": level, "path": log.0, "maxBodyBytes": 100}}));
        let record = log.of(&proxy.whoami_with(&login.token, &[("X-Note", "a\"b"), ("Cookie", "hush")]));
        let has = ["requestHeaders", "responseHeaders", "requestBody", "responseBody"]
            .map(|key| !record[key].is_null());
        assert_eq!(has, [level >= 1, level >= 1, level >= 2, level >= 3]);
        if level == 3 {
            assert_eq!(record["requestHeaders"]["x-note"], json!(["a\"b"]));
            assert!(record["requestBody"]["text"].as_str().unwrap().contains("SelfSubjectReview"));
            assert!(
                record["responseBody"]["truncated"] == true
                    && record["responseBody"]["text"].as_str().unwrap().len() == 100
            );
        }
    }
    assert!(!log.text().contains("hush") && !log.text().contains(&login.secret));
}

#[test]
fn secrets_tokens_and_streams_are_recorded_without_their_bodies() {
    let space = Space::new();
    let login = space.administrator();
    let log = Log::new(&space);
    let (account, _) = space.service_account();
    let proxy = Proxy::start(&space, json!({"audit": {"level": 3, "path": log.0}}));
    for (path, body) in [
        (space.core("%73ecrets"), json!({"metadata": {"name": "s"}, "stringData": {"k": "hush"}})),
        (
            space.core(&format!("serviceaccounts/{}/token", account.rsplit(':').next().unwrap())),
            json!({"spec": {}}),
        ),
        ("/apis/authentication.k8s.io/v1/tokenreviews".into(), json!({"spec": {"token": "hush"}})),
    ] {
        let record = log.of(&proxy.send("POST", &path, &login.token, &body));
        assert_eq!(
            json!([record["status"], record["requestBody"]["omitted"], record["responseBody"]["omitted"]]),
            json!([201, "secret", "secret"])
        );
    }

    let mut watch = proxy.open(&space.watch(), &login.token);
    let start = log.find("stage", "start");
    space.announce("hush");
    watch.await_text("hush");
    space.cluster.delete(&space.token_path(&login.name));
    let end = log.find("stage", "end");
    assert_eq!(
        json!([end["auditId"], end["verb"], end["refusal"]["reason"]]),
        json!([start["auditId"], "watch", "invalid_token"])
    );
    assert!(!log.text().contains("hush"));
}

#[test]
fn the_file_can_be_rotated_by_renaming_or_by_truncating() {
    let space = Space::new();
    let log = Log::new(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"path": log.0}}));
    log.of(&proxy.whoami(""));
    fs::rename(&log.0, log.0.with_extension("1")).unwrap();
    log.of(&proxy.whoami(""));
    fs::write(&log.0, "").unwrap();
    log.of(&proxy.whoami(""));
    assert_eq!(log.text().lines().count(), 1);
}

#[test]
fn a_record_names_its_cluster_what_was_created_and_the_decision() {
    let space = Space::new();
    let log = Log::new(&space);
    let proxy =
        Proxy::start(&space, json!({"audit": {"path": log.0, "format": "kubernetes", "cluster": "prod-eu"}}));
    let token = space.administrator().token;
    let event_of = |reply: Reply| log.find("auditID", reply.headers["audit-id"].to_str().unwrap());
    let decision = |event: &Value| event["annotations"]["authorization.k8s.io/decision"].clone();

    // kubectl sends protobuf.
    run(proxy.kubectl(&token).args(["create", "configmap", "by-kubectl"]), "").ok();
    let event = log.find("verb", "create");
    assert_eq!((&event["objectRef"]["name"], decision(&event)), (&json!("by-kubectl"), json!("allow")));
    assert_eq!(event["annotations"]["ace-proxy.internal/cluster"], "prod-eu");
    assert!(event["annotations"]["ace-proxy.internal/replica"].is_string());

    // Only the response has a generated name, and one this large is gzipped.
    let large = json!({"metadata": {"generateName": "made-"}, "data": {"k": "v".repeat(200_000)}});
    let request = proxy.request("POST", &space.core("configmaps"), &token).header("accept-encoding", "gzip");
    let event =
        event_of(Reply::of(request.header("content-type", "application/json").body(large.to_string())));
    assert!(event["objectRef"]["name"].as_str().unwrap().starts_with("made-"), "{event}");

    let nobody = space.login().token;
    let outcomes = [
        proxy.get(&space.core("configmaps/absent"), &token),
        proxy.get(&space.core("secrets"), &nobody),
        proxy.whoami_with(&nobody, &[("Impersonate-User", "admin")]),
        // Admission refuses this, after the authorizer has allowed it.
        proxy.send("DELETE", "/api/v1/namespaces/kube-system?dryRun=All", &token, &json!({})),
        proxy.whoami("token-a:b"),
    ];
    let decisions = outcomes.map(|reply| decision(&event_of(reply)));
    assert_eq!(json!(decisions), json!(["allow", "forbid", "forbid", null, null]));
}

#[test]
fn a_gzipped_reply_is_recorded_as_its_content() {
    let space = Space::new();
    let log = Log::new(&space);
    let mut proxy =
        Proxy::start(&space, json!({"audit": {"path": log.0, "level": 3, "maxBodyBytes": 1 << 20}}));
    let token = space.administrator().token;
    let value = "v".repeat(200_000);
    space
        .cluster
        .post(&space.core("configmaps"), json!({"metadata": {"name": "large"}, "data": {"k": value}}));
    let recorded = |proxy: &Proxy| {
        let reply = Reply::of(
            proxy.request("GET", &space.core("configmaps/large"), &token).header("accept-encoding", "gzip"),
        );
        assert_eq!(reply.headers["content-encoding"], "gzip");
        log.of(&reply)["responseBody"].take()
    };
    assert!(recorded(&proxy)["text"].as_str().unwrap().contains(&value));
    proxy.configure(json!({"audit": {"maxBodyBytes": 1000}}));
    let body = recorded(&proxy);
    assert_eq!((body["text"].as_str().unwrap().len(), &body["truncated"]), (1000, &json!(true)));
}
