//! Tests of loading and validating the config file.

use std::{path::Path, time::Duration};

use proptest::prelude::*;

use super::{
    load::Overrides,
    schema::Config,
    tls::TlsVersion,
    values::{parse_address, parse_duration},
};
use crate::common::util::files::Files;

fn load(text: &str) -> Result<Config, String> {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("ace.yaml");
    std::fs::write(&file, text).unwrap();
    let loaded = Config::load(Some(&file), &Overrides::default(), &mut Files::default());
    let prefix = format!("{}/", dir.path().display());
    loaded.map(|(config, _)| config).map_err(|error| error.to_string().replace(&prefix, ""))
}

#[test]
fn errors_name_the_file_the_line_and_the_key() {
    for (text, expected) in [
        ("enabled: true\nenabeld: false\n", "ace.yaml, line 2: enabeld: unknown field `enabeld`"),
        ("tls:\n  certFile: a\n  keyfile: b\n", "ace.yaml, line 3: tls.keyfile: unknown field `keyfile`"),
        ("\nenabled: maybe\n", "ace.yaml, line 2: enabled: "),
        ("enabled:\n", "ace.yaml, line 1: enabled: "),
        ("enabled:\u{a0}true\n", "ace.yaml, line 1: expected `key: value` pairs"),
        ("listen: 8443\n", "ace.yaml, line 1: listen: \"8443\" is not an address"),
        ("namespace: a/b\n", "ace.yaml, line 1: namespace: \"a/b\" is not a namespace name"),
        ("limits:\n  idleTimeout: 30\n", "ace.yaml, line 2: limits.idleTimeout: \"30\" is not a duration"),
        ("limits:\n  idleTimeout: 0s\n", "ace.yaml, line 2: limits.idleTimeout: must be more than zero"),
        ("audit:\n  level: 4\n", "ace.yaml, line 2: audit.level: must be a whole number from 0 to 3"),
        ("tls:\n\n  clientAuth: required\n", "ace.yaml, line 3: tls.clientAuth: needs tls.clientCAFile"),
        ("tls: {minVersion: 1.4}\n", "ace.yaml, line 1: tls.minVersion: \"1.4\" is not a TLS version"),
        ("enabled: true\nenabled: false\n", "ace.yaml, line 2: a key is given twice"),
        ("# nothing yet\n", "ace.yaml is empty"),
        ("", "ace.yaml is empty"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with(expected), "{text:?} gave {error:?}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "---\nenabled: false\ntls:\n  minVersion: 1.3\nlimits:\n  idleTimeout: 1m30s\n";
    let config = load(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
    assert_eq!(config, load(text).unwrap());
    assert_eq!(config.tls.min_version, Some(TlsVersion::V1_3));
    assert_eq!(config.limits.idle_timeout, Duration::from_secs(90));
}

#[test]
fn a_section_left_blank_means_its_defaults() {
    let text = "tls:\nadmin:\nlimits: null\naudit:\nauthentication:\n  allowReserved:\n";
    assert_eq!(load(text).unwrap(), Config::default());
}

#[test]
fn paths_are_relative_to_the_file() {
    let config = load("tls: {certFile: a.crt, keyFile: /b.key}\naudit: {path: '-'}").unwrap();
    let certificate = config.tls.cert_file.unwrap();
    assert!(certificate.is_absolute() && certificate.ends_with("a.crt"));
    assert_eq!(config.tls.key_file.unwrap(), Path::new("/b.key"));
    assert!(config.audit.unwrap().is_stdout());
}

#[test]
fn cipher_suites_are_a_list_or_a_string() {
    for suites in ["[A, B]", "'A,B'", "' A , B,'", "['A,B']"] {
        assert_eq!(
            load(&format!("tls: {{cipherSuites: {suites}}}")).unwrap().tls.cipher_suites.0,
            ["A", "B"]
        );
    }
}

#[test]
fn addresses_take_gos_short_form() {
    assert_eq!(parse_address(":6440").unwrap().to_string(), "0.0.0.0:6440");
    assert_eq!(parse_address("localhost:1").unwrap().to_string(), "127.0.0.1:1");
    assert_eq!(parse_address("[::]:1").unwrap().to_string(), "[::]:1");
}

proptest! {
    #![proptest_config(crate::common::util::testing::seeded())]

    #[test]
    fn any_text_gives_a_config_or_one_line_naming_the_file(
        text in r#"((enabled|tls|limits|audit|level|x)?: ?|[\[\]{},&*!"'\n\t#-]| |true|1|\x1b){0,20}"#
    ) {
        if let Err(error) = load(&text) {
            prop_assert!(error.starts_with("ace.yaml") && !error.contains(char::is_control), "{error:?}");
        }
    }

    #[test]
    fn durations_add_up(hours in 0..100u64, minutes in 0..100u64, millis in 0..5000u64) {
        let expected = Duration::from_millis((hours * 60 + minutes) * 60_000 + millis);
        prop_assert_eq!(parse_duration(&format!("{hours}h{minutes}m{millis}ms")), Ok(expected));
        let negative = format!("-{}s", minutes + 1);
        prop_assert!(parse_duration(&negative).is_err());
    }
}
