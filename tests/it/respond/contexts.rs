//! `--all-contexts`, in two real clusters that are reached through their proxies.

use std::{fs, net::TcpListener, path::PathBuf};

use serde_json::{Value, json};

use super::{people::person, pod::Pod};
use crate::support::{invoke::*, *};

/// A cluster, its proxy, and the token of somebody who has only the chart's responder role.
struct Site {
    space: Space,
    proxy: Proxy,
    responder: String,
}

impl Site {
    fn start(space: Space) -> Self {
        let proxy = Proxy::start(&space, json!({}));
        let responder = space.login();
        let rules = json!([
            {"apiGroups": ["ace-proxy.internal"], "resources": ["acelocks"], "verbs": ["get", "list", "create", "delete"]},
            {"apiGroups": ["ace-proxy.internal"], "resources": ["acesessions"], "verbs": ["get", "list", "patch"]},
            {"apiGroups": ["*"], "resources": ["clusteruserattributes", "aceusers"], "verbs": ["list"]},
        ]);
        space.cluster.grant(&responder.user, rules);
        proxy.await_status(&responder.token, 201);
        Self { space, proxy, responder: responder.token }
    }

    /// Starts `prod` and `test`, whose tokens are in namespaces of the same name.
    fn two() -> [Self; 2] {
        let prod = Space::new();
        let test = Cluster::start(&[]).space_named(&prod.name);
        [prod, test].map(Self::start)
    }

    fn context(&self, name: &str, user: Value) -> Value {
        let server = format!("https://127.0.0.1:{}", self.proxy.port);
        json!({"name": name, "cluster": {"server": server, "certificate-authority": self.space.cluster.ca.file}, "user": user})
    }

    fn as_responder(&self, name: &str) -> Value {
        self.context(name, json!({"token": self.responder}))
    }

    fn locks(&self) -> Vec<Value> {
        serde_json::from_str(&ace(&self.space, &["lock", "list", "-o", "json"]).ok()).unwrap()
    }

    /// Writes a kubeconfig. Each of `contexts` has a name, a cluster and a user.
    fn kubeconfig(&self, contexts: &[Value]) -> PathBuf {
        let named = |key: &str| {
            Vec::from_iter(contexts.iter().map(|each| json!({"name": each["name"], key: each[key]})))
        };
        let context = |each: &Value| json!({"name": each["name"], "context": {"cluster": each["name"], "user": each["name"]}});
        let contexts = Vec::from_iter(contexts.iter().map(context));
        let path = self.space.cluster.folder().join(unique("fleet"));
        replace_file(
            &path,
            json!({"clusters": named("cluster"), "users": named("user"), "contexts": contexts}).to_string(),
        );
        path
    }

    fn run(&self, contexts: &[Value], args: &[&str]) -> Finished {
        run(self.space.ace_proxy().env("KUBECONFIG", self.kubeconfig(contexts)).args(args), "")
    }

    fn run_in_all(&self, contexts: &[Value], args: &[&str]) -> Finished {
        self.run(contexts, &[args, &["--all-contexts"]].concat())
    }
}

#[test]
fn one_command_locks_a_person_everywhere_names_what_it_missed_and_one_lifts_the_lock() {
    let [prod, test] = &Site::two();
    let ann = person(&prod.space, "ann@example.com");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut hung = prod.as_responder("hung");
    hung["cluster"]["server"] = format!("https://{}", silent.local_addr().unwrap()).into();
    let mut broken = prod.as_responder("broken");
    broken["cluster"]["certificate-authority"] = "/nonexistent".into();
    let all = [prod.as_responder("prod"), test.as_responder("test"), hung, broken];
    let create = ["lock", "create", "--user", "ann@example.com"];

    let first = prod.run_in_all(&all, &[&create[..], &["--for", "1h", "-o", "json"]].concat());
    let report: Value = serde_json::from_str(&first.stdout).unwrap();
    assert_eq!(
        (first.code, &report["ok"], &report["missed"]),
        (Some(1), &json!(false), &json!(["broken", "hung"]))
    );
    assert!(
        first.stderr.contains("waiting for hung") && first.stderr.contains("missed: broken, hung"),
        "{first:?}"
    );
    prod.proxy.await_status(&ann.token, 403);
    // The cluster `test` has never heard of the login name.
    test.space.add_user(&ann.user, json!({}));
    let arrives_later = test.space.add_token(&ann.user, json!({}));
    test.proxy.await_status(&arrives_later.token, 403);

    let in_both =
        |args: &[&str]| prod.run(&all, &[args, &["--contexts", "pr*", "--contexts", "test"]].concat());
    assert_eq!(in_both(&create).ok().matches("extended").count(), 2);
    assert_eq!(in_both(&create).ok().matches("already has").count(), 2);
    let name = report["contexts"][2]["items"][0].as_str().unwrap();
    for site in [prod, test] {
        let locks = site.locks();
        assert_eq!((locks.len(), &locks[0]["name"], &locks[0]["expiresAt"]), (1, &json!(name), &Value::Null));
    }
    assert_eq!(in_both(&["lock", "list"]).ok().matches(name).count(), 2);
    assert_eq!(in_both(&["lock", "check", "--user", "ann@example.com"]).ok().matches("is out").count(), 2);

    assert_eq!(in_both(&["lock", "delete", name]).ok().matches("deleted").count(), 2);
    prod.proxy.await_status(&ann.token, 201);
    test.proxy.await_status(&arrives_later.token, 201);
    let again = in_both(&["lock", "delete", name]);
    assert!(again.code == Some(1) && again.stderr.contains("no cluster that answered knows"), "{again:?}");
    assert_fails(&prod.run(&all, &["lock", "list", "--contexts", "prdo"]), 1, "no context matches");
    assert_fails(&prod.run_in_all(&all, &["lock", "list", "--context", "prod"]), 1, "--contexts PATTERN");
}

#[test]
fn clusters_that_disagree_on_a_name_get_no_lock_and_an_unknown_name_is_a_failure() {
    let [prod, test] = &Site::two();
    let all = [prod.as_responder("prod"), test.as_responder("test")];
    let twins = [prod, test].map(|site| person(&site.space, "twin"));
    let ambiguous = prod.run_in_all(&all, &["lock", "create", "--user", "twin"]);
    assert!(
        ambiguous.code == Some(1) && ambiguous.stderr.contains(&format!("{} in [test]", twins[1].user)),
        "{ambiguous:?}"
    );
    assert!(prod.locks().is_empty() && test.locks().is_empty());

    for target in [["--user", "nobody"], ["--group", "nothing"]] {
        let unknown = prod.run_in_all(&all, &[&["lock", "create"], &target[..]].concat());
        assert!(
            unknown.code == Some(1) && unknown.stderr.contains("no cluster that answered knows"),
            "{unknown:?}"
        );
        prod.run_in_all(&all, &[&["lock", "create", "--exact"], &target[..]].concat()).ok();
    }
    let elsewhere = prod.run_in_all(&all, &["lock", "create", "--group", "g", "--exact", "-n", "absent"]);
    assert!(
        elsewhere.code == Some(1) && elsewhere.stdout.contains("no ace-proxy reads locks"),
        "{elsewhere:?}"
    );
}

#[test]
fn tokens_and_sessions_are_found_and_ended_in_whichever_cluster_has_them() {
    let [prod, test] = &Site::two();
    let ann = person(&prod.space, "ann");
    test.space.add_user(&ann.user, json!({}));
    let other = test.space.add_token(&ann.user, json!({}));
    let pod = Pod::in_space(Space { cluster: test.space.cluster.clone(), name: test.space.name.clone() });
    test.space.cluster.grant(&ann.user, json!("cluster-admin"));
    let mut kubectl = pod.open(super::pod::kubectl(&test.proxy, &other.token, "websocket"), "exec");
    let session = pod.await_sessions(1).remove(0);
    let id = session["id"].as_str().unwrap();

    let responders = [prod.as_responder("prod"), test.as_responder("test")];
    assert!(prod.run_in_all(&responders, &["session", "list", "--user", "ann"]).ok().contains(id));
    prod.run_in_all(&responders, &["session", "end", id, "--reason", "stolen"]).ok();
    super::pod::assert_cut(&mut kubectl, "stolen");
    assert_eq!(prod.run_in_all(&responders, &["token", "list"]).code, Some(1));

    let administrators = [(prod, "prod"), (test, "test")]
        .map(|(site, name)| site.context(name, json!({"token": site.space.administrator().token})));
    for verb in ["list", "revoke"] {
        let output = prod.run_in_all(&administrators, &["token", verb, "--user", "ann"]).ok();
        assert!(output.contains(&ann.name) && output.contains(&other.name), "{output}");
    }
    prod.proxy.await_status(&ann.token, 401);
    test.proxy.await_status(&other.token, 401);
}

#[test]
fn plugins_run_one_at_a_time_once_each_and_their_prompts_are_shown() {
    let site = Site::start(Space::new());
    let port = site.space.cluster.folder().join(unique("port"));
    let log = port.with_extension("log");
    // The directory stands for the port that a sign-in plugin holds, and the sleep for the time that it does.
    let script = r#"mkdir "$1" || exit; echo "$3" >>"$2"; echo "open the browser for $3" >&2; sleep 0.2; rmdir "$1"
        echo "{\"status\": {\"token\": \"$4\"}}""#;
    let signing_in = |name: &str, client: &str, token: &str| {
        let args = json!(["-c", script, "sh", port, log, client, token]);
        site.context(
            name,
            json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": args}}),
        )
    };
    let mut contexts = vec![
        signing_in("a", "shared", &site.responder),
        signing_in("b", "shared", &site.responder),
        signing_in("c", "own", &site.responder),
    ];
    let listed = site.run_in_all(&contexts, &["lock", "list"]);
    assert!(listed.code == Some(0) && listed.stderr.contains("open the browser for own"), "{listed:?}");
    assert_eq!(fs::read_to_string(&log).unwrap(), "shared\nown\n");

    contexts.push(signing_in("d", "refused", "token-none:wrong"));
    let file = site.kubeconfig(&contexts);
    let report = run(ace_proxy().args(["doctor", "--all-contexts", "--client-kubeconfig"]).arg(file), "");
    let statuses: Vec<_> = report.stdout.lines().map(|line| line.split(' ').next().unwrap()).collect();
    assert_eq!(
        (report.code, &statuses[..]),
        (Some(1), &["STATUS", "ok", "ok", "ok", "FAIL"][..]),
        "{report:?}"
    );
    assert_fails(&run(ace_proxy().args(["doctor", "--all-contexts"]), ""), 2, "--client-kubeconfig");
}

#[test]
fn a_context_that_needs_rancher_gives_way_to_its_ace_context() {
    let site = Site::start(Space::new());
    let mut through_rancher = site.as_responder("prod");
    through_rancher["cluster"]["server"] =
        format!("https://127.0.0.1:{}/k8s/clusters/c-1", free_port()).into();
    let file = site.kubeconfig(&[through_rancher, site.as_responder("prod-fqdn")]);
    replace_file(
        &file,
        fs::read_to_string(&file).unwrap().replace(r#""user":"prod-fqdn""#, r#""user":"prod""#),
    );
    let list = |flags: &[&str]| {
        run(site.space.ace_proxy().env("KUBECONFIG", &file).args(["lock", "list"]).args(flags), "")
    };
    assert_eq!(list(&["--all-contexts"]).ok().lines().count(), 2);
    assert_eq!(list(&["--contexts", "prod"]).code, Some(1));
}
