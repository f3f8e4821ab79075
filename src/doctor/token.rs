//! One token, judged by the proxy's rules, with every fault named instead of the first.

use std::{str::FromStr, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};

use super::finding::{Finding, some_of};
use crate::{
    identity::{Identity, Name},
    k8s::{Resource, SECRETS, TOKENS, USER_ATTRIBUTES},
    rancher::{
        Bearer, Hash,
        ace::{Token, User},
    },
    tokens::{Object, Objects, TokenName},
};

const NEW_TOKEN: &str =
    "get a new token: download the kubeconfig from Rancher again, or run `ace-proxy token create`";
const MIRROR_AGAIN: &str = "get a new token, or have this one mirrored again with `ace-proxy sync`";

/// The token in question.
#[derive(Clone)]
pub struct PastedToken {
    pub name: TokenName,
    secret: Option<SecretString>,
}

impl FromStr for PastedToken {
    type Err = &'static str;

    fn from_str(pasted: &str) -> Result<Self, Self::Err> {
        let secret = Bearer::parse(pasted.trim()).map(|bearer| bearer.secret.into());
        Ok(Self { name: pasted.parse()?, secret })
    }
}

pub async fn examine(
    objects: &Objects,
    pasted_token: &PastedToken,
    allow_reserved: &[String],
) -> Vec<Finding> {
    let token = match token(objects, &pasted_token.name).await {
        Ok(token) => token,
        Err(finding) => return vec![finding],
    };
    let mut findings = record(&token);
    findings.push(secret(objects, &token, pasted_token).await.unwrap_or_else(|failure| failure));
    if !token.user.is_empty() {
        findings
            .extend(user(objects, &token.user, allow_reserved).await.unwrap_or_else(|failure| vec![failure]));
    }
    findings
}

async fn token(objects: &Objects, name: &TokenName) -> Result<Token, Finding> {
    const CHECK: &str = "token.record";
    let object = get(objects, CHECK, TOKENS, name.as_str()).await?.ok_or_else(|| {
        Finding::fail(
            CHECK,
            format!(
                "there is no token {name} in {}: it was deleted, or it is not scoped to this cluster (an API key with no scope never works through ACE), or Rancher is not mirroring tokens, as when ACE was switched on after Rancher started",
                objects.namespace
            ),
            "use a token scoped to this cluster; if it is, restart Rancher or run `ace-proxy sync`; --management-kubeconfig tells which",
        )
    })?;
    object
        .decode()
        .ok_or_else(|| Finding::fail(CHECK, format!("the token {name} is malformed"), MIRROR_AGAIN))
}

fn record(token: &Token) -> Vec<Finding> {
    const EXPIRY: &str = "token.expiry";
    let name = token.name.as_str();
    if let Some(defect) = token.defect {
        return vec![Finding::fail(
            "token.record",
            format!("the token {name} is malformed: {defect}"),
            MIRROR_AGAIN,
        )];
    }
    let state = match token.enabled {
        true => Finding::ok("token.record", format!("the token {name} exists, for the user {}", token.user)),
        false => Finding::fail("token.record", format!("the token {name} is disabled"), NEW_TOKEN),
    };
    let expiry = match token.expires_at {
        Some(end) if end <= Timestamp::now() => {
            Finding::fail(EXPIRY, format!("the token expired at {end:.0}"), NEW_TOKEN)
        }
        Some(end) => Finding::ok(EXPIRY, format!("the token is valid until {end:.0}")),
        None => Finding::ok(EXPIRY, "the token has no end date"),
    };
    vec![state, expiry]
}

async fn secret(objects: &Objects, token: &Token, pasted_token: &PastedToken) -> Result<Finding, Finding> {
    const CHECK: &str = "token.secret";
    let name = token.name.as_str();
    let (place, hash) = match &token.inline_hash {
        Some(inline) => ("the token itself".into(), inline.clone().map_err(|error| error.to_string())),
        None => {
            let missing = format!("the Secret {name}, which should hold the token's hash, is missing");
            let secret = get(objects, CHECK, SECRETS, name).await?;
            let secret = secret.ok_or_else(|| Finding::fail(CHECK, missing, MIRROR_AGAIN))?;
            (format!("the Secret {name}"), hash_in(&secret))
        }
    };
    let hash = hash.map_err(|why| {
        Finding::fail(CHECK, format!("the hash in {place} is unusable: {why}"), MIRROR_AGAIN)
    })?;
    Ok(match &pasted_token.secret {
        None => Finding::ok(CHECK, format!("the hash in {place} is well-formed")),
        Some(secret) if hash.matches(secret.expose_secret()) => {
            Finding::ok(CHECK, format!("the secret matches the hash in {place}"))
        }
        Some(_) => Finding::fail(
            CHECK,
            format!("the secret does not match the hash in {place}"),
            format!("check that it was copied whole, or {NEW_TOKEN}"),
        ),
    })
}

/// Reads what `SecretHash` reads, but says why not.
fn hash_in(secret: &Object) -> Result<Arc<Hash>, String> {
    let fields = secret.fields();
    let encoded = fields["data"]["hash"].as_str().ok_or("there is no key `hash`")?;
    if fields["type"] != "Opaque" {
        return Err("the Secret's type is not Opaque".into());
    }
    let bytes = STANDARD.decode(encoded).unwrap_or_default();
    String::from_utf8_lossy(&bytes).parse::<Hash>().map(Arc::new).map_err(|error| error.to_string())
}

async fn user(objects: &Objects, name: &str, allow_reserved: &[String]) -> Result<Vec<Finding>, Finding> {
    const CHECK: &str = "token.user";
    let fail =
        |problem: &str, remedy| Finding::fail(CHECK, format!("the user attribute {name} {problem}"), remedy);
    let object = match crate::util::names::is_dns_subdomain(name) {
        true => get(objects, CHECK, USER_ATTRIBUTES, name).await?,
        false => None,
    };
    let object = object.ok_or_else(|| {
        fail(
            "is missing: no ClusterUserAttribute has that name",
            "have the user log in to Rancher again, or run `ace-proxy sync`",
        )
    })?;
    let edit = "correct it with `kubectl edit clusteruserattribute`";
    let user = object.decode::<User>().ok_or_else(|| fail("is malformed", edit))?;
    let claims = user.claims.map_err(|defect| fail(&format!("is malformed: {defect}"), edit))?;

    let groups: Vec<_> = claims.groups().iter().map(Name::as_str).collect();
    let groups =
        if groups.is_empty() { "no groups".into() } else { format!("the groups {}", some_of(&groups)) };
    let mut findings = vec![match user.enabled {
        true => Finding::ok(CHECK, format!("the user {name} is enabled, with {groups}")),
        false => fail("is disabled", "activate the user in Rancher"),
    }];
    if let Err(error) = Identity::admit(claims, allow_reserved) {
        let remedy = "take the user out of that group, or list it there; doctor reads the list from --config";
        findings.push(Finding::fail("token.reserved", error.to_string(), remedy));
    }
    Ok(findings)
}

async fn get(
    objects: &Objects,
    check: &'static str,
    resource: Resource,
    name: &str,
) -> Result<Option<Object>, Finding> {
    objects.get(resource, name).await.map_err(|error| {
        let remedy =
            format!("run doctor with a credential that may get {} in {}", resource.plural, objects.namespace);
        Finding::fail(check, format!("cannot read the {} {name}: {error}", resource.kind), remedy)
    })
}
