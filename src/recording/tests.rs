use std::{fs, sync::Arc, time::Duration};

use aws_lc_rs::digest::{SHA256, SHA512, digest};
use proptest::prelude::*;
use serde_json::Value;

use super::{
    cast::Cast,
    disk::{Disk, PATIENCE},
    folder::{Folder, file_name},
    gaps::Gaps,
    live::Recording,
    sieve::sift,
};
use crate::{
    remote_command::{
        Channel::{self, *},
        Piece,
    },
    sessions::Session,
    telemetry::Counters,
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
    assert_eq!(sift(b"caf\xe9 au lait\0ls\0-l\0").text, "caf\u{fffd} au lait\u{fffd}ls\u{fffd}-l\u{fffd}");
    assert_eq!(sift(&b"i\xffd\xff".repeat(500)).text.replace('\u{fffd}', ""), "id".repeat(500));
}

#[test]
fn while_room_is_short_only_long_frames_are_left_out() {
    let mut cast = Cast::new(true, false);
    cast.is_sparing = true;
    let lines = lines(cast, &[(Stdout, &[b'y'; 2000]), (Stdout, b"$ id")]);
    assert!(lines[0] == "o $ id" && lines[1].ends_with("2000 of them are left out"), "{lines:?}");
}

#[test]
fn a_full_folder_loses_the_oldest_finished_file_of_whoever_has_the_most() {
    let place = tempfile::tempdir().unwrap();
    let folder = Arc::new(Folder::new(place.path(), 1 << 20, Default::default()));
    let mut second = 0;
    let mut record = |user: &str| {
        second += 1;
        let started_at = jiff::Timestamp::from_second(second).unwrap();
        let id = uuid::Uuid::new_v4().to_string();
        let name = file_name(&Session { id, user: Some(user.into()), started_at, ..Session::default() });
        folder.create(&name, &[b' '; 100 << 10]).map(|file| (place.path().join(name), file))
    };
    fs::write(place.path().join("notes.cast"), "not ours").unwrap();
    let others = record("../a_b").unwrap().0;
    let (open, _writing) = record("greedy").unwrap();
    let finished: Vec<_> = (0..12).map(|_| record("greedy").unwrap().0).collect();
    assert!(others.exists() && open.exists() && place.path().join("notes.cast").exists());
    assert!(!finished[0].exists() && finished[11].exists());
    let used: u64 =
        fs::read_dir(place.path()).unwrap().map(|entry| entry.unwrap().metadata().unwrap().len()).sum();
    assert!(used <= 1 << 20);

    let _second = record("greedy").unwrap();
    assert!(record("greedy").is_err_and(|error| error.to_string().contains("a quarter of recording.maxMiB")));
    assert!(record("another").is_ok() && others.exists());
}

#[tokio::test(start_paused = true)]
async fn a_session_waits_for_a_hung_disk_once_and_then_goes_on_or_if_required_ends() {
    for is_required in [false, true] {
        let place = tempfile::tempdir().unwrap();
        let file = Arc::new(Folder::new(place.path(), 1 << 30, Default::default())).create("a", b"").unwrap();
        let gaps = Gaps::new("a", is_required, Counters::new(["cause"]));
        let recording = Recording::start(file, Disk::hung(), Cast::new(true, false), gaps, 1 << 30);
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
        assert_eq!((has_ended, started.elapsed()), (is_required, PATIENCE));
    }
}

proptest! {
    #![proptest_config(crate::util::testing::seeded())]

    #[test]
    fn a_line_or_a_long_run_is_kept_wherever_it_lies(
        before in prop::collection::vec(any::<u8>(), 0..99), text in "[ -~]{16}|[ -~é研]{7}\n", after in prop::collection::vec(any::<u8>(), 0..99),
    ) {
        let data = [&[0; 300][..], &before, b"\0", text.as_bytes(), &after, b"\0"].concat();
        let sifted = sift(&data);
        prop_assert!(sifted.text.contains(&text), "{:?}", sifted);
        prop_assert_eq!(sifted.text.replace('\u{fffd}', "").len() + sifted.omitted, data.len());
    }
}
