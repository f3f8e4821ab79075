//! The same work is done directly and through the proxy, on a slow link. The proxied user must fare no worse.

use std::{
    fs,
    path::PathBuf,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::json;

use crate::{respond::pod::*, support::*};

const LINK_BYTES_PER_SECOND: u32 = 4 << 20;
const CONFIG_MAPS: usize = 4;
const COPIES_AT_ONCE: usize = 3;
/// client-go lists again after a watch that was empty and lasted less than a second, wherever it led.
const SHORTEST_WATCH: Duration = Duration::from_millis(1500);

/// Somebody with kubectl, and with an informer running.
struct User {
    space: Space,
    kubeconfig: PathBuf,
    informer: Process,
    watches: usize,
}

impl User {
    fn new(space: &Space, port: u16, token: &str) -> Self {
        let kubeconfig = space.cluster.kubeconfig(port, json!({"token": token}));
        let mut wait = space.cluster.kubectl(&kubeconfig);
        wait.args(["wait", "-n", &space.name, "configmap/flag", "--for=jsonpath={.data.done}=yes"]);
        let informer = Process::spawn(wait.args(["--timeout=600s", "-v=6"]), space.cluster.folder());
        Self { space: space.clone(), kubeconfig, informer, watches: 0 }
    }

    fn kubectl(&self, protocol: &str) -> Command {
        let mut command = self.space.cluster.kubectl(&self.kubeconfig);
        command.args(["-n", &self.space.name]);
        command.env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", (protocol == "websocket").to_string());
        command
    }

    fn informer_lines(&self, words: &[&str]) -> usize {
        self.informer.log().lines().filter(|line| words.iter().all(|word| line.contains(word))).count()
    }

    fn lists(&self) -> usize {
        self.informer_lines(&["Caches populated"])
    }

    /// Waits until the informer has opened another watch, and that is old enough to be resumed.
    #[track_caller]
    fn await_new_watch(&mut self) {
        let opened = |user: &Self| user.informer_lines(&["watch=true", "200 OK"]);
        let mut since = Instant::now();
        let before = self.watches;
        eventually("the informer has a new watch", || {
            let now = opened(self);
            if now != std::mem::replace(&mut self.watches, now) {
                since = Instant::now();
            }
            now > before && since.elapsed() > SHORTEST_WATCH
        });
    }

    /// Lists, runs a shell, and copies a file to the pod and back. Returns what went wrong.
    fn work(&self, protocol: &str) -> Vec<String> {
        let folder = self.space.cluster.folder();
        let [original, in_pod, copy] = [(); 3].map(|()| folder.join(unique("file")));
        let content: Vec<_> = (0..100_000).flat_map(|_| uuid::Uuid::new_v4().into_bytes()).collect();
        fs::write(&original, &content).unwrap();
        let in_pod = format!("box:{}", in_pod.display());
        let outcomes = [
            run(self.kubectl(protocol).args(["get", "configmaps", "-o", "name"]), ""),
            run(self.kubectl(protocol).args(["exec", "-i", "box", "--", "cat"]), "hello"),
            run(self.kubectl(protocol).arg("cp").arg(&original).arg(&in_pod), ""),
            run(self.kubectl(protocol).arg("cp").arg(&in_pod).arg(&copy), ""),
        ];
        let is_whole = outcomes[0].stdout.matches("/large").count() == CONFIG_MAPS
            && outcomes[1].stdout == "hello"
            && fs::read(copy).is_ok_and(|copied| copied == content);
        let failures = outcomes.into_iter().filter(|outcome| outcome.code != Some(0));
        let errors = failures.map(|outcome| outcome.stderr);
        errors.chain((!is_whole).then(|| "something did not arrive whole".into())).collect()
    }

    /// Does the work several times at once, over both protocols.
    fn work_hard(&self) -> Vec<String> {
        thread::scope(|scope| {
            let protocols = PROTOCOLS.repeat(COPIES_AT_ONCE).into_iter();
            let workers: Vec<_> = protocols.map(|protocol| scope.spawn(|| self.work(protocol))).collect();
            workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
        })
    }
}

fn add_config_maps(space: &Space) {
    space.announce("flag");
    for _ in 0..CONFIG_MAPS {
        let map = json!({"metadata": {"generateName": "large"}, "data": {"k": "x".repeat(500_000)}});
        space.cluster.post(&space.core("configmaps"), map);
    }
}

/// Lets both informers finish, and checks that the proxied one listed no more often.
#[track_caller]
fn compare_informers(mut direct: User, mut proxied: User) {
    direct.space.cluster.patch(&direct.space.core("configmaps/flag"), json!({"data": {"done": "yes"}}));
    assert_eq!([direct.informer.await_exit(), proxied.informer.await_exit()], [Some(0); 2]);
    assert!((1..=direct.lists()).contains(&proxied.lists()), "{}", proxied.informer.log());
    assert_eq!(proxied.informer_lines(&["Failed to watch", "ace-proxy: "]), 0, "{}", proxied.informer.log());
}

#[test]
fn a_reload_a_rolling_restart_and_a_lost_apiserver_cost_no_error_and_no_list() {
    let pod = Pod::new();
    let space = &pod.space;
    let cluster = &space.cluster;
    add_config_maps(space);
    let to_apiserver = Relay::to(cluster.port);
    let upstream = cluster.kubeconfig(to_apiserver.port, json!({"token": Cluster::PROXY}));
    let settings = json!({"upstream": {"kubeconfig": upstream}, "limits": {"shutdownDelay": "0"}});
    let [mut old, new] = [(); 2].map(|()| Proxy::start(space, settings.clone()));
    let [direct_link, link] =
        [cluster.port, old.port].map(|port| Relay::to(port).slowed_to(LINK_BYTES_PER_SECOND));
    let mut direct = User::new(space, direct_link.port, Cluster::ADMIN);
    let mut proxied = User::new(space, link.port, &space.administrator().token);
    direct.await_new_watch();
    proxied.await_new_watch();

    let direct_errors = direct.work_hard();
    let proxied_errors = thread::scope(|scope| {
        let working = scope.spawn(|| proxied.work_hard());
        old.configure(json!({"limits": {"maxStreams": 5000}, "audit": {"path": Log::new(space).0}}));
        eventually("a shell is open", || working.is_finished() || !pod.sessions().is_empty());
        link.lead_to(&[new.port]);
        old.process.signal(Signal::INT);
        working.join().unwrap()
    });
    assert!(proxied_errors.len() <= direct_errors.len(), "{proxied_errors:?} against {direct_errors:?}");
    assert_eq!(old.process.await_exit(), Some(0));
    proxied.await_new_watch();

    direct_link.cut();
    to_apiserver.cut();
    direct.await_new_watch();
    proxied.await_new_watch();
    assert_eq!(proxied.lists(), 1, "{}", proxied.informer.log());
    compare_informers(direct, proxied);
}

#[test]
fn while_the_only_apiserver_restarts_an_informer_waits_and_does_not_list() {
    let cluster = Cluster::start(&[]);
    cluster.define_ace();
    let space = cluster.space();
    add_config_maps(&space);
    // A starting apiserver forbids everything until it has loaded its roles, and any informer lists again after that.
    // So the informer's proxy is behind a load balancer that waits for readiness.
    let balancer = Relay::to(cluster.port);
    let kubeconfig = cluster.kubeconfig(balancer.port, json!({"token": Cluster::PROXY}));
    let proxy = Proxy::start(&space, json!({"upstream": {"kubeconfig": kubeconfig}}));
    let unbalanced = Proxy::start(&space, json!({}));
    let mut direct = User::new(&space, cluster.port, Cluster::ADMIN);
    let mut proxied = User::new(&space, proxy.port, &space.administrator().token);
    direct.await_new_watch();
    proxied.await_new_watch();

    cluster.stop_apiserver();
    balancer.lead_to(&[]);
    eventually("the informer has tried again", || {
        proxied.informer_lines(&["watch=true", "429 Too Many"]) > 1
    });
    assert_eq!(proxied.informer_lines(&["Listing and watching"]), 1, "{}", proxied.informer.log());
    cluster.restart_apiserver(&[]);
    balancer.lead_to(&[cluster.port]);
    direct.await_new_watch();
    proxied.await_new_watch();
    compare_informers(direct, proxied);
    let log = unbalanced.process.log();
    assert!(!log.contains("may not read its locks"), "{log}");
}
