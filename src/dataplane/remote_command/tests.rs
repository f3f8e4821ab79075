//! Tests of the WebSocket and SPDY decoders.

use proptest::prelude::*;

use super::{
    decoder::{Channel, Channel::*, Decoder, Piece, Sizes},
    testing::*,
};
use crate::common::{
    refusal::{Reason, Refusal},
    util::testing::headers,
};

const V4: &str = "v4.channel.k8s.io";
const V5: &str = "v5.channel.k8s.io";

/// Each frame's channel and data, with both directions read as `cut` divides them.
fn frames(
    mut decoder: Decoder,
    inward: &[u8],
    outward: &[u8],
    cut: impl Fn(&[u8]) -> Vec<&[u8]>,
) -> Vec<(Channel, Vec<u8>)> {
    let mut frames = Vec::new();
    let mut begun = Vec::new();
    let mut collect = |piece: Piece| {
        begun.extend_from_slice(piece.data);
        if piece.ends_frame && !begun.is_empty() {
            frames.push((piece.channel, std::mem::take(&mut begun)));
        }
    };
    for read in cut(inward) {
        decoder.inward(read, &mut collect);
    }
    for read in cut(outward) {
        decoder.outward(read, &mut collect);
    }
    assert!(!decoder.is_malformed);
    frames
}

/// Checks the frames for one read, for two that are split at every byte, and for a byte at a time.
#[track_caller]
fn assert_decodes(
    decoder: impl Fn() -> Decoder,
    inward: &[Vec<u8>],
    outward: &[Vec<u8>],
    expected: &[(Channel, &str)],
) {
    let inward = inward.concat();
    let outward = outward.concat();
    let expected: Vec<_> =
        expected.iter().map(|(channel, text)| (*channel, text.as_bytes().to_vec())).collect();
    for at in 0..=inward.len().max(outward.len()).min(600) {
        let split = frames(decoder(), &inward, &outward, |bytes| {
            <[_; 2]>::from(bytes.split_at(at.min(bytes.len()))).into()
        });
        assert_eq!(split, expected, "split at {at}");
    }
    assert_eq!(frames(decoder(), &inward, &outward, |bytes| bytes.chunks(1).collect()), expected);
}

#[test]
fn a_websocket_is_decoded_through_fragments_pings_and_empty_continuations() {
    let medium = "m".repeat(200);
    let long = "l".repeat(70_000);
    let inward = [
        masked(MORE, b"\0ec"),
        masked(PING, b"\0no"),
        masked(CONTINUED, b""),
        masked(LAST, b"ho hi"),
        masked(WHOLE, b"\x04{}"),
        masked(WHOLE, b"\xff\0"),
    ];
    let outward = [
        frame(WHOLE, b"\x01"),
        frame(MORE, b""),
        frame(CONTINUED, b"\x02oops"),
        frame(PING, b""),
        frame(LAST, b""),
        frame(WHOLE, format!("\x01{medium}").as_bytes()),
        frame(WHOLE, format!("\x01{long}").as_bytes()),
        frame(WHOLE, b"\x03done"),
    ];
    let expected = [
        (Stdin, "ec"),
        (Stdin, "ho hi"),
        (Resize, "{}"),
        (Stderr, "oops"),
        (Stdout, &medium),
        (Stdout, &long),
        (Status, "done"),
    ];
    for subprotocol in ["", "channel.k8s.io", V4, V5] {
        assert_decodes(|| websocket(subprotocol), &inward, &outward, &expected);
    }
}

#[test]
fn base64_is_decoded_across_fragments() {
    let inward = [masked(0x01, b"0aGVsb"), masked(LAST, b"G8="), masked(0x81, b"0!!")];
    let outward = [frame(0x81, b"1"), frame(0x81, b"2b29wcw==")];
    for subprotocol in ["base64.channel.k8s.io", "v4.base64.channel.k8s.io"] {
        let expected = [(Stdin, "hel"), (Stdin, "lo"), (Stdin, "!!"), (Stderr, "oops")];
        assert_decodes(|| websocket(subprotocol), &inward, &outward, &expected);
    }
}

#[test]
fn spdy_streams_are_known_by_their_type_and_not_by_their_order() {
    let inward = [
        open(&[(1, "stderr"), (3, "resize"), (5, "stdin"), (7, "error"), (9, "stdout")]),
        control(6, &[0, 0, 0, 1]),
        data(5, b"in"),
        data(3, b"{}"),
        data(5, b""),
    ];
    let outward = [control(2, b"\0\0\0\x01any"), data(9, b"out"), data(1, b"err"), data(7, b"done")];
    let expected = [(Stdin, "in"), (Resize, "{}"), (Stdout, "out"), (Stderr, "err"), (Status, "done")];
    assert_decodes(|| spdy(V4), &inward, &outward, &expected);
}

#[test]
fn no_channel_or_kind_of_frame_that_a_caller_chooses_hides_data() {
    let inward =
        [masked(WHOLE, b"\x03a"), masked(WHOLE, b"\xffbc"), masked(0x8b, b"\0d"), masked(LAST, b"\0e")];
    assert_decodes(
        || websocket(V5),
        &inward,
        &[],
        &[(Stdin, "a"), (Stdin, "bc"), (Stdin, "d"), (Stdin, "e")],
    );
    let inward = [open(&[(1, "other"), (3, "stdin")]), data(1, b"a"), data(11, b"b")];
    let expected = [(Stdin, "a"), (Stdin, "b"), (Stdout, "c"), (Stdout, "d")];
    assert_decodes(|| spdy(V4), &inward, &[data(3, b"c"), data(13, b"d")], &expected);
}

#[test]
fn what_cannot_be_decoded_is_noticed_and_given_as_it_came() {
    let compressed = Decoder::new(&headers(&[
        ("upgrade", "websocket"),
        ("sec-websocket-extensions", "permessage-deflate"),
    ]));
    let smuggling_ping = control(6, &[&[0; 4][..], &data(3, b"hidden")].concat());
    let bad_headers = [control(1, b"\0\0\0\x01\0\0\0\0\0\0nonsense"), data(1, b"hidden")].concat();
    for (mut decoder, inward) in
        [(compressed, b"hidden".to_vec()), (spdy(V4), smuggling_ping), (spdy(V4), bad_headers)]
    {
        let mut input = Vec::new();
        decoder.inward(&inward, |piece| input.extend_from_slice(piece.data));
        assert!(decoder.is_malformed && input.ends_with(b"hidden"));
    }
}

#[test]
fn a_farewell_is_the_status_wherever_the_output_was_cut() {
    let refusal = Refusal::new(Reason::Locked, "x".repeat(300));
    let json = refusal.to_status().to_string();
    let streams = open(&[(1, "stdout"), (3, "error")]);
    let fragments = [frame(MORE, b"\x01abc"), frame(LAST, &[b'd'; 130])].concat();
    let cases: [(&dyn Fn() -> Decoder, _, _, _); 5] = [
        (&|| websocket(V5), &[][..], fragments.clone(), &json),
        (&|| websocket(""), &[], fragments, &refusal.line()),
        (&|| websocket("v4.base64.channel.k8s.io"), &[], frame(0x81, b"1YWJj"), &json),
        (&|| spdy(V4), &streams, data(1, b"abc"), &json),
        (&|| spdy("v2.channel.k8s.io"), &streams, data(1, b"abc"), &refusal.line()),
    ];
    for (decoder, inward, outward, status) in cases {
        for at in 0..=outward.len() {
            let mut cut = decoder();
            cut.inward(inward, |_| {});
            cut.outward(&outward[..at], |_| {});
            let received = [&outward[..at], &cut.farewell(&refusal).unwrap()].concat();
            let frames = frames(decoder(), inward, &received, |bytes| vec![bytes]);
            assert_eq!(frames.last(), Some(&(Status, status.clone().into_bytes())), "cut at {at}");
        }
    }
}

#[test]
fn nothing_is_added_to_a_status_or_after_a_close() {
    for last in [frame(WHOLE, b"\x03{"), frame(0x88, &[3, 232])] {
        let mut decoder = websocket(V5);
        decoder.outward(&last, |_| {});
        assert_eq!(decoder.farewell(&Refusal::cut_short()), None);
    }
    assert_eq!(spdy(V4).farewell(&Refusal::cut_short()), None);
}

#[test]
fn sizes_are_one_stream_of_objects() {
    let stream = b"{\"Width\":100,\"Height\":30}\n{\"Width\":7,\"Height\":8}";
    for at in 0..stream.len() {
        let mut sizes = Sizes::default();
        let (read, others): (Vec<_>, Vec<_>) =
            [&stream[..at], &stream[at..]].map(|piece| sizes.feed(piece)).into_iter().unzip();
        let read: Vec<_> = read.iter().flatten().map(|size| (size.width, size.height)).collect();
        assert_eq!((read, others.concat()), (vec![(100, 30), (7, 8)], vec![]), "split at {at}");
    }
    assert_eq!(Sizes::default().feed(b"\0rm -rf").1, b"\0rm -rf");
}

proptest! {
    #![proptest_config(crate::common::util::testing::seeded())]

    #[test]
    fn any_bytes_decode_the_same_however_they_are_read(
        bytes in prop::collection::vec(prop_oneof![Just(0u8), Just(0x80), Just(3), 0..12u8, any::<u8>()], 0..200), size in 1..9usize,
    ) {
        for decoder in [|| websocket(V5), || websocket("base64.channel.k8s.io"), || spdy(V4)] {
            let read = |size| {
                let mut decoder: Decoder = decoder();
                let mut seen = Vec::new();
                for read in bytes.chunks(size) {
                    decoder.inward(read, |piece| seen.extend(piece.data.iter().map(|&byte| (piece.channel, byte))));
                }
                (seen, decoder.is_malformed)
            };
            prop_assert_eq!(read(size), read(usize::MAX));
        }
    }
}
