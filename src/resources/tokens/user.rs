//! Planning the change to the user when a token is created.
//!
//! Groups belong to the user. A local user's groups are stored twice: in the user attribute, which
//! kube-api-auth reads but Rancher deletes, and in each of the user's tokens.

use std::{collections::BTreeSet, sync::Arc};

use http::StatusCode;
use serde_json::json;

use super::request::{CreateError, TokenRequest};
use crate::{
    apiserver::client::{ApiError, Object},
    common::identity::Claims,
    resources::rancher::{
        MANAGED_BY, SYNC, TOKEN_CREATE,
        ace::{AceApi, TOKENS, Token, TokenProblem, USER_ATTRIBUTES, User},
    },
};

pub(super) enum UserChange {
    None,
    Create,
    /// The groups are replaced, provided that the user still has this resource version.
    ReplaceGroups(String),
}

pub(super) struct UserPlan {
    pub change: UserChange,
    /// The user's groups after the change.
    pub groups: Vec<String>,
    /// Whether no mirror wrote the user, so that the token must store the groups itself.
    pub is_local: bool,
    pub login_name: Option<String>,
}

/// The user's tokens that store their own groups, oldest first.
pub(super) struct Siblings(Vec<(String, Vec<String>)>);

impl Siblings {
    pub async fn list(ace: &AceApi, user: &str) -> Result<Self, ApiError> {
        let user = user.to_owned();
        let local = ace.of(TOKENS).with_labels(&format!("{MANAGED_BY}={TOKEN_CREATE}"));
        let listed = local.list(move |object| {
            let token = Token::decode(object).filter(|token| *token.user == user && !token.is_terminating)?;
            Some((object.metadata.creation_timestamp, group_names(token.own_claims.as_ref()?)))
        });
        let mut tokens = match listed.await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Vec::new(),
            listed => Vec::from_iter(listed?.records),
        };
        tokens.sort_by_key(|(_, token)| token.0);
        Ok(Self(tokens.into_iter().map(|(name, token)| (name.into(), token.1.clone())).collect()))
    }

    /// Returns the groups of the newest token, which apply if the user's attribute is gone.
    pub fn groups(&self) -> Option<&[String]> {
        self.0.last().map(|(_, groups)| groups.as_slice())
    }

    pub async fn replace_groups(&self, ace: &AceApi, groups: &[String]) -> Result<(), ApiError> {
        let fields = json!({"metadata": Token::encode_own_groups(groups)});
        for (name, _) in self.0.iter().filter(|(_, own)| own != groups) {
            match ace.of(TOKENS).patch(name, fields.clone()).await {
                Err(error) if error.is(StatusCode::NOT_FOUND) => {}
                patched => patched?,
            }
        }
        Ok(())
    }
}

/// Reads the user and decides how to change it. `remembered` are the groups in the user's other tokens.
pub(super) async fn plan_user(
    ace: &AceApi,
    request: &TokenRequest,
    remembered: Option<&[String]>,
) -> Result<UserPlan, CreateError> {
    let attribute = ace.of(USER_ATTRIBUTES).get(&request.user).await;
    let attribute = attribute.map_err(|error| CreateError::Api("read", USER_ATTRIBUTES.kind, error))?;
    let present = match &attribute {
        Some(object) => usable_groups(object)?,
        None => remembered.unwrap_or(&request.groups).to_vec(),
    };
    let is_same =
        request.groups.is_empty() || BTreeSet::from_iter(&request.groups) == BTreeSet::from_iter(&present);
    if !is_same && attribute.as_ref().is_some_and(|object| object.label(MANAGED_BY) == Some(SYNC)) {
        return Err(CreateError::GroupsMirrored { user: request.user.clone(), present });
    }
    if !is_same && !request.replace_groups {
        return Err(CreateError::GroupsDiffer { user: request.user.clone(), present });
    }
    let groups = if is_same { present } else { request.groups.clone() };
    request.admit(&groups).map_err(CreateError::Reserved)?;

    let user = attribute.as_ref().map(User::decode);
    let is_local = user.as_ref().is_none_or(|user| user.is_local);
    let login_name = user.as_ref().and_then(User::login_name).map(String::from);
    let change = match attribute {
        None => UserChange::Create,
        Some(_) if is_same => UserChange::None,
        Some(object) => UserChange::ReplaceGroups(object.metadata.resource_version),
    };
    Ok(UserPlan { change, groups, is_local, login_name })
}

/// Returns the user's groups. Reserved groups are checked later, because they may be about to be replaced.
fn usable_groups(object: &Object) -> Result<Vec<String>, CreateError> {
    let name = object.name().to_owned();
    let user = User::decode(object);
    match user.validate(&[]).err().into_iter().flatten().next() {
        None | Some(TokenProblem::Reserved(_)) => {}
        Some(TokenProblem::UserDisabled) => return Err(CreateError::UserDisabled(name)),
        Some(problem) => return Err(CreateError::UserUnusable(name, problem)),
    }
    Ok(user.claims.as_ref().map(group_names).unwrap_or_default())
}

fn group_names(claims: &Arc<Claims>) -> Vec<String> {
    claims.groups().iter().map(|group| group.as_str().to_owned()).collect()
}
