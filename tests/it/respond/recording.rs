//! Recordings.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest::{SHA256, digest};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::pod::*;
use crate::support::{invoke::assert_fails, *};

/// A pod, a proxy that records its sessions, and somebody who may open them.
struct Studio {
    pod: Pod,
    proxy: Proxy,
    token: String,
    folder: PathBuf,
    log: Log,
}

/// A recording, which is JSON in every line and in order of time.
struct Cast {
    header: Value,
    events: Vec<(f64, String, String)>,
}

impl Cast {
    fn text(&self, code: &str) -> String {
        self.events.iter().filter(|event| event.1 == code).map(|event| event.2.as_str()).collect()
    }
}

impl Studio {
    fn start(mut recording: Value) -> Self {
        let pod = Pod::new();
        let folder = pod.space.cluster.folder().join(unique("casts"));
        let log = Log::new(&pod.space);
        recording["path"] = json!(folder);
        let proxy = Proxy::start(&pod.space, json!({"recording": recording, "audit": {"path": log.0}}));
        Self { token: pod.space.administrator().token, pod, proxy, folder, log }
    }

    fn kubectl(&self, protocol: &str) -> std::process::Command {
        kubectl(&self.proxy, &self.token, protocol)
    }

    fn shell(&self, protocol: &str, script: &str) -> Finished {
        run(self.kubectl(protocol).args(["exec", "box", "--", "sh", "-c", script]), "")
    }

    fn files(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
    }

    /// Waits until the only recording holds `text`, reads it, and removes it.
    #[track_caller]
    fn take(&self, text: &str) -> Cast {
        let content = || {
            self.files().iter().map(|file| fs::read_to_string(file).unwrap_or_default()).collect::<String>()
        };
        eventually(&format!("the recording holds {text:?}"), || {
            content()
                .split_once('\n')
                .is_some_and(|(_, events)| events.contains(text) && events.ends_with('\n'))
        });
        let content = content();
        let [file] = &self.files()[..] else { panic!("{:?}", self.files()) };
        fs::rename(file, self.folder.with_extension("taken")).unwrap();
        let (header, events) = content.split_once('\n').unwrap();
        let events = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let cast = Cast { header: serde_json::from_str(header).unwrap(), events };
        assert!(cast.header["version"] == 2 && cast.events.is_sorted_by_key(|event| event.0));
        cast
    }

    /// Runs `ace-proxy recording` on the folder.
    fn command(&self, args: &[&str]) -> Finished {
        run(ace_proxy().args(["recording", "--config"]).arg(&self.proxy.file).args(args), "")
    }

    /// Waits until the newest session has ended, and returns its id and its files joined.
    fn newest(&self) -> (String, String) {
        let listed: Value =
            serde_json::from_str(&self.command(&["list", "--limit", "1", "-o", "json"]).ok()).unwrap();
        let id = listed[0]["id"].as_str().unwrap().to_owned();
        let joined = || self.command(&["cat", &id]).ok();
        eventually("the recording ends", || {
            ["exit code", "ended by"].iter().any(|end| joined().contains(end))
        });
        let text = joined();
        (id, text)
    }

    /// Puts a file where the folder was.
    fn break_folder(&self) {
        let _ = fs::remove_dir_all(&self.folder);
        fs::write(&self.folder, "").unwrap();
    }
}

#[test]
fn an_exec_and_an_attach_are_recorded_over_both_protocols_and_tied_to_the_audit_record() {
    let mut studio = Studio::start(json!({}));
    for (protocol, keeps_input) in
        [("websocket", false), ("spdy", false), ("websocket", true), ("spdy", true)]
    {
        studio.proxy.configure(
            json!({"recording": {"input": keeps_input}, "limits": {"maxStreams": 9 + protocol.len()}}),
        );
        let mut command = studio.kubectl(protocol);
        let finished = run(
            command.args(["exec", "-i", "box", "--", "sh", "-c", "tr a-z A-Z; echo 研 >&2; exit 7"]),
            "quiet\n",
        );
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(7), "QUIET\n"), "{finished:?}");
        let cast = studio.take("exit code 7");
        assert!(cast.text("o").contains("QUIET\r\n") && cast.text("o").contains('研'));
        assert_eq!(cast.text("i"), if keeps_input { "quiet\n" } else { "" });
        assert_eq!(cast.header["command"], "sh -c tr a-z A-Z; echo 研 >&2; exit 7");

        let session = &cast.header["ace-proxy"];
        let is_end = |record: &Value| record["auditId"] == session["id"] && record["stage"] == "end";
        eventually("the audit record ends", || studio.log.records().iter().any(is_end));
        let record = studio.log.records().into_iter().find(is_end).unwrap();
        assert!(
            record["recording"]
                .as_str()
                .unwrap()
                .ends_with(&format!("{}.cast", session["id"].as_str().unwrap()))
        );
        assert!(
            record["requestBytes"].as_u64() > Some(6) && record["responseBytes"].as_u64() > Some(100),
            "{record}"
        );
        assert_eq!(
            (&record["objectRef"]["subresource"], &record["user"]["username"]),
            (&json!("exec"), &session["user"])
        );

        let attach = studio.pod.open(studio.kubectl(protocol), "attach");
        assert_eq!(studio.take("\"o\",\"hello").header["ace-proxy"]["kind"], "attach");
        drop(attach);
    }
}

#[test]
fn a_terminals_size_is_recorded_and_no_header_or_spelling_switches_recording_off() {
    let studio = Studio::start(json!({}));
    let headers = [
        "Sec-WebSocket-Extensions: permessage-deflate",
        "Kubectl-Command: kubectl cp",
        "Audit-Id: mine",
        &bearer(&studio.token),
    ];
    let mut raw =
        studio.pod.websocket(&studio.proxy, "%65xec?command=cat&stdin=1&stdout=1&tty=yes", &headers);
    for message in ["\x04{\"Width\":132,\"Height\":43}", "\0typed\n"] {
        raw.write([&[0x82, 0x80 | message.len() as u8, 0, 0, 0, 0], message.as_bytes()].concat());
    }
    let cast = studio.take("typed");
    assert_eq!([cast.text("r"), cast.text("o")], ["132x43", "typed\n"]);
}

#[test]
fn kubectl_cp_is_a_count_and_a_hash_and_the_file_arrives_whole() {
    let studio = Studio::start(json!({"input": true}));
    let [sent, there, back] =
        ["sent", "there", "back"].map(|name| studio.folder.with_extension(name).display().to_string());
    let noise: Vec<u8> =
        (0..100_000u32).flat_map(|block| digest(&SHA256, &block.to_be_bytes()).as_ref().to_vec()).collect();
    fs::write(&sent, &noise).unwrap();
    for protocol in PROTOCOLS {
        let finished = studio.shell(protocol, &format!("cat {sent}"));
        assert_eq!(finished.code, Some(0));
        studio.take(&format!(
            "stdout has carried {} bytes, sha256 {}",
            noise.len(),
            hex::encode(digest(&SHA256, &noise))
        ));

        studio.shell(protocol, &format!("echo before; cat {sent}; echo after")).ok();
        let output = studio.take("exit code 0").text("o");
        assert!(
            output.starts_with("before") && output.ends_with("after\r\n") && output.len() < 10_000,
            "{output}"
        );
    }
    for protocol in PROTOCOLS {
        run(studio.kubectl(protocol).args(["cp", &sent, &format!("box:{there}")]), "").ok();
        run(studio.kubectl(protocol).args(["cp", &format!("box:{there}"), &back]), "").ok();
        assert!(fs::read(&back).unwrap() == noise);
        fs::remove_file(&back).unwrap();
    }
    assert!(studio.files().iter().all(|file| fs::metadata(file).unwrap().len() < 100_000));
}

#[test]
fn a_recording_survives_a_crash_and_a_refused_exec_leaves_none() {
    let mut studio = Studio::start(json!({}));
    let nobody = studio.pod.space.login().token;
    let upgrade = ["Connection: Upgrade", "Upgrade: SPDY/3.1", &bearer(&nobody)];
    let target = format!("POST {}", studio.pod.space.core("pods/box/exec?command=id&stdout=1"));
    assert!(studio.proxy.raw().exchange(&target, &upgrade).starts_with("HTTP/1.1 403"));
    eventually("nothing is left", || studio.files().is_empty());

    let _open = studio.pod.open(studio.kubectl("spdy"), "exec");
    eventually("it is written while it is open", || {
        fs::read_to_string(&studio.files()[0]).unwrap().contains("hello")
    });
    studio.proxy.process.signal(Signal::KILL);
    studio.proxy.process.await_exit();
    assert_eq!(studio.take("hello").text("o"), "hello\r\n");
}

#[test]
fn a_long_session_goes_on_in_further_files_which_cat_joins() {
    let studio = Studio::start(json!({"maxMiB": 8}));
    let output = studio.shell("spdy", "head -c 3000000 /dev/zero | tr '\\0' '#'; echo last words").ok();
    let (id, joined) = studio.newest();
    let events =
        joined.lines().skip(1).map(|line| serde_json::from_str::<(f64, String, String)>(line).unwrap());
    let recorded: String = events.filter(|event| event.1 == "o").map(|event| event.2).collect();
    assert!(recorded == output.replace('\n', "\r\n") && studio.files().len() > 1);

    fs::remove_file(studio.files().into_iter().min().unwrap()).unwrap();
    let partial = studio.command(&["cat", &id]);
    assert!(
        partial.code == Some(1)
            && partial.stderr.contains("parts [1]")
            && partial.stdout.contains("last words")
    );
    assert!(studio.command(&["list"]).ok().contains(&id));
    assert_fails(&studio.command(&["cat", "../../etc/passwd"]), 1, "there is no recording");
}

#[test]
fn whoever_fills_their_share_is_stopped_with_all_that_they_saw_recorded_and_others_go_on() {
    for protocol in PROTOCOLS {
        let studio = Studio::start(json!({"maxMiB": 8}));
        studio.shell(protocol, "echo the evidence").ok();
        let (evidence, _) = studio.newest();
        let flood = studio.shell(protocol, "head -c 9000000 /dev/zero | tr '\\0' '#'; sleep 60");
        assert!(flood.code == Some(1) && flood.stderr.contains("their share"), "{}", flood.stderr);
        let (_, joined) = studio.newest();
        assert!(joined.split_once('\n').unwrap().1.matches('#').count() >= flood.stdout.matches('#').count());
        assert!(studio.shell(protocol, "echo more").stderr.contains("their share"));
        assert!(studio.command(&["cat", &evidence]).ok().contains("the evidence"));

        let other = studio.pod.space.administrator().token;
        run(kubectl(&studio.proxy, &other, protocol).args(["exec", "box", "--", "true"]), "").ok();
    }
}

#[test]
fn a_recording_makes_room_only_once_it_is_older_than_the_minimum_age() {
    let mut studio = Studio::start(json!({"maxMiB": 8}));
    fs::create_dir_all(&studio.folder).unwrap();
    let stored = studio.folder.join("20261201T000000Z_u-gone_7c9e6679-7425-40de-944b-e07fc1f90ae7.cast");
    let file = fs::File::create(&stored).unwrap();
    file.set_len(8 << 20).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_hours(6 * 24)).unwrap();
    studio.proxy.configure(json!({"recording": {"minAge": "6d1h"}}));
    eventually("the folder is full", || {
        studio.proxy.admin.metric("ace_proxy_recordings_kept_bytes") > Some(8e6)
    });
    assert!(studio.shell("spdy", "true").stderr.contains("cannot be recorded") && stored.exists());
    studio.proxy.configure(json!({"recording": {"minAge": "5d"}}));
    studio.proxy.await_metric("recordings_deleted_total", 1.0);
    studio.shell("spdy", "true").ok();
}

#[test]
fn a_command_through_a_nodes_proxy_is_refused_while_recording_is_required() {
    let mut studio = Studio::start(json!({}));
    let authorization = bearer(&studio.token);
    let upgrade = ["Connection: Upgrade", "Upgrade: websocket", &authorization];
    let requests: [(&str, &[&str]); 3] = [
        ("GET /api/v1/nodes/absent/proxy/exec/a/b/c?command=id", &upgrade),
        ("GET /api/v1/nodes/absent:10250/%70roxy//x/../attach/a/b/c", &upgrade),
        ("POST /api/v1/nodes/absent/proxy/run/a/b/c?cmd=id", &[&authorization]),
    ];
    let is_refused = |proxy: &Proxy, (request, headers): (&str, &[&str])| {
        proxy.raw().exchange(request, headers).contains("cannot be recorded")
    };
    assert_eq!(requests.map(|request| is_refused(&studio.proxy, request)), [true; 3]);
    assert!(!is_refused(&studio.proxy, ("GET /api/v1/nodes/absent/proxy/metrics", &[&authorization])));
    studio.proxy.configure(json!({"recording": {"required": false}}));
    assert!(!is_refused(&studio.proxy, requests[0]));
    studio.proxy.await_metric(r#"recording_gaps_total{cause="node_proxy"}"#, 1.0);
}

#[test]
fn by_default_a_recording_that_fails_ends_or_refuses_the_session_and_says_so() {
    let studio = Studio::start(json!({}));
    let open = PROTOCOLS.map(|protocol| studio.pod.open(studio.kubectl(protocol), "exec"));
    studio.break_folder();
    for mut kubectl in open {
        kubectl.type_in("more\n");
        assert_cut(&mut kubectl, "its file has been deleted");
    }
    let witness = studio.folder.with_extension("witness");
    for protocol in PROTOCOLS {
        let refused = studio.shell(protocol, &format!("touch {}", witness.display()));
        assert!(refused.code == Some(1) && refused.stderr.contains("cannot be recorded"), "{refused:?}");
    }
    assert!(!witness.exists());
}

#[test]
fn unless_it_is_required_the_session_goes_on_and_the_gap_is_marked_and_counted() {
    let studio = Studio::start(json!({"maxMiB": 8, "required": false}));
    assert_eq!(studio.shell("spdy", "head -c 9000000 /dev/zero | tr '\\0' y").ok().len(), 9_000_000);
    eventually("the gap is marked", || {
        studio.files().iter().any(|file| fs::read_to_string(file).unwrap().contains("gap: "))
    });
    studio.proxy.await_metric(r#"recording_gaps_total{cause="no_room"}"#, 1.0);

    studio.break_folder();
    assert_eq!(studio.shell("websocket", "echo unseen").ok(), "unseen\n");
    studio.proxy.await_metric(r#"recording_gaps_total{cause="disk"}"#, 1.0);
    doctor(ace_proxy(), &["--config", studio.proxy.file.to_str().unwrap()]).assert_has(
        "warn",
        "config.warning",
        "recording.path",
    );
}
