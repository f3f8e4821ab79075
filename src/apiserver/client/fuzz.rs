//! The fuzzing entry point for the list and watch parsers.

use super::{events::parse_event, list::read_in_pieces, object::Object};

pub fn read<R>(input: &[u8], decode: fn(&Object) -> Option<R>) {
    let count = |json: &[u8], piece: usize| {
        read_in_pieces(json, piece).ok().map(|objects| objects.iter().filter_map(decode).count())
    };
    let at_once = count(input, usize::MAX);
    assert_eq!(count(input, 7), at_once, "a list depends on how it arrives");
    if at_once.is_some() {
        let whole = input.trim_ascii_end();
        assert_eq!(count(&whole[..whole.len() - 1], usize::MAX), None, "a list that was cut short passed");
    }
    if let Ok((_, object)) = parse_event(input) {
        decode(&object);
    }
}
