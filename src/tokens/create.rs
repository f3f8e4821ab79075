//! Writing a new token: its Secret, the token, and last its user.
//!
//! The user comes last because other tokens may come to rely on it, so that write is the one that
//! cannot safely be undone. Until the caller is given the secret, the token lets nobody in.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::StatusCode;
use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::{
    objects::{ApiError, Object, Objects, Write},
    order::TokenRequest,
};
use crate::{
    config::Namespace,
    identity::IdentityError,
    k8s::{Resource, SECRETS, TOKENS, USER_ATTRIBUTES},
    rancher::{
        Hash,
        ace::{
            User,
            crds::{self, InstallError},
        },
    },
    sync::SYNC,
};

/// Unlike `token-` and `kubeconfig-`, a prefix that Rancher never gives its own tokens.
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
    #[error("the ClusterUserAttribute {0} is malformed, so a token would not work: {1}")]
    UserMalformed(String, Box<str>),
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

enum UserChange {
    None,
    Create,
    /// Only if the user is still at the resource version that was read.
    ReplaceGroups(String),
}

pub async fn create(objects: &Objects, request: &TokenRequest) -> Result<Issued, CreateError> {
    let (change, _) = plan(objects, request).await?;
    let (name, secret) = (format!("{NAME_PREFIX}{}", random_hex::<6>()), random_hex::<27>());
    let expires_at = request.lifetime.end(Timestamp::now());
    let hash = json!({"type": "Opaque", "data": {"hash": STANDARD.encode(Hash::encode_sha3(&secret))}});
    let end = expires_at.map(|end| end.to_string()).unwrap_or_default();
    let token = json!({"userName": request.user, "enabled": true, "expiresAt": end, "hash": ""});
    let records = [(SECRETS, hash), (TOKENS, token)];

    // A dry run first, since whoever lacks a right to write may also lack the right to clean up.
    for (resource, fields) in &records {
        add(objects, *resource, &name, fields, Write::DryRun).await?;
    }
    match apply(objects, request, &change, Write::DryRun).await {
        Err(error) if !is_race(&error) => return Err(error),
        _ => {}
    }

    let written = async {
        for (resource, fields) in &records {
            add(objects, *resource, &name, fields, Write::Real).await?;
        }
        settle_user(objects, request).await
    };
    match written.await {
        Ok((change, groups)) => {
            let new_user = matches!(change, UserChange::Create).then(|| request.user.clone());
            Ok(Issued { bearer: format!("{name}:{secret}").into(), name, groups, expires_at, new_user })
        }
        Err(cause) => Err(match discard(objects, &name).await {
            Ok(()) => cause,
            Err(why) => CreateError::LeftBehind { cause: Box::new(cause), why, name },
        }),
    }
}

/// Takes back a token that could not be handed over, with its user if that was made for it.
pub async fn withdraw(objects: &Objects, issued: &Issued) -> Result<(), ApiError> {
    discard(objects, &issued.name).await?;
    match &issued.new_user {
        Some(user) => objects.delete(USER_ATTRIBUTES, user, None).await,
        None => Ok(()),
    }
}

/// Tries both, as a write that got no answer may still have happened.
async fn discard(objects: &Objects, name: &str) -> Result<(), ApiError> {
    let (token, secret) =
        tokio::join!(objects.delete(TOKENS, name, None), objects.delete(SECRETS, name, None));
    token.and(secret)
}

/// What must happen to the user, and the groups that it then has.
async fn plan(objects: &Objects, request: &TokenRequest) -> Result<(UserChange, Vec<String>), CreateError> {
    let existing = objects.get(USER_ATTRIBUTES, &request.user).await;
    let (change, groups) =
        match existing.map_err(|error| CreateError::Api("read", USER_ATTRIBUTES.kind, error))? {
            None => (UserChange::Create, request.groups.clone()),
            Some(object) => {
                let present = usable_groups(&object)?;
                if request.groups.is_empty()
                    || BTreeSet::from_iter(&request.groups) == BTreeSet::from_iter(&present)
                {
                    (UserChange::None, present)
                } else if object.managed_by() == Some(SYNC) {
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

fn usable_groups(object: &Object) -> Result<Vec<String>, CreateError> {
    let name = &object.metadata.name;
    let malformed = |defect| CreateError::UserMalformed(name.clone(), defect);
    let user = object.decode::<User>().ok_or_else(|| malformed("it cannot be read".into()))?;
    let claims = user.claims.map_err(malformed)?;
    if !user.enabled {
        return Err(CreateError::UserDisabled(name.clone()));
    }
    Ok(claims.groups().iter().map(|group| group.as_str().to_owned()).collect())
}

/// Judges the user afresh, and again if somebody else writes it at the same moment.
async fn settle_user(
    objects: &Objects,
    request: &TokenRequest,
) -> Result<(UserChange, Vec<String>), CreateError> {
    let mut retries = 0..3;
    loop {
        let (change, groups) = plan(objects, request).await?;
        match apply(objects, request, &change, Write::Real).await {
            Err(error) if is_race(&error) && retries.next().is_some() => {}
            applied => return applied.map(|()| (change, groups)),
        }
    }
}

fn is_race(error: &CreateError) -> bool {
    matches!(error, CreateError::Api(_, _, error) if error.is(StatusCode::CONFLICT))
}

async fn apply(
    objects: &Objects,
    request: &TokenRequest,
    change: &UserChange,
    write: Write,
) -> Result<(), CreateError> {
    match change {
        UserChange::None => Ok(()),
        UserChange::Create => {
            let fields = json!({"enabled": true, "groups": request.groups, "needsRefresh": false});
            add(objects, USER_ATTRIBUTES, &request.user, &fields, write).await
        }
        UserChange::ReplaceGroups(version) => {
            let merge = json!({"metadata": {"resourceVersion": version}, "groups": request.groups});
            let patched = objects.patch(USER_ATTRIBUTES, &request.user, &merge, write).await;
            patched.map_err(|error| CreateError::Api("change", USER_ATTRIBUTES.kind, error))
        }
    }
}

/// Creates one object, and its CRD if that is missing.
async fn add(
    objects: &Objects,
    resource: Resource,
    name: &str,
    fields: &Value,
    write: Write,
) -> Result<(), CreateError> {
    let created = match objects.create(resource, name, fields, write).await {
        Err(error) if error.is(StatusCode::NOT_FOUND) => {
            if resource == SECRETS {
                return Err(CreateError::NoNamespace(objects.namespace.clone()));
            }
            crds::install(&objects.client, &objects.namespace).await?;
            objects.create(resource, name, fields, write).await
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
