//! Parsing and checking Rancher's three kinds of token hash: scrypt, SHA-256 and SHA3-512.

use std::{fmt, str::FromStr};

use aws_lc_rs::digest::{self, Algorithm, SHA3_512, SHA256};
use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

const MAX_ENCODED_BYTES: usize = 512;
const SCRYPT_KEY_BYTES: usize = 64;
/// The limit on N × r × p. It is twice what Rancher uses, so one check needs at most 64 MiB.
const MAX_SCRYPT_WORK: u128 = 1 << 19;

/// The reason why a hash is unusable. The message never quotes the hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HashError {
    #[error("the value is not a Rancher hash of kind $1, $2 or $3")]
    UnknownKind,
    #[error("its salt or digest is damaged")]
    Damaged,
    #[error("its scrypt parameters are invalid or ask for more than twice Rancher's work")]
    ScryptParameters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Scheme {
    Scrypt { log_n: u8, r: u32, p: u32 },
    Sha256,
    Sha3,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Hash {
    kind: Scheme,
    salt_len: usize,
    /// The salt, followed by the digest.
    bytes: Box<[u8]>,
}

impl Hash {
    /// Hashes `secret` with a random salt, in the format that current Rancher versions use.
    pub fn encode_sha3(secret: &str) -> String {
        let mut salt = [0; 8];
        aws_lc_rs::rand::fill(&mut salt).expect("the system has randomness");
        Self::encode_sha3_with(&salt, secret)
    }

    pub fn encode_sha3_with(salt: &[u8], secret: &str) -> String {
        let digest = salted(&SHA3_512, salt, secret);
        format!("$3:1:{}:{}", STANDARD_NO_PAD.encode(salt), STANDARD_NO_PAD.encode(digest))
    }

    /// Returns whether [`Self::matches`] is too slow to run on a worker thread.
    pub fn is_slow(&self) -> bool {
        matches!(self.kind, Scheme::Scrypt { .. })
    }

    /// Returns whether `secret` matches the hash, comparing in constant time.
    pub fn matches(&self, secret: &str) -> bool {
        let (salt, expected) = self.bytes.split_at(self.salt_len);
        let equals =
            |actual: &[u8]| aws_lc_rs::constant_time::verify_slices_are_equal(actual, expected).is_ok();
        match self.kind {
            _ if secret.is_empty() => false,
            Scheme::Sha3 => equals(salted(&SHA3_512, salt, secret).as_ref()),
            Scheme::Sha256 => equals(salted(&SHA256, salt, secret).as_ref()),
            Scheme::Scrypt { log_n, r, p } => {
                let mut key = [0; SCRYPT_KEY_BYTES];
                scrypt::Params::new(log_n, r, p)
                    .is_ok_and(|params| scrypt::scrypt(secret.as_bytes(), salt, &params, &mut key).is_ok())
                    && equals(&key)
            }
        }
    }
}

fn salted(algorithm: &'static Algorithm, salt: &[u8], secret: &str) -> digest::Digest {
    let mut context = digest::Context::new(algorithm);
    context.update(salt);
    context.update(secret.as_bytes());
    context.finish()
}

impl FromStr for Hash {
    type Err = HashError;

    fn from_str(text: &str) -> Result<Self, HashError> {
        if text.len() > MAX_ENCODED_BYTES {
            return Err(HashError::UnknownKind);
        }
        let base64 = |part: &str| STANDARD_NO_PAD.decode(part).map_err(|_| HashError::Damaged);
        // Go's base64 decoder skips line breaks, so Rancher accepts a hash that was stored with a trailing
        // newline.
        let parts: Vec<_> = text.trim_end_matches(['\r', '\n']).split(':').collect();
        let (kind, salt, digest, digest_len) = match parts[..] {
            ["$3", "1", salt, digest] => {
                (Scheme::Sha3, base64(salt)?, base64(digest)?, SHA3_512.output_len())
            }
            ["$2", salt, digest] => (Scheme::Sha256, base64(salt)?, base64(digest)?, SHA256.output_len()),
            ["$1", salt, log_n, r, p, key] => {
                let kind = scrypt_kind(log_n, r, p).ok_or(HashError::ScryptParameters)?;
                (kind, hex::decode(salt).map_err(|_| HashError::Damaged)?, base64(key)?, SCRYPT_KEY_BYTES)
            }
            _ => return Err(HashError::UnknownKind),
        };
        // A short digest would match many secrets, and an empty digest would match all.
        if digest.len() != digest_len {
            return Err(HashError::Damaged);
        }
        Ok(Self { kind, salt_len: salt.len(), bytes: [salt, digest].concat().into() })
    }
}

fn scrypt_kind(log_n: &str, r: &str, p: &str) -> Option<Scheme> {
    let log_n = log_n.parse::<u8>().ok()?;
    let r = r.parse::<u32>().ok()?;
    let p = p.parse::<u32>().ok()?;
    let bounded = (1..=19).contains(&log_n)
        && (1..=64).contains(&r)
        && (1..=16).contains(&p)
        && (u128::from(r * p) << log_n) <= MAX_SCRYPT_WORK;
    bounded.then_some(Scheme::Scrypt { log_n, r, p })
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hash({:?})", self.kind)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    #[test]
    fn verdicts_agree_with_ranchers_hashers() {
        let vectors: Vec<Value> =
            serde_json::from_str(include_str!("../../../tests/fixtures/hash-vectors.json")).unwrap();
        for vector in vectors {
            let hash = vector["hash"].as_str().unwrap().parse::<Hash>();
            let valid = hash.is_ok_and(|hash| hash.matches(vector["secret"].as_str().unwrap()));
            assert_eq!(valid, vector["valid"], "{}", vector["note"]);
        }
    }

    #[test]
    fn scrypt_cannot_be_asked_for_unbounded_work() {
        let key = STANDARD_NO_PAD.encode([0; 64]);
        for parameters in ["17:8:1", "255:8:1", "15:4000000000:1", "15:8:3", "0:8:1", "15:0:1", "-1:8:1"] {
            assert_eq!(format!("$1:00:{parameters}:{key}").parse::<Hash>(), Err(HashError::ScryptParameters));
        }
        assert!(format!("$1:00:16:8:1:{key}").parse::<Hash>().is_ok());
    }

    proptest! {
        #![proptest_config(crate::common::util::testing::seeded())]

        #[test]
        fn a_hash_matches_its_secret_alone(secret in ".{1,80}", other in ".{0,80}", end in "(\r?\n)?") {
            let hash: Hash = (Hash::encode_sha3(&secret) + &end).parse().unwrap();
            prop_assert!(hash.matches(&secret));
            prop_assert_eq!(hash.matches(&other), other == secret);
        }

        #[test]
        fn a_hash_cut_short_is_refused(keep in 0..102usize) {
            prop_assert!(Hash::encode_sha3("secret")[..keep].parse::<Hash>().is_err());
        }

        #[test]
        fn noise_is_never_a_hash(text in r"\$[0-4](:[A-Za-z0-9+/=é]{0,12}){0,6}") {
            prop_assert!(text.parse::<Hash>().is_err());
        }
    }
}
