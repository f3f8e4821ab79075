//! Rancher's two kinds of token. A plain-text secret is hashed during decoding, and is never cached.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{
    api::{is_ext_token, live_fields},
    cluster::ClusterId,
};
use crate::{
    apiserver::client::{Object, field, secret_text},
    common::util::{clock::parse_time, names::is_dns_subdomain},
    resources::rancher::{directory::LOCAL_PROVIDER, hash::Hash},
};

const HASHED: &str = "authn.management.cattle.io/token-hashed";
/// The prefix of the finalizer of Rancher's mirror. The cluster's id follows the prefix.
const MIRROR_FINALIZER: &str = "clusterscoped.controller.cattle.io/cat-token-controller_";
const SALT_BYTES: usize = 8;

/// Hashes are checked one at a time, because a scrypt check needs 32 MiB.
static HASH_CHECKS: Semaphore = Semaphore::const_new(1);

const BAD_ENABLED: Unusable = Unusable::Damaged("its field `enabled` is not true or false");
const BAD_EXPIRY: Unusable = Unusable::Damaged("its expiresAt is not an RFC 3339 time");
const BAD_TTL: Unusable = Unusable::Damaged("its ttl is not a whole number");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TokenKind {
    /// A `Token` of `management.cattle.io`.
    Classic,
    /// An `ext/` token, read from the Secret that stores it.
    Ext,
}

/// A token that is scoped to one cluster.
#[derive(Clone, PartialEq)]
pub struct RancherToken {
    pub kind: TokenKind,
    pub cluster: Box<str>,
    pub version: Box<str>,
    pub created: Option<Timestamp>,
    pub last_used: Option<Timestamp>,
    pub grant: Result<Grant, Unusable>,
    /// The user, enabled flag and expiry, or `None` if the token names no valid user.
    pub validity: Option<Validity>,
    /// The auth provider that must be enabled for the token to work. This is `None` for Rancher's local
    /// provider, which is always enabled.
    pub provider: Option<Box<str>>,
    /// Whether the token has the finalizer of Rancher's own mirror, which will therefore revoke the
    /// downstream copy.
    pub is_held_by_mirror: bool,
}

/// A token's user, enabled flag and expiry, which are known even when its hash is unusable.
#[derive(Clone, PartialEq, Hash)]
pub struct Validity {
    pub user: Box<str>,
    /// Whether the token is enabled. This is also false if the flag or the expiry is malformed.
    pub enabled: bool,
    /// The expiry, or an empty string if the token never expires.
    pub expires_at: Box<str>,
}

/// Everything that the downstream cluster needs to know about a token.
#[derive(Clone, PartialEq, Hash)]
pub struct Grant {
    pub validity: Validity,
    pub hash: Box<str>,
    /// Whether Rancher stores the secret in plain text, so that a hash with a different salt can also be
    /// correct.
    pub is_plain: bool,
}

/// The reason why a token cannot be mirrored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unusable {
    #[error("Rancher keeps only an old kind of hash for it ($1 or $2), and only $3 is mirrored")]
    OldHash,
    #[error("the token is damaged in Rancher: {0}")]
    Damaged(&'static str),
}

/// The cluster that a token is scoped to.
#[derive(Debug, PartialEq)]
pub enum Scope {
    Unscoped,
    Cluster(String),
}

/// The fields of either kind of token, before they are validated.
struct Parts {
    user: Result<Box<str>, Unusable>,
    enabled: Result<bool, Unusable>,
    expires_at: Result<Box<str>, Unusable>,
    hash: Result<Box<str>, Unusable>,
    is_plain: bool,
    last_used: Option<Timestamp>,
    provider: Option<Box<str>>,
}

impl RancherToken {
    /// Decodes a token if it is scoped to cluster `id` or, without an `id`, to any cluster.
    pub fn decode(kind: TokenKind, object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        if object.is_terminating() { None } else { Self::decode_even_if_deleted(kind, object, id) }
    }

    /// Decodes like [`Self::decode`], but also accepts a revoked token that the finalizer of a stuck mirror
    /// still holds.
    pub fn decode_even_if_deleted(kind: TokenKind, object: &Object, id: Option<&ClusterId>) -> Option<Self> {
        let fields: Value = object.fields()?;
        let Scope::Cluster(cluster) = Scope::read(kind, object, &fields)? else { return None };
        if id.is_some_and(|id| id.as_str() != cluster) {
            return None;
        }
        let parts = match kind {
            TokenKind::Classic => Parts::of_classic(object, &fields),
            TokenKind::Ext => Parts::of_ext(object, &fields["data"]),
        };
        let validity = parts.validity();
        let finalizers: Vec<String> = field(&fields["metadata"]["finalizers"]).unwrap_or_default();
        Some(Self {
            kind,
            is_held_by_mirror: finalizers.contains(&format!("{MIRROR_FINALIZER}{cluster}")),
            cluster: cluster.into(),
            version: object.metadata.resource_version.as_str().into(),
            created: object.metadata.creation_timestamp,
            last_used: parts.last_used,
            provider: parts.provider.filter(|name| !name.is_empty() && **name != *LOCAL_PROVIDER),
            validity: validity.clone().ok().or_else(|| {
                Some(Validity { user: parts.user.ok()?, enabled: false, expires_at: Box::default() })
            }),
            grant: validity
                .and_then(|validity| Ok(Grant { validity, hash: parts.hash?, is_plain: parts.is_plain })),
        })
    }

    pub fn user(&self) -> Option<&str> {
        self.validity.as_ref().map(|validity| &*validity.user)
    }

    /// Marks the token as if Rancher had disabled it.
    pub fn disable(&mut self) {
        let granted = self.grant.iter_mut().map(|grant| &mut grant.validity);
        for validity in granted.chain(&mut self.validity) {
            validity.enabled = false;
        }
    }

    /// Returns the patch that records a use of the token.
    pub fn encode_use(&self, at: Timestamp) -> Value {
        match self.kind {
            TokenKind::Classic => json!({"lastUsedAt": at}),
            TokenKind::Ext => json!({"data": {"last-used-at": STANDARD.encode(at.to_string())}}),
        }
    }
}

impl Parts {
    fn of_classic(object: &Object, fields: &Value) -> Self {
        let expires_at = || {
            let stated = field::<String>(&fields["expiresAt"]).ok_or(BAD_EXPIRY)?;
            let ttl = field::<i64>(&fields["ttl"]).ok_or(BAD_TTL)?;
            earlier(&stated, (ttl != 0).then(|| end_of(object.metadata.creation_timestamp, ttl)).transpose()?)
        };
        let plain = PlainSecret::read(object, fields);
        Self {
            user: user_name(fields["userId"].as_str()),
            enabled: field::<Option<bool>>(&fields["enabled"])
                .map(|set| set.unwrap_or(true))
                .ok_or(BAD_ENABLED),
            expires_at: expires_at(),
            is_plain: plain.is_some(),
            hash: plain.map_or_else(|| copied_hash(fields["token"].as_str()), |plain| Ok(plain.hash)),
            last_used: fields["lastUsedAt"].as_str().and_then(parse_time),
            provider: fields["authProvider"].as_str().map(Box::from),
        }
    }

    fn of_ext(object: &Object, data: &Value) -> Self {
        let text = |key| secret_text(data, key).unwrap_or_default();
        let principal: Value = serde_json::from_str(&text("principal")).unwrap_or_default();
        let expires_at = || {
            let ttl: i64 = text("ttl").parse().map_err(|_| BAD_TTL)?;
            earlier("", (ttl >= 0).then(|| end_of(object.metadata.creation_timestamp, ttl)).transpose()?)
        };
        Self {
            user: user_name(Some(&text("user-id"))),
            enabled: go_bool(&text("enabled")).ok_or(BAD_ENABLED),
            expires_at: expires_at(),
            hash: copied_hash(Some(&text("hash"))),
            is_plain: false,
            last_used: parse_time(&text("last-used-at")),
            provider: principal["provider"].as_str().map(Box::from),
        }
    }

    fn validity(&self) -> Result<Validity, Unusable> {
        Ok(Validity {
            expires_at: self.expires_at.clone()?,
            enabled: self.enabled?,
            user: self.user.clone()?,
        })
    }
}

impl Scope {
    /// Returns a token's scope, or `None` if the object is not a token or is terminating.
    pub fn of(kind: TokenKind, object: &Object) -> Option<Self> {
        Self::read(kind, object, &live_fields(object)?)
    }

    fn read(kind: TokenKind, object: &Object, fields: &Value) -> Option<Self> {
        let cluster = match kind {
            TokenKind::Classic => field(&fields["clusterName"]),
            TokenKind::Ext if is_ext_token(object) => secret_text(&fields["data"], "cluster"),
            TokenKind::Ext => return None,
        };
        Some(cluster.filter(|id| !id.is_empty()).map_or(Self::Unscoped, Self::Cluster))
    }
}

/// The secret of a `Token` that Rancher stores in plain text, and ace-proxy's hash of that secret.
pub struct PlainSecret {
    secret: SecretString,
    pub hash: Box<str>,
}

impl PlainSecret {
    /// Reads and hashes the secret. The salt is derived from the object's random UID. The salt is therefore
    /// unique, yet every replica of `sync` computes the same hash, so replicas do not overwrite each other
    /// and can recognize the hash without the secret.
    pub fn of(token: &Object) -> Option<Self> {
        Self::read(token, &token.fields()?)
    }

    fn read(token: &Object, fields: &Value) -> Option<Self> {
        if token.annotation(HASHED) == Some("true") {
            return None;
        }
        let secret = fields["token"].as_str().filter(|secret| !secret.is_empty())?;
        let seed = digest(&SHA256, token.metadata.uid.as_bytes());
        Some(Self {
            secret: secret.into(),
            hash: Hash::encode_sha3_with(&seed.as_ref()[..SALT_BYTES], secret).into(),
        })
    }

    /// Returns whether `stored` is a hash of this secret, with any salt.
    pub async fn matches(self, stored: Arc<Hash>) -> bool {
        let _turn = HASH_CHECKS.acquire().await;
        tokio::task::spawn_blocking(move || stored.matches(self.secret.expose_secret()))
            .await
            .unwrap_or(false)
    }
}

/// Returns a hash that can be mirrored. The hash is parsed first, so that a plain-text secret that is wrongly
/// marked as hashed is never copied.
fn copied_hash(hash: Option<&str>) -> Result<Box<str>, Unusable> {
    match hash.unwrap_or_default() {
        hash if hash.starts_with("$1:") || hash.starts_with("$2:") => Err(Unusable::OldHash),
        hash if hash.parse::<Hash>().is_ok() => Ok(hash.into()),
        _ => Err(Unusable::Damaged("the token has neither a secret nor a valid hash")),
    }
}

/// Returns the earlier of the stated expiry and the one from the ttl. Rancher sets `expiresAt` shortly after
/// it creates a token, and itself relies on the ttl.
fn earlier(stated: &str, by_ttl: Option<Timestamp>) -> Result<Box<str>, Unusable> {
    let stated_time = (!stated.is_empty()).then(|| parse_time(stated).ok_or(BAD_EXPIRY)).transpose()?;
    Ok(match by_ttl {
        Some(end) if stated_time.is_none_or(|stated| end.as_second() < stated.as_second()) => {
            end.to_string().into()
        }
        _ => stated.into(),
    })
}

fn user_name(name: Option<&str>) -> Result<Box<str>, Unusable> {
    name.filter(|name| is_dns_subdomain(name))
        .map(Box::from)
        .ok_or(Unusable::Damaged("the token names no valid user"))
}

/// Returns the expiry that a ttl implies, in whole seconds, as Rancher writes it.
fn end_of(created: Option<Timestamp>, ttl_millis: i64) -> Result<Timestamp, Unusable> {
    let created = created.ok_or(Unusable::Damaged("the token has a ttl but no creation time"))?;
    let second = created.as_second().saturating_add(ttl_millis.div_euclid(1000));
    Ok(Timestamp::from_second(second.clamp(0, Timestamp::MAX.as_second())).unwrap_or(Timestamp::UNIX_EPOCH))
}

/// Parses a boolean as Go's `strconv.ParseBool` does.
fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
