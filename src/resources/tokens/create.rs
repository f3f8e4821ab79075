//! Creating a token: first its Secret, then the token, and last its user.
//!
//! The user is written last because that write cannot safely be undone: other tokens may come to depend on
//! the user. The token is unusable until the secret has been printed.

use http::StatusCode;
use jiff::Timestamp;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::{
    request::{CreateError, TokenRequest},
    user::{Siblings, UserChange, UserPlan, plan_user},
};
use crate::{
    apiserver::client::{ApiError, Resource, SECRETS},
    common::util::names::random_hex,
    resources::rancher::{
        CREATED_BY, Hash, MANAGED_BY, TOKEN_CREATE,
        ace::{AceApi, DESCRIPTION, Profile, TOKENS, Token, TokenSecret, USER_ATTRIBUTES, crds},
    },
};

/// The prefix of local tokens' names. Rancher never uses this prefix.
const NAME_PREFIX: &str = "ace-";

pub struct Issued {
    pub name: String,
    /// The whole token, as `NAME:SECRET`.
    pub bearer: SecretString,
    pub groups: Vec<String>,
    pub expires_at: Option<Timestamp>,
    /// The error, if `--replace-groups` could not update the user's other tokens.
    pub stale_tokens: Option<ApiError>,
    /// The user's name, if the user was created for this token.
    pub new_user: Option<String>,
    pub login_name: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum CreateStep {
    DryRun,
    Real,
}

pub async fn create(ace: &AceApi, request: &TokenRequest) -> Result<Issued, CreateError> {
    // A 403 is tolerated, because creating a token does not require the permission to list tokens.
    let siblings = Siblings::list(ace, &request.user).await;
    let remembered = match &siblings {
        Ok(siblings) => siblings.groups(),
        Err(error) if error.is(StatusCode::FORBIDDEN) => None,
        Err(error) => return Err(CreateError::Api("list", TOKENS.kind, error.clone())),
    };
    let planned = plan_user(ace, request, remembered).await?;
    let remembered = remembered.or(planned.is_local.then_some(&planned.groups));
    let name = format!("{NAME_PREFIX}{}", random_hex::<6>());
    let secret = random_hex::<27>();
    let expires_at = request.lifetime.end(Timestamp::now());
    let hash = TokenSecret::encode(&Hash::encode_sha3(&secret));
    let end = expires_at.map(|end| end.to_string()).unwrap_or_default();
    let mut token = Token::encode(&request.user, true, &end);
    token["expiresAt"] = end.into();
    token["hash"] = "".into();
    if planned.is_local {
        token["metadata"] = Token::encode_own_groups(&planned.groups);
    }
    if let Some(description) = &request.description {
        token["metadata"]["annotations"][DESCRIPTION] = json!(description);
    }
    if let Some(creator) =
        ace.client.whoami().await.map_err(|error| CreateError::Api("create", "SelfSubjectReview", error))?
    {
        token["metadata"]["annotations"][CREATED_BY] = creator.into();
    }
    let records = [(SECRETS, hash), (TOKENS, token)];

    // A dry run comes first, because a caller who may not write may also be unable to clean up.
    for (resource, fields) in &records {
        add(ace, *resource, &name, fields, CreateStep::DryRun).await?;
    }
    match apply(ace, request, &planned, CreateStep::DryRun).await {
        Err(error) if !is_race(&error) => return Err(error),
        _ => {}
    }

    let written = async {
        for (resource, fields) in &records {
            add(ace, *resource, &name, fields, CreateStep::Real).await?;
        }
        settle_user(ace, request, remembered).await
    };
    match written.await {
        Ok(UserPlan { change, groups, is_local, login_name }) => {
            let stale_tokens = match &siblings {
                Ok(siblings) if request.replace_groups => siblings.replace_groups(ace, &groups).await.err(),
                Err(error) if request.replace_groups && is_local => Some(error.clone()),
                _ => None,
            };
            let new_user = matches!(change, UserChange::Create).then(|| request.user.clone());
            Ok(Issued {
                bearer: format!("{name}:{secret}").into(),
                name,
                groups,
                expires_at,
                stale_tokens,
                new_user,
                login_name,
            })
        }
        Err(cause) => Err(match discard(ace, &name).await {
            Ok(()) => cause,
            Err(why) => CreateError::LeftBehind { cause: Box::new(cause), why, name },
        }),
    }
}

/// Deletes a token that could not be printed, and its user if the user was created for that token.
pub async fn withdraw(ace: &AceApi, issued: &Issued) -> Result<(), ApiError> {
    discard(ace, &issued.name).await?;
    match &issued.new_user {
        Some(user) => ace.of(USER_ATTRIBUTES).delete(user, None).await.map(drop),
        None => Ok(()),
    }
}

/// Deletes the token and its Secret. Both are attempted, because a write that got no response may still have
/// succeeded.
async fn discard(ace: &AceApi, name: &str) -> Result<(), ApiError> {
    let tokens = ace.of(TOKENS);
    let secrets = ace.of(SECRETS);
    let (token, secret) = tokio::join!(tokens.delete(name, None), secrets.delete(name, None));
    token.and(secret).map(drop)
}

/// Plans and writes the user, and retries if another client writes the same user concurrently.
async fn settle_user(
    ace: &AceApi,
    request: &TokenRequest,
    remembered: Option<&[String]>,
) -> Result<UserPlan, CreateError> {
    let mut retries = 0..3;
    loop {
        let planned = plan_user(ace, request, remembered).await?;
        match apply(ace, request, &planned, CreateStep::Real).await {
            Err(error) if is_race(&error) && retries.next().is_some() => {}
            applied => return applied.map(|()| planned),
        }
    }
}

/// Returns whether another client wrote the user first, or Rancher deleted the user.
fn is_race(error: &CreateError) -> bool {
    matches!(error, CreateError::Api(_, _, error) if error.is(StatusCode::CONFLICT) || error.is(StatusCode::NOT_FOUND))
}

async fn apply(
    ace: &AceApi,
    request: &TokenRequest,
    planned: &UserPlan,
    write: CreateStep,
) -> Result<(), CreateError> {
    match &planned.change {
        UserChange::None => Ok(()),
        UserChange::Create => {
            let mut fields = Profile::default().encode(true);
            fields["groups"] = json!(planned.groups);
            add(ace, USER_ATTRIBUTES, &request.user, &fields, write).await
        }
        UserChange::ReplaceGroups(version) => {
            let merge = json!({"metadata": {"resourceVersion": version}, "groups": planned.groups});
            let patched = ace
                .of(USER_ATTRIBUTES)
                .dry_run(write == CreateStep::DryRun)
                .patch(&request.user, merge)
                .await;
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
    write: CreateStep,
) -> Result<(), CreateError> {
    let api = ace.of(resource).dry_run(write == CreateStep::DryRun);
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
