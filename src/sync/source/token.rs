//! Rancher's two kinds of token. A plain secret is hashed as it is decoded, and never kept.

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    rancher::{
        Hash,
        ace::{field, parse_time},
    },
    sync::{
        clusters::ClusterId,
        collection::{Collection, EXT_TOKEN_LABEL, Record, is_being_deleted, secret_text, time, version},
        skip::Skip,
    },
    util::names::is_dns_subdomain,
};

const HASHED: &str = "authn.management.cattle.io/token-hashed";
const SALT_BYTES: usize = 8;

/// A token that is scoped to this cluster.
#[derive(Clone, PartialEq)]
pub struct Token {
    /// Where it is kept: [`Collection::Tokens`] or [`Collection::ExtTokens`].
    pub home: Collection,
    pub version: Box<str>,
    pub created: Option<Timestamp>,
    pub last_used: Option<Timestamp>,
    pub grant: Result<Grant, Skip>,
    /// `None` if it names no valid user.
    pub validity: Option<Validity>,
}

/// Whose a token is and whether it is in force, which is known even where its hash is of no use.
#[derive(Clone, PartialEq, Hash)]
pub struct Validity {
    pub user: Box<str>,
    /// False too if that, or the expiry, cannot be read.
    pub enabled: bool,
    pub expires_at: Box<str>,
}

impl Validity {
    fn of(user: Result<Box<str>, Skip>, read_validity: Result<(bool, Box<str>), Skip>) -> Option<Self> {
        let (enabled, expires_at) = read_validity.unwrap_or_default();
        Some(Self { user: user.ok()?, enabled, expires_at })
    }
}

/// What the downstream cluster has to know of a token.
#[derive(Clone, PartialEq, Hash)]
pub struct Grant {
    pub user: Box<str>,
    pub enabled: bool,
    /// Empty for never.
    pub expires_at: Box<str>,
    pub hash: Box<str>,
    /// Rancher holds the secret itself, so a hash with another salt can be right too.
    pub is_plain: bool,
}

impl Record for Token {
    const COLLECTION: Collection = Collection::Tokens;

    fn decode(object: &Value, id: &ClusterId) -> Option<Self> {
        let created = time(&object["metadata"]["creationTimestamp"]);
        let user = || user_name(object["userId"].as_str());
        let read_validity = || {
            let enabled = field::<Option<bool>>(&object["enabled"]);
            let stated = field::<String>(&object["expiresAt"]).ok_or(BAD_EXPIRY)?;
            let ttl = field::<i64>(&object["ttl"]).ok_or(BAD_TTL)?;
            let by_ttl = (ttl != 0).then(|| end_of(created, ttl)).transpose()?;
            Ok((enabled.ok_or(BAD_ENABLED)?.unwrap_or(true), earlier(&stated, by_ttl)?))
        };
        let grant = || {
            let ((enabled, expires_at), plain) = (read_validity()?, plain_secret(object));
            Ok(Grant {
                user: user()?,
                enabled,
                expires_at,
                hash: match plain {
                    Some(secret) => hash_of(object, secret),
                    None => copied_hash(object["token"].as_str())?,
                },
                is_plain: plain.is_some(),
            })
        };
        (object["clusterName"] == id.as_str() && !is_being_deleted(object)).then(|| Self {
            home: Self::COLLECTION,
            version: version(object),
            created,
            last_used: time(&object["lastUsedAt"]),
            grant: grant(),
            validity: Validity::of(user(), read_validity()),
        })
    }

    fn user(&self) -> Option<&str> {
        self.validity.as_ref().map(|validity| &*validity.user)
    }
}

/// An `ext/` token, read from the Secret behind it.
#[derive(PartialEq)]
pub struct ExtToken(pub Token);

impl Record for ExtToken {
    const COLLECTION: Collection = Collection::ExtTokens;

    fn decode(object: &Value, id: &ClusterId) -> Option<Self> {
        let text = |key| secret_text(object, key).unwrap_or_default();
        let created = time(&object["metadata"]["creationTimestamp"]);
        let user = || user_name(Some(&text("user-id")));
        let read_validity = || {
            let ttl: i64 = text("ttl").parse().map_err(|_| BAD_TTL)?;
            let enabled = go_bool(&text("enabled")).ok_or(BAD_ENABLED)?;
            Ok((enabled, earlier("", (ttl >= 0).then(|| end_of(created, ttl)).transpose()?)?))
        };
        let grant = || {
            let (enabled, expires_at) = read_validity()?;
            Ok(Grant {
                user: user()?,
                enabled,
                expires_at,
                hash: copied_hash(Some(&text("hash")))?,
                is_plain: false,
            })
        };
        (is_ext_token(object) && text("cluster") == id.as_str() && !is_being_deleted(object)).then(|| {
            Self(Token {
                home: Self::COLLECTION,
                version: version(object),
                created,
                last_used: parse_time(&text("last-used-at")),
                grant: grant(),
                validity: Validity::of(user(), read_validity()),
            })
        })
    }

    fn user(&self) -> Option<&str> {
        self.0.user()
    }
}

/// Which cluster a token of either kind is for.
#[derive(Debug, PartialEq)]
pub enum Scope {
    Unscoped,
    Cluster(String),
}

impl Scope {
    pub(in crate::sync) fn of(home: Collection, object: &Value) -> Option<Self> {
        let cluster = match home {
            _ if is_being_deleted(object) => return None,
            Collection::ExtTokens if !is_ext_token(object) => return None,
            Collection::ExtTokens => secret_text(object, "cluster"),
            _ => field(&object["clusterName"]),
        };
        Some(cluster.filter(|id| !id.is_empty()).map_or(Self::Unscoped, Self::Cluster))
    }
}

const BAD_ENABLED: Skip = Skip::Damaged("its field `enabled` is not true or false");
const BAD_EXPIRY: Skip = Skip::Damaged("its expiresAt is not an RFC 3339 time");
const BAD_TTL: Skip = Skip::Damaged("its ttl is not a whole number");

fn is_ext_token(secret: &Value) -> bool {
    secret["metadata"]["labels"][EXT_TOKEN_LABEL.0] == EXT_TOKEN_LABEL.1
}

/// The secret of a `Token` that Rancher has not hashed.
pub fn plain_secret(token: &Value) -> Option<&str> {
    let is_hashed = token["metadata"]["annotations"][HASHED] == "true";
    token["token"].as_str().filter(|secret| !is_hashed && !secret.is_empty())
}

/// The salt comes from the object's random UID. It is then unique, and yet every copy of `sync`
/// arrives at the same hash: they cannot race, and they know that hash again without the secret.
pub fn hash_of(token: &Value, secret: &str) -> Box<str> {
    let seed = digest(&SHA256, token["metadata"]["uid"].as_str().unwrap_or_default().as_bytes());
    Hash::encode_sha3_with(&seed.as_ref()[..SALT_BYTES], secret).into()
}

/// Parsed first, so that a plain secret that is wrongly marked as hashed stays where it is.
fn copied_hash(hash: Option<&str>) -> Result<Box<str>, Skip> {
    match hash.unwrap_or_default() {
        hash if hash.starts_with("$1:") || hash.starts_with("$2:") => Err(Skip::OldHash),
        hash if hash.parse::<Hash>().is_ok() => Ok(hash.into()),
        _ => Err(Skip::Damaged("it has neither a secret nor a valid hash")),
    }
}

fn user_name(name: Option<&str>) -> Result<Box<str>, Skip> {
    name.filter(|name| is_dns_subdomain(name)).map(Box::from).ok_or(Skip::Damaged("it names no valid user"))
}

/// In whole seconds, as Rancher writes it.
fn end_of(created: Option<Timestamp>, ttl_millis: i64) -> Result<Timestamp, Skip> {
    let created = created.ok_or(Skip::Damaged("it has a ttl but no creation time"))?;
    let second = created.as_second().saturating_add(ttl_millis.div_euclid(1000));
    Ok(Timestamp::from_second(second.clamp(0, Timestamp::MAX.as_second())).unwrap_or(Timestamp::UNIX_EPOCH))
}

/// Rancher fills in `expiresAt` a moment after it creates a token, and itself goes by the ttl.
fn earlier(stated: &str, by_ttl: Option<Timestamp>) -> Result<Box<str>, Skip> {
    let stated_time = (!stated.is_empty()).then(|| parse_time(stated).ok_or(BAD_EXPIRY)).transpose()?;
    Ok(match by_ttl {
        Some(end) if stated_time.is_none_or(|stated| end.as_second() < stated.as_second()) => {
            end.to_string().into()
        }
        _ => stated.into(),
    })
}

/// Go's `strconv.ParseBool`.
fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
