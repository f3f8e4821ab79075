//! The fuzzer's way in to the readers of lists and watches.

use super::{events::parse_event, list::ListReader, object::Object};

pub fn read<R: Send + Sync + 'static>(input: &[u8], decode: fn(&Object) -> Option<R>) {
    if ListReader::new(decode).read(input).is_ok() {
        let whole = input.trim_ascii_end();
        assert!(
            ListReader::new(decode).read(&whole[..whole.len() - 1]).is_err(),
            "a list that was cut short passed"
        );
    }
    if let Ok((_, object)) = parse_event(input) {
        decode(&object);
    }
}
