#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ace_proxy::fuzz::proxy_header(input));
