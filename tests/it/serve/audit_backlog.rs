//! An audit log that is slow, flooded or stopped.

use std::{
    fs::{self, File},
    io::Read,
    process::Command,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{invoke::ace, *};

const MAX_FLOOD_REQUESTS: usize = 2000;

fn named_pipe(space: &Space) -> Log {
    let pipe = Log::new(space);
    run(Command::new("mkfifo").arg(&pipe.0), "").ok();
    pipe
}

/// A reader of a named pipe.
struct Reader(Arc<Mutex<Vec<u8>>>);

impl Reader {
    fn start(pipe: &Log, bytes_per_second: u32) -> Self {
        let read = Arc::<Mutex<Vec<u8>>>::default();
        let (path, sink) = (pipe.0.clone(), read.clone());
        thread::spawn(move || {
            let mut file = File::open(path).unwrap();
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = file.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..count]);
                thread::sleep(Duration::from_secs(count as u64) / bytes_per_second);
            }
        });
        Self(read)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into()
    }

    fn records(&self) -> Vec<Value> {
        self.text().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

fn long_target() -> String {
    format!("/api/v1/pods?a={}", "a".repeat(60_000))
}

#[test]
fn no_flood_costs_a_forwarded_request_its_record() {
    let space = Space::new();
    let pipe = named_pipe(&space);
    let reader = Reader::start(&pipe, 2 << 20);
    let mut proxy =
        Proxy::start(&space, json!({"audit": {"path": pipe.0}, "authentication": {"passthrough": true}}));
    let [locked, powerless] = [(); 2].map(|()| space.login());
    ace(&space, &["lock", "create", "--user", &locked.user]).ok();
    proxy.await_status(&locked.token, 403);
    let administrator = space.administrator().token;
    let forwarded = AtomicUsize::new(0);
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        for token in [&locked.token, "nonsense", &powerless.token, &powerless.token] {
            scope.spawn(|| {
                for _ in (0..MAX_FLOOD_REQUESTS).take_while(|_| !is_over.load(Relaxed)) {
                    let reply = proxy.get(&long_target(), token);
                    forwarded.fetch_add(usize::from(reply.text.contains("cannot list")), Relaxed);
                }
            });
        }
        eventually("more than the queue holds has been sent", || forwarded.load(Relaxed) > 200);
        for number in 0..20 {
            assert_eq!(
                proxy.get(&space.core(&format!("configmaps/asked-{number}")), &administrator).status,
                404
            );
        }
        is_over.store(true, Relaxed);
    });
    // A stop waits for the slow reader too.
    proxy.process.signal(Signal::INT);
    proxy.process.await_exit();
    let counts = || {
        let records = reader.records();
        let of_powerless = records.iter().filter(|record| record["user"]["username"] == *powerless.user);
        (
            reader.text().matches("/asked-").count(),
            of_powerless.filter(|record| record["status"] == 403).count(),
        )
    };
    eventually_eq("every request has its record", counts, (20, forwarded.load(Relaxed)));
}

#[test]
fn refused_requests_have_a_byte_rate_and_a_summary_counts_the_rest() {
    const REQUESTS: u64 = 500;
    let space = Space::new();
    let log = Log::new(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"path": log.0}}));
    for _ in 0..REQUESTS {
        assert_eq!(proxy.get(&long_target(), "").status, 401);
    }
    let accounted_for = || -> u64 {
        let count = |record: &Value| record["omitted"]["byReason"]["no_credential"].as_u64().unwrap_or(1);
        log.records().iter().map(count).sum()
    };
    eventually_eq("each has a record or is counted", accounted_for, REQUESTS);
    assert!(log.find("stage", "summary")["omitted"]["bySource"]["127.0.0.1"].is_u64());
    assert!(fs::metadata(&log.0).unwrap().len() < 1 << 20);
}

#[test]
fn a_log_that_takes_nothing_stops_nobody_and_gets_a_record_of_the_gap() {
    let space = Space::new();
    let login = space.login();
    let pipe = named_pipe(&space);
    let proxy = Proxy::start(&space, json!({"audit": {"path": pipe.0}}));
    let mut sent = 0;
    eventually("records are dropped", || {
        assert_eq!(proxy.get(&long_target(), &login.token).status, 403);
        sent += 1;
        proxy.admin.metric("ace_proxy_audit_dropped_total") > Some(2.0)
    });
    proxy.await_metric("audit_stalled", 1.0);

    let reader = Reader::start(&pipe, u32::MAX);
    eventually("the gap is recorded", || {
        reader.text().contains(r#""stage":"gap""#) && reader.text().ends_with('\n')
    });
    let records = reader.records();
    let lost = records.last().unwrap()["omitted"]["byUser"][&login.user].as_u64().unwrap() as usize;
    assert_eq!(records.len() - 1 + lost, sent);
    proxy.await_metric("audit_stalled", 0.0);
    assert!(run(ace_proxy().arg("audit"), &reader.text()).stderr.contains(&format!("a gap: {lost} records")));
}

#[test]
fn records_wait_for_a_full_disk_to_be_mended() {
    let space = Space::new();
    let log = Log::new(&space);
    std::os::unix::fs::symlink("/dev/full", &log.0).unwrap();
    let proxy = Proxy::start(&space, json!({"audit": {"path": log.0}}));
    let reply = proxy.whoami(&space.login().token);
    proxy.await_metric("audit_stalled", 1.0);
    fs::remove_file(&log.0).unwrap();
    assert_eq!(log.of(&reply)["status"], 201);
}

#[test]
fn a_reader_of_both_outputs_that_stalls_stops_no_request() {
    let space = Space::new();
    let login = space.login();
    let pipe = named_pipe(&space);
    let mut unread = Command::new("sh");
    unread
        .args(["-c", r#"exec "$0" "$@" 1<>"$PIPE" 2>&1"#])
        .arg(ace_proxy().get_program())
        .env("PIPE", &pipe.0);
    let proxy = Proxy::spawn(&space, json!({"audit": {"level": 1}}), unread).ready();
    // The header is recorded and is not sent on, and HTTP/1.1 does not compress it. Both save time.
    let client = proxy.http1();
    let headers = [("X-Large", &*"x".repeat(200 << 10)), ("Connection", "X-Large")];
    eventually("the queue overflows", || {
        assert_eq!(client.whoami_with(&login.token, &headers).status, 201);
        proxy.admin.metric("ace_proxy_audit_dropped_total") > Some(1.0)
    });
    for _ in 0..50 {
        assert_eq!(proxy.whoami("").status, 401);
    }
}
