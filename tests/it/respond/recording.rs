//! Recordings.

use std::{fs, path::PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::pod::*;
use crate::support::*;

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
fn a_required_recording_that_fails_ends_or_refuses_the_session_and_says_so() {
    let studio = Studio::start(json!({"required": true, "maxMiB": 8}));
    for protocol in PROTOCOLS {
        let flood = studio.shell(protocol, "yes | head -c 3000000; sleep 60");
        assert!(flood.code == Some(1) && flood.stderr.contains("recording is required"), "{}", flood.stderr);
        assert!(studio.take("ended by ace-proxy").text("m").contains("gap: "));
    }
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
fn otherwise_the_session_goes_on_and_the_gap_is_marked_and_counted() {
    let studio = Studio::start(json!({"maxMiB": 8}));
    let output =
        studio.shell("spdy", "head -c 3000000 /dev/zero | tr '\\0' y; sleep 1; echo still recorded").ok();
    assert_eq!(output.len(), 3_000_015);
    let cast = studio.take("exit code 0");
    assert!(cast.text("m").starts_with("gap: ") && cast.text("o").len() < 1 << 20);
    assert!(cast.text("o").ends_with("still recorded\r\n"));
    studio.proxy.await_metric(r#"recording_gaps_total{cause="too_long"}"#, 1.0);

    studio.break_folder();
    assert_eq!(studio.shell("websocket", "echo unseen").ok(), "unseen\n");
    studio.proxy.await_metric(r#"recording_gaps_total{cause="disk"}"#, 1.0);
    doctor(ace_proxy(), &["--config", studio.proxy.file.to_str().unwrap()]).assert_has(
        "warn",
        "config.warning",
        "recording.path",
    );
}
