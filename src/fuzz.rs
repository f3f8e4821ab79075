//! The entry points of the targets in `fuzz/`. They are compiled only with the `fuzz` feature, and are not a
//! public API.
//!
//! Each function accepts any bytes, and panics only if a parser panics or breaks an asserted rule.

use http::{HeaderMap, HeaderValue, Method, Uri, header};

use crate::{
    apiserver::client,
    dataplane::{
        authn, recording,
        server::{buffer_accounting::Framing, proxy_header::source_in},
    },
    net::request::{RequestInfo, bearer, strip_request},
    resources::{
        locks::Lock,
        rancher::{
            Bearer, Hash,
            ace::{Token, TokenSecret, User},
            directory::{Access, Person},
        },
    },
};

/// Fuzzes header handling. Each input line is a letter that selects the header, followed by the value.
pub fn bearer_token(input: &[u8]) {
    let mut headers = HeaderMap::new();
    for (letter, value) in input.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        let name = match letter {
            b'A' => header::AUTHORIZATION,
            b'C' => header::CONNECTION,
            _ => header::SEC_WEBSOCKET_PROTOCOL,
        };
        if let Ok(value) = HeaderValue::from_bytes(value) {
            headers.append(name, value);
        }
    }
    match bearer::bearer_token(&headers) {
        Ok(Some(token)) => {
            assert!(!token.trim_ascii().is_empty());
            assert_eq!(Bearer::parse(&token).is_some(), token.contains(':'));
        }
        Ok(None) => assert!(headers.get_all(header::AUTHORIZATION).iter().all(bearer::is_empty_bearer)),
        Err(refusal) => drop(refusal.to_response()),
    }
    let (stripped, _) = strip_request(headers);
    assert!(matches!(bearer::bearer_token(stripped.headers()), Ok(None)), "a credential survived stripping");
}

/// Fuzzes the parser of stored hashes. No input should be a hash of itself.
pub fn hash(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(hash) = text.parse::<Hash>() {
        assert!(hash.is_slow() || !hash.matches(text));
    }
    let encoded = Hash::encode_sha3_with(b"salt", text);
    assert!(encoded.parse::<Hash>().is_ok_and(|hash| hash.matches(text) != text.is_empty()));
}

/// Fuzzes request parsing. The input is a method, a space and a request target.
pub fn request_target(input: &[u8]) {
    let Some((method, target)) = str::from_utf8(input).ok().and_then(|line| line.split_once(' ')) else {
        return;
    };
    let (Ok(method), Ok(uri)) = (method.parse::<Method>(), target.parse::<Uri>()) else { return };
    let info = RequestInfo::of(&method, &uri);
    assert!(info.verb != "watch" || info.is_long_running());
    if let Some(object) = info.object() {
        let parts = [
            object.api_group,
            object.api_version,
            object.namespace,
            object.resource,
            object.name,
            object.subresource,
        ];
        assert!(parts.iter().all(|part| info.path.split('/').chain([""]).any(|segment| segment == *part)));
    }
}

/// Fuzzes the JWT parsers. The input is used both as a whole token and as a payload.
pub fn jwt(input: &[u8]) {
    authn::jwt::fuzz::read(input);
}

/// Fuzzes the tracking of a client's HTTP/2 frames. The first byte sets the size of each read.
pub fn http2_frames(input: &[u8]) {
    let Some((&piece, bytes)) = input.split_first() else { return };
    let follow = |piece: usize| {
        let mut framing = Framing::default();
        let data_frames: usize = bytes.chunks(piece).map(|piece| framing.advance(piece)).sum();
        (data_frames, framing.open_block_bytes())
    };
    assert_eq!(follow(usize::from(piece) + 1), follow(usize::MAX));
}

/// Fuzzes the parser of PROXY protocol headers.
pub fn proxy_header(input: &[u8]) {
    if let Ok(Some(_)) = source_in(input) {
        assert!(input.starts_with(b"PROXY TCP") || input.starts_with(b"\r\n\r\n\0\r\nQUIT\n\x21"));
    }
}

/// Fuzzes the decoders. The input is used both as a page of a list and as a line of a watch.
pub fn kubernetes_json(input: &[u8]) {
    client::fuzz::read(input, Token::decode);
    client::fuzz::read(input, Lock::decode);
    client::fuzz::read(input, Person::decode);
    client::fuzz::read(input, Access::decode);
    client::fuzz::read(input, TokenSecret::decode_if_hash);
    client::fuzz::read(input, |object| Some(User::decode(object)));
}

/// Fuzzes the decoding and recording of both directions of an exec.
pub fn remote_command(input: &[u8]) {
    recording::fuzz::read(input);
}
