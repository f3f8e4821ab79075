//! Parsing a query string as Go does.

use percent_encoding::percent_decode_str;

/// Returns the values of the parameter `name`, skipping the pairs that Go cannot parse.
pub fn query_values(query: &str, name: &str) -> impl Iterator<Item = String> {
    let decode = |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let readable = query.split('&').filter(|pair| !pair.contains(';') && has_whole_escapes(pair));
    let pairs = readable.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let is_named = move |key: &str| percent_decode_str(key).eq(name.bytes());
    pairs.filter(move |(key, _)| is_named(key)).map(move |(_, value)| decode(value))
}

/// Returns whether the first value of `name` is true. Every value except `0` and `false` is true, even an
/// empty one.
pub fn query_flag(query: &str, name: &str) -> bool {
    query_values(query, name).next().is_some_and(|value| value != "0" && value.to_uppercase() != "FALSE")
}

/// Returns whether two hexadecimal digits follow every `%`.
pub fn has_whole_escapes(text: &str) -> bool {
    let is_escape =
        |rest: &[u8]| rest.get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    text.as_bytes().split(|&byte| byte == b'%').skip(1).all(is_escape)
}
