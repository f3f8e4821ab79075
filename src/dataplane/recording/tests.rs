//! Tests of converting sessions to recordings, and of the disk quota.

use std::{
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_lc_rs::digest::{SHA256, SHA512, digest};
use proptest::prelude::*;
use serde_json::Value;

use super::{
    binary_filter::filter_binary,
    cast::Cast,
    dir::RecordingDir,
    disk::{Disk, TIMEOUT},
    files::SessionFiles,
    gaps::Gaps,
    name::FileName,
    session::Recording,
};
use crate::{
    common::{
        config::{Limits, RecordingConfig},
        telemetry::Counters,
    },
    dataplane::remote_command::{Channel, Channel::*, Piece},
    net::budget::{Admission, Budget, Capacity},
    resources::sessions::Session,
};

/// Bytes that look random, and are the same on every run.
fn noise(length: usize) -> Vec<u8> {
    (0u32..).flat_map(|block| digest(&SHA512, &block.to_be_bytes()).as_ref().to_vec()).take(length).collect()
}

/// The code and the text of each event that these frames make.
fn events(mut cast: Cast, frames: &[(Channel, &[u8])]) -> Vec<(String, String)> {
    for &(channel, data) in frames {
        cast.push(Duration::ZERO, Piece { channel, data, ends_frame: true });
    }
    cast.finish(Duration::ZERO);
    let lines = serde_json::Deserializer::from_slice(&cast.lines).into_iter::<(Value, String, String)>();
    lines.map(|line| line.map(|(_, code, text)| (code, text)).unwrap()).collect()
}

fn lines(cast: Cast, frames: &[(Channel, &[u8])]) -> Vec<String> {
    events(cast, frames).into_iter().map(|(code, text)| format!("{code} {text}")).collect()
}

#[test]
fn output_before_a_resize_a_split_character_and_the_exit_code_are_kept_and_input_only_if_asked() {
    let status = br#"{"status":"Failure","details":{"causes":[{"reason":"ExitCode","message":"7"}]}}"#;
    let frames: [(_, &[u8]); 7] = [
        (Stdout, b"a\xe7"),
        (Resize, br#"{"Width":9,"Height":5}"#),
        (Stdout, b"\xa0\x94\n"),
        (Stdin, b"secret"),
        (Resize, b"smuggled"),
        (Status, &status[..9]),
        (Status, &status[9..]),
    ];
    assert_eq!(lines(Cast::new(true, false), &frames), ["o a", "r 9x5", "o 研\n", "m exit code 7"]);
    assert_eq!(
        lines(Cast::new(false, true), &frames),
        ["o a", "r 9x5", "o 研\r\n", "i secret", "i smuggled", "m exit code 7"]
    );
}

#[test]
fn output_that_is_sent_as_a_status_is_still_output() {
    let frames: [(_, &[u8]); 2] = [(Status, b"plain"), (Status, b"{unfinished")];
    assert_eq!(lines(Cast::new(true, false), &frames), ["o plain", "o {unfinished"]);
}

#[test]
fn binary_data_is_a_count_and_a_hash_and_hides_no_text_around_it() {
    let binary = noise(1 << 20);
    let stream = [
        b"before",
        &binary[..],
        b"between\n",
        &binary,
        "\u{7814}\u{7a76}\u{6240}\n".as_bytes(),
        &binary,
        b"after",
    ]
    .concat();
    let events = events(Cast::new(true, false), &[(Stdout, &stream)]);
    let output: String =
        events.iter().filter(|(code, _)| code == "o").map(|(_, text)| text.as_str()).collect();
    assert!(
        ["before", "between\n", "研究所\n", "after"].iter().all(|text| output.contains(text)),
        "{output}"
    );
    assert!(output.len() < stream.len() / 1000, "{} bytes", output.len());
    let summary = format!("{} bytes, sha256 {}", stream.len(), hex::encode(digest(&SHA256, &stream)));
    assert!(events.last().unwrap().1.contains(&summary), "{:?}", events.last());
}

#[test]
fn stray_bytes_do_not_make_text_binary() {
    assert_eq!(
        filter_binary(b"caf\xe9 au lait\0ls\0-l\0").text,
        "caf\u{fffd} au lait\u{fffd}ls\u{fffd}-l\u{fffd}"
    );
    assert_eq!(filter_binary(&b"i\xffd\xff".repeat(500)).text.replace('\u{fffd}', ""), "id".repeat(500));
}

#[test]
fn a_terminal_with_no_size_is_not_a_resize() {
    let sizes: &[u8] = br#"{"Width":0,"Height":0}{"Width":9,"Height":0}{"Width":9,"Height":5}"#;
    assert_eq!(lines(Cast::new(true, false), &[(Resize, sizes)]), ["r 9x5"]);
}

fn dir_of_8_mib(path: &Path) -> Arc<RecordingDir> {
    let settings = RecordingConfig { path: path.into(), max_mib: 8, ..RecordingConfig::default() };
    Arc::new(RecordingDir::new(&settings, Default::default()))
}

fn file_name(user: &str) -> FileName {
    FileName::of(&Session {
        id: uuid::Uuid::new_v4().to_string(),
        user: Some(user.into()),
        ..Session::default()
    })
}

#[test]
fn only_old_finished_files_make_room_and_whoever_holds_the_most_is_refused_first() {
    let place = tempfile::tempdir().unwrap();
    let add_file = |name: String, days_old: u64| {
        let path = place.path().join(name);
        let file = fs::File::create(&path).unwrap();
        file.set_len(1 << 20).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(24 * days_old)).unwrap();
        (path, file)
    };
    let [open, oldest, old, young] =
        [30, 20, 8, 6].map(|days| add_file(file_name("other").to_string(), days));
    let foreign = add_file("notes.cast".into(), 99);
    open.1.lock().unwrap();
    let remaining = || [&open, &oldest, &old, &young, &foreign].map(|(path, _)| path.exists());
    let dir = dir_of_8_mib(place.path());
    dir.survey().unwrap();

    assert!(dir.add("greedy", 4 << 20));
    dir.free_space();
    assert_eq!(remaining(), [true, false, true, true, true]);
    while dir.add("greedy", 100 << 10) {}
    assert!(
        !dir.has_capacity("greedy", 1)
            && dir.has_capacity("other", 100 << 10)
            && dir.has_capacity("new", 1 << 20)
    );
    dir.add("greedy", 8 << 20);
    dir.free_space();
    assert_eq!(remaining(), [true, false, false, true, true]);
}

#[tokio::test(start_paused = true)]
async fn a_session_waits_for_a_hung_disk_once_and_then_goes_on_or_if_required_ends() {
    for is_required in [false, true] {
        let place = tempfile::tempdir().unwrap();
        let files = SessionFiles::new(dir_of_8_mib(place.path()), file_name("a"), Value::Null);
        let gaps = Gaps::new("a", is_required, Counters::new(["cause"]));
        let admission = Admission::new(&Budget::new("test", Capacity::from(&Limits::default())));
        let recording =
            Recording::start(files, Disk::hung(), Cast::new(true, false), gaps, &admission.account);
        let started = tokio::time::Instant::now();
        let flood = async {
            for _ in 0..100 {
                recording.record(Piece { channel: Stdout, data: &[b'y'; 30_000], ends_frame: true });
                recording.keep_pace().await;
            }
        };
        let has_ended = tokio::select! {
            () = flood => false,
            refusal = recording.failed() => refusal.message.ends_with("the disk does not keep up"),
        };
        assert_eq!((has_ended, started.elapsed()), (is_required, TIMEOUT));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fast_session_does_not_wait_for_the_pause_after_a_small_write() {
    let place = tempfile::tempdir().unwrap();
    let files = SessionFiles::new(dir_of_8_mib(place.path()), file_name("a"), Value::Null);
    let gaps = Gaps::new("a", true, Counters::new(["cause"]));
    let admission = Admission::new(&Budget::new("test", Capacity::from(&Limits::default())));
    let recording = Recording::start(files, Disk::new(), Cast::new(true, false), gaps, &admission.account);
    // The first write is small, because it holds only the header.
    recording.keep_pace().await;
    let started = tokio::time::Instant::now();
    for _ in 0..20 {
        recording.record(Piece { channel: Stdout, data: &[b'y'; 30_000], ends_frame: true });
        recording.keep_pace().await;
    }
    assert_eq!(started.elapsed(), Duration::ZERO);
}

proptest! {
    #![proptest_config(crate::common::util::testing::seeded())]

    #[test]
    fn a_line_or_a_long_run_is_kept_wherever_it_lies(
        before in prop::collection::vec(any::<u8>(), 0..99), text in "[ -~]{16}|[ -~é研]{7}\n", after in prop::collection::vec(any::<u8>(), 0..99),
    ) {
        let data = [&[0; 300][..], &before, b"\0", text.as_bytes(), &after, b"\0"].concat();
        let filtered = filter_binary(&data);
        prop_assert!(filtered.text.contains(&text), "{:?}", filtered);
        prop_assert_eq!(filtered.text.replace('\u{fffd}', "").len() + filtered.omitted, data.len());
    }
}
