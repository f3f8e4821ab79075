//! Writing a new token: its Secret, the token, and last its user.
//!
//! The user comes last because other tokens may come to rely on it, so that write is the one that
//! cannot safely be undone. Until the caller is given the secret, the token lets nobody in.

use std::collections::BTreeSet;

use http::StatusCode;
use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::request::TokenRequest;
use crate::{
    config::Namespace,
    identity::IdentityError,
    k8s::{ApiError, Object, Resource, SECRETS},
    rancher::{
        Hash, MANAGED_BY, SYNC, TOKEN_CREATE,
        ace::{
            AceApi, Fault, Profile, TOKENS, Token, TokenSecret, USER_ATTRIBUTES, User,
            crds::{self, InstallError},
        },
    },
};

/// How our tokens' names begin. Rancher never gives its own this prefix.
const NAME_PREFIX: &str = "ace-";

#[derive(Debug, thiserror::Error)]
pub enum CreateError {
    #[error("{0}; if the proxy lists it there, add --allow-reserved with that name")]
    Reserved(IdentityError),
    #[error(
        "the user {user} exists with the groups {present:?}: leave out --group to keep them, or add --replace-groups to change them for all of the user's tokens"
    )]
    GroupsDiffer { user: String, present: Vec<String> },
    #[error(
        "the user {user} has the groups {present:?} from Rancher, and `ace-proxy sync` would undo any change: change them in Rancher, leave out --group and --replace-groups, or choose another --user"
    )]
    GroupsMirrored { user: String, present: Vec<String> },
    #[error("the user {0} is disabled, so a token would not work; enable its ClusterUserAttribute first")]
    UserDisabled(String),
    #[error("a token for {0} would not work: {1}")]
    UserUnusable(String, Fault),
    #[error(
        "the namespace {0} does not exist: run `kubectl create namespace {0}`, or name another with --namespace"
    )]
    NoNamespace(Namespace),
    #[error("cannot {0} the {1}: {2}")]
    Api(&'static str, &'static str, ApiError),
    #[error(transparent)]
    Install(#[from] InstallError),
    #[error("{cause}; what was written could not be removed ({why}): run `ace-proxy token revoke {name}`")]
    LeftBehind { cause: Box<Self>, why: ApiError, name: String },
}

pub struct Issued {
    pub name: String,
    /// `NAME:SECRET`.
    pub bearer: SecretString,
    pub groups: Vec<String>,
    pub expires_at: Option<Timestamp>,
    new_user: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    DryRun,
    Real,
}

enum UserChange {
    None,
    Create,
    /// Only if the user is still at the resource version that was read.
    ReplaceGroups(String),
}

pub async fn create(ace: &AceApi, request: &TokenRequest) -> Result<Issued, CreateError> {
    let (change, _) = plan(ace, request).await?;
    let name = format!("{NAME_PREFIX}{}", random_hex::<6>());
    let secret = random_hex::<27>();
    let expires_at = request.lifetime.end(Timestamp::now());
    let hash = TokenSecret::encode(&Hash::encode_sha3(&secret));
    let end = expires_at.map(|end| end.to_string()).unwrap_or_default();
    let mut token = Token::encode(&request.user, true, &end);
    token["expiresAt"] = end.into();
    token["hash"] = "".into();
    let records = [(SECRETS, hash), (TOKENS, token)];

    // A dry run first, since whoever lacks a right to write may also lack the right to clean up.
    for (resource, fields) in &records {
        add(ace, *resource, &name, fields, Write::DryRun).await?;
    }
    match apply(ace, request, &change, Write::DryRun).await {
        Err(error) if !is_race(&error) => return Err(error),
        _ => {}
    }

    let written = async {
        for (resource, fields) in &records {
            add(ace, *resource, &name, fields, Write::Real).await?;
        }
        settle_user(ace, request).await
    };
    match written.await {
        Ok((change, groups)) => {
            let new_user = matches!(change, UserChange::Create).then(|| request.user.clone());
            Ok(Issued { bearer: format!("{name}:{secret}").into(), name, groups, expires_at, new_user })
        }
        Err(cause) => Err(match discard(ace, &name).await {
            Ok(()) => cause,
            Err(why) => CreateError::LeftBehind { cause: Box::new(cause), why, name },
        }),
    }
}

/// Takes back a token that could not be handed over, with its user if that was made for it.
pub async fn withdraw(ace: &AceApi, issued: &Issued) -> Result<(), ApiError> {
    discard(ace, &issued.name).await?;
    match &issued.new_user {
        Some(user) => ace.of(USER_ATTRIBUTES).delete(user, None).await.map(drop),
        None => Ok(()),
    }
}

/// Deletes the token and its Secret. It tries both, as a write that got no answer may still have happened.
async fn discard(ace: &AceApi, name: &str) -> Result<(), ApiError> {
    let tokens = ace.of(TOKENS);
    let secrets = ace.of(SECRETS);
    let (token, secret) = tokio::join!(tokens.delete(name, None), secrets.delete(name, None));
    token.and(secret).map(drop)
}

/// What must happen to the user, and the groups that it then has.
async fn plan(ace: &AceApi, request: &TokenRequest) -> Result<(UserChange, Vec<String>), CreateError> {
    let existing = ace.of(USER_ATTRIBUTES).get(&request.user).await;
    let (change, groups) =
        match existing.map_err(|error| CreateError::Api("read", USER_ATTRIBUTES.kind, error))? {
            None => (UserChange::Create, request.groups.clone()),
            Some(object) => {
                let present = usable_groups(&object)?;
                if request.groups.is_empty()
                    || BTreeSet::from_iter(&request.groups) == BTreeSet::from_iter(&present)
                {
                    (UserChange::None, present)
                } else if object.label(MANAGED_BY) == Some(SYNC) {
                    return Err(CreateError::GroupsMirrored { user: request.user.clone(), present });
                } else if request.replace_groups {
                    (UserChange::ReplaceGroups(object.metadata.resource_version), request.groups.clone())
                } else {
                    return Err(CreateError::GroupsDiffer { user: request.user.clone(), present });
                }
            }
        };
    request.admit(&groups).map_err(CreateError::Reserved)?;
    Ok((change, groups))
}

/// The user's groups. Reserved ones are judged later, as they may be about to be replaced.
fn usable_groups(object: &Object) -> Result<Vec<String>, CreateError> {
    let name = object.name().to_owned();
    let user = User::decode(object);
    match user.judge(&[]).err().into_iter().flatten().next() {
        None | Some(Fault::Reserved(_)) => {}
        Some(Fault::UserDisabled) => return Err(CreateError::UserDisabled(name)),
        Some(fault) => return Err(CreateError::UserUnusable(name, fault)),
    }
    Ok(user.claims.iter().flat_map(|claims| claims.groups()).map(|group| group.as_str().to_owned()).collect())
}

/// Judges the user afresh, and again if somebody else writes it at the same moment.
async fn settle_user(ace: &AceApi, request: &TokenRequest) -> Result<(UserChange, Vec<String>), CreateError> {
    let mut retries = 0..3;
    loop {
        let (change, groups) = plan(ace, request).await?;
        match apply(ace, request, &change, Write::Real).await {
            Err(error) if is_race(&error) && retries.next().is_some() => {}
            applied => return applied.map(|()| (change, groups)),
        }
    }
}

fn is_race(error: &CreateError) -> bool {
    matches!(error, CreateError::Api(_, _, error) if error.is(StatusCode::CONFLICT))
}

async fn apply(
    ace: &AceApi,
    request: &TokenRequest,
    change: &UserChange,
    write: Write,
) -> Result<(), CreateError> {
    match change {
        UserChange::None => Ok(()),
        UserChange::Create => {
            let mut fields = Profile::default().encode(true);
            fields["groups"] = json!(request.groups);
            add(ace, USER_ATTRIBUTES, &request.user, &fields, write).await
        }
        UserChange::ReplaceGroups(version) => {
            let merge = json!({"metadata": {"resourceVersion": version}, "groups": request.groups});
            let patched =
                ace.of(USER_ATTRIBUTES).dry_run(write == Write::DryRun).patch(&request.user, merge).await;
            patched.map_err(|error| CreateError::Api("change", USER_ATTRIBUTES.kind, error))
        }
    }
}

/// Creates one object, and its CRD if that is missing.
async fn add(
    ace: &AceApi,
    resource: Resource,
    name: &str,
    fields: &Value,
    write: Write,
) -> Result<(), CreateError> {
    let api = ace.of(resource).dry_run(write == Write::DryRun);
    let mut fields = fields.clone();
    fields["metadata"]["labels"][MANAGED_BY] = TOKEN_CREATE.into();
    let created = match api.create(name, fields.clone()).await {
        Err(error) if error.is(StatusCode::NOT_FOUND) => {
            if resource == SECRETS {
                return Err(CreateError::NoNamespace(ace.namespace.clone()));
            }
            crds::install(ace).await?;
            api.create(name, fields).await
        }
        created => created,
    };
    created.map_err(|error| CreateError::Api("create", resource.kind, error))
}

fn random_hex<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    hex::encode(bytes)
}
