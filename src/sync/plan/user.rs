//! A user's `ClusterUserAttribute`, which comes with their first token and goes with their last.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Notes, Plan, fingerprint, token::TokenFacts, unless_empty};
use crate::sync::{
    clusters::{Clusters, SyncError},
    collection::Collection::{Attributes, UserCopies},
    copy::{Owner, UserCopy},
    skip::Skip,
    source::{Attribute, Profile, User},
    step::Step,
    view::View,
};

/// A user that another copy of `sync` has just written is about to get a token.
const FIRST_TOKEN_GRACE: SignedDuration = SignedDuration::from_secs(2);

/// Rancher takes a user with no `UserAttribute` as one with no groups.
static NO_PROFILE: LazyLock<Profile> = LazyLock::new(Profile::default);

/// One user, on both sides.
#[derive(Default)]
pub struct Account {
    name: Box<str>,
    user: Option<Arc<User>>,
    attribute: Option<Arc<Attribute>>,
    copy: Option<Arc<UserCopy>>,
    /// A token from `token create` depends on a copy that is not ours.
    is_lent: bool,
}

impl Account {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let copy = view.downstream.users.get(name);
        let is_adoptable =
            copy.as_ref().is_some_and(|copy| matches!(copy.meta.owner, Owner::Nobody | Owner::TokenCreate));
        Self {
            name: name.into(),
            user: view.users.get(name).filter(|_| on),
            attribute: view.attributes.get(name).filter(|_| on),
            is_lent: is_adoptable && has_token(view, name, Owner::TokenCreate),
            copy,
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        let is_local = |copy: &Option<Arc<UserCopy>>| {
            copy.as_ref().is_some_and(|copy| copy.meta.owner == Owner::TokenCreate)
        };
        let copy = clusters.get(&self.name).await?;
        // `token create` writes its token first, so a user that the view lacks has one.
        self.is_lent |= is_local(&copy) && !is_local(&self.copy);
        self.copy = copy;
        Ok(())
    }

    /// `name` may differ from before, if a token has passed to another user.
    pub async fn reread_management(&mut self, clusters: &Clusters, name: &str) -> Result<(), SyncError> {
        if *self.name != *name {
            *self = Self { name: name.into(), ..Self::default() };
            self.reread_downstream(clusters).await?;
        }
        (self.user, self.attribute) = tokio::try_join!(clusters.get(name), clusters.get(name))?;
        Ok(())
    }

    /// Whether the user is enabled, and the rest of what Rancher knows.
    pub fn in_rancher(&self) -> Result<(bool, &Profile), Skip> {
        let user = self.user.as_ref().ok_or(Skip::NoUser)?;
        let Some(attribute) = &self.attribute else { return Ok((user.enabled, &NO_PROFILE)) };
        Ok((user.enabled, attribute.profile.as_ref().ok_or(Skip::DamagedAttribute)?))
    }

    /// Whether Rancher has the user, and lets them in.
    pub fn is_enabled(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.enabled)
    }

    /// A copy that may not be written is good enough for as long as it grants no more than Rancher.
    pub fn admit(&self) -> Result<(), Skip> {
        let (enabled, profile) = self.in_rancher()?;
        let Some(copy) = self.untouchable_copy() else { return Ok(()) };
        let has_no_more_groups = copy.profile.as_ref().is_some_and(|theirs| {
            theirs.groups.iter().all(|group| profile.groups.binary_search(group).is_ok())
        });
        let is_harmless = copy.enabled == Some(false) || enabled && has_no_more_groups;
        is_harmless.then_some(()).ok_or(Skip::UserInTheWay)
    }

    /// Whether a copy that may not be written makes the user someone other than Rancher says.
    fn differs(&self) -> bool {
        let (Some(copy), Ok((enabled, profile))) = (self.untouchable_copy(), self.in_rancher()) else {
            return false;
        };
        copy.enabled != Some(enabled)
            || copy.profile.as_ref().is_none_or(|theirs| {
                BTreeSet::from_iter(&theirs.groups) != BTreeSet::from_iter(&profile.groups)
                    || theirs.extras != profile.extras
            })
    }

    fn untouchable_copy(&self) -> Option<&UserCopy> {
        self.copy.as_deref().filter(|copy| match copy.meta.owner {
            Owner::Sync => false,
            Owner::Nobody | Owner::TokenCreate => self.is_lent,
            Owner::Other => true,
        })
    }
}

fn has_token(view: &View, user: &str, owner: Owner) -> bool {
    view.downstream
        .tokens
        .records_of(user)
        .any(|token| token.meta.owner == owner && !token.meta.is_being_deleted)
}

pub struct UserFacts {
    account: Account,
    on: bool,
    /// One of the user's tokens that is to be mirrored.
    witness: Option<TokenFacts>,
    is_wanted: bool,
    has_token_in_rancher: bool,
    has_mirrored_token: bool,
    has_local_token: bool,
    has_foreign_token: bool,
}

impl UserFacts {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let account = Account::from_view(view, name, on);
        let tokens = view.tokens_of(name).take_while(|_| account.admit().is_ok());
        let witness =
            tokens.map(|token| TokenFacts::from_view(view, token, on)).find(|token| token.is_for(name));
        // Only a user who may lose their copy is worth a walk through all their tokens.
        let holds = |owner| witness.is_none() && has_token(view, name, owner);
        Self {
            is_wanted: witness.is_some(),
            has_token_in_rancher: on && view.tokens_of(name).next().is_some(),
            has_mirrored_token: has_token(view, name, Owner::Sync),
            has_local_token: holds(Owner::TokenCreate),
            has_foreign_token: holds(Owner::Nobody) || holds(Owner::Other),
            account,
            on,
            witness,
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.account.reread_downstream(clusters).await
    }

    /// Rancher cannot be asked for one user's tokens. So the witness is read again, and the tokens
    /// downstream, which another copy of `sync` may know better, stand in for any that the view lacks.
    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        let name = self.account.name.clone();
        self.account.reread_management(clusters, &name).await?;
        let exists = self.account.in_rancher().is_ok();
        let is_sure = match (&mut self.witness, &self.account.copy) {
            (Some(witness), _) => {
                witness.reread_management(clusters).await?;
                exists && witness.is_for(&name)
            }
            (None, Some(copy)) => {
                self.is_wanted = self.has_mirrored_token;
                let is_needed = self.is_wanted || self.has_local_token || self.has_foreign_token;
                let age = copy.created.map(|created| Timestamp::now().duration_since(created));
                is_needed || !exists || age.is_none_or(|age| age.abs() > FIRST_TOKEN_GRACE)
            }
            (None, None) => true,
        };
        is_sure.then_some(()).ok_or(SyncError::Outdated)
    }

    pub fn fingerprint(&self) -> Option<u64> {
        self.is_wanted.then(|| fingerprint(self.account.in_rancher()))
    }

    pub fn plan(&self, notes: &mut Notes) -> Plan {
        let Account { name, copy, .. } = &self.account;
        let is_ours = copy.as_ref().is_some_and(|copy| copy.meta.owner == Owner::Sync);
        let is_shared = self.has_local_token || self.has_foreign_token;
        let steps = match (self.account.in_rancher(), copy) {
            _ if self.account.untouchable_copy().is_some() => Vec::new(),
            (Ok((enabled, profile)), None) if self.is_wanted => {
                vec![Step::create(UserCopies, name, fields(enabled, profile, &Value::Null))]
            }
            (Ok((enabled, profile)), Some(copy)) if self.is_wanted || is_ours && is_shared => {
                self.follow(enabled, profile, copy, notes)
            }
            // A local token outlives its user in Rancher. One that Rancher wrote must not, even beside it.
            (Err(_), Some(copy)) if self.on && self.has_local_token && self.has_foreign_token => {
                let disable = (copy.enabled != Some(false)).then(|| json!({"enabled": false}));
                Vec::from_iter(Step::amend(UserCopies, name, &copy.meta, disable).filter(|_| is_ours))
            }
            _ if self.has_local_token || self.has_foreign_token && !self.on => Vec::new(),
            (_, copy) => {
                Vec::from_iter(copy.as_ref().and_then(|copy| Step::delete(UserCopies, name, &copy.meta)))
            }
        };
        Plan { steps, user_differs: self.has_token_in_rancher && self.account.differs(), ..Plan::default() }
    }

    fn follow(&self, enabled: bool, wanted: &Profile, copy: &UserCopy, notes: &mut Notes) -> Vec<Step> {
        let name = &self.account.name;
        let stored = copy.profile.as_ref().filter(|stored| stored.last_refresh == wanted.last_refresh);
        let asks = stored.is_some_and(|stored| stored.needs_refresh);
        // If Rancher knew of the request and has dropped it, asking again would never end.
        let is_new_request = asks && !wanted.needs_refresh && !notes.refresh_is_known;
        notes.refresh_is_known = wanted.needs_refresh || asks && notes.refresh_is_known;

        let needs_refresh = wanted.needs_refresh || is_new_request;
        let is_current = copy.enabled == Some(enabled)
            && stored.is_some_and(|stored| {
                (&stored.groups, &stored.extras, stored.needs_refresh)
                    == (&wanted.groups, &wanted.extras, needs_refresh)
            });
        let changes = (!is_current).then(|| {
            let mut fields = fields(enabled, wanted, &copy.stored_extras);
            fields["needsRefresh"] = needs_refresh.into();
            fields
        });
        let request = self.account.attribute.as_ref().filter(|_| is_new_request).map(|attribute| {
            Step::report(Attributes, name, &attribute.version, json!({"NeedsRefresh": true}))
        });
        Step::amend(UserCopies, name, &copy.meta, changes).into_iter().chain(request).collect()
    }
}

fn fields(enabled: bool, profile: &Profile, stored_extras: &Value) -> Value {
    let extras = (!profile.extras.is_empty()).then(|| replacing(stored_extras, json!(profile.extras)));
    json!({
        "enabled": enabled,
        "groups": Some(&profile.groups).filter(|groups| !groups.is_empty()),
        "lastRefresh": unless_empty(&profile.last_refresh),
        "needsRefresh": profile.needs_refresh,
        "extraByProvider": extras,
    })
}

/// The merge patch (RFC 7386) that turns `old` into `new`.
fn replacing(old: &Value, mut new: Value) -> Value {
    if let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) {
        for (key, old) in old {
            let new = new.entry(key).or_insert(Value::Null);
            *new = replacing(old, new.take());
        }
    }
    new
}
