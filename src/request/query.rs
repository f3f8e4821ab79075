//! A query, read as Go reads it.

use percent_encoding::percent_decode_str;

/// The values of the parameter `name`, leaving out the pairs that Go cannot read.
pub fn query_values(query: &str, name: &str) -> impl Iterator<Item = String> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let readable = query.split('&').filter(|pair| !pair.contains(';') && has_whole_escapes(pair));
    let pairs = readable.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let is_named = move |key: &str| percent_decode_str(key).eq(name.bytes());
    pairs.filter(move |(key, _)| is_named(key)).map(move |(_, value)| decode(value))
}

/// Whether the first value of `name` says yes. Any but `0` and `false` does, even an empty one.
pub fn query_flag(query: &str, name: &str) -> bool {
    query_values(query, name).next().is_some_and(|value| value != "0" && value.to_uppercase() != "FALSE")
}

/// Whether two hexadecimal digits follow every `%`.
pub fn has_whole_escapes(text: &str) -> bool {
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    text.as_bytes().split(|&byte| byte == b'%').skip(1).all(is_escape)
}
