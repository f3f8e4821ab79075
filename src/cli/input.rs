//! Reading a token from standard input, which keeps the token out of the shell's history and `ps`.

use std::io::{self, Read};

use anyhow::{Context, anyhow};
use secrecy::{ExposeSecret, SecretString};

use crate::kubeconfig::write;

const MAX_TOKEN_BYTES: u64 = 1 << 20;

/// Returns the token that a flag was given, or reads the token from standard input if the value is `-`.
pub fn token_or_stdin(given: SecretString) -> anyhow::Result<SecretString> {
    if given.expose_secret() == "-" { read_token() } else { Ok(given) }
}

fn read_token() -> anyhow::Result<SecretString> {
    let text =
        io::read_to_string(io::stdin().take(MAX_TOKEN_BYTES + 1)).context("cannot read standard input")?;
    anyhow::ensure!(text.len() as u64 <= MAX_TOKEN_BYTES, "standard input is too long to be a token");
    write::parse_token(&text).map_err(|problem| anyhow!("standard input: {problem}"))
}
