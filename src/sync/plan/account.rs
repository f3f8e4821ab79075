//! One user's objects in both clusters, which the plans for users and tokens share.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
};

use crate::{
    resources::rancher::{
        Attribute, RancherUser,
        ace::{Profile, User},
    },
    sync::{
        clusters::Clusters,
        copy::{Manager, UserCopy},
        error::SyncError,
        reader::Reader,
        record::ANYWHERE,
        skip::Skip,
        view::View,
    },
};

/// The profile of a user without a `UserAttribute`, whom Rancher treats as having no groups.
static NO_PROFILE: LazyLock<Profile> = LazyLock::new(Profile::default);

/// One user's objects in Rancher and downstream.
#[derive(Default)]
pub struct UserObjects {
    pub name: Box<str>,
    user: Option<Arc<RancherUser>>,
    pub attribute: Option<Arc<Attribute>>,
    pub copy: Option<Arc<UserCopy>>,
    /// Whether a token from `token create` depends on a copy that `sync` does not manage.
    is_lent: bool,
}

impl UserObjects {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let copy = view.downstream.users.get(name);
        let is_adoptable = copy
            .as_ref()
            .is_some_and(|copy| matches!(copy.meta.owner, Manager::Nobody | Manager::TokenCreate));
        Self {
            name: name.into(),
            user: view.rancher.users.get(name).filter(|_| on),
            attribute: view.rancher.attributes.get(name).filter(|_| on),
            is_lent: is_adoptable && has_token(view, name, Manager::TokenCreate),
            copy,
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        let is_local = |copy: &Option<Arc<UserCopy>>| {
            copy.as_ref().is_some_and(|copy| copy.meta.owner == Manager::TokenCreate)
        };
        let copy = clusters.get(&self.name).await?;
        // `token create` writes its token before its user, so a local user that the view lacks already has a
        // token.
        self.is_lent |= is_local(&copy) && !is_local(&self.copy);
        self.copy = copy;
        Ok(())
    }

    /// Reads the user from Rancher again. `name` may differ from before, if a token now belongs to another
    /// user.
    pub async fn reread_management(&mut self, clusters: &Clusters, name: &str) -> Result<(), SyncError> {
        if *self.name != *name {
            *self = Self { name: name.into(), ..Self::default() };
            self.reread_downstream(clusters).await?;
        }
        (self.user, self.attribute) = tokio::try_join!(clusters.get(name), clusters.get(name))?;
        Ok(())
    }

    /// Returns whether the user is enabled in Rancher, and the user's profile there.
    pub fn in_rancher(&self) -> Result<(bool, &Profile), Skip> {
        let user = self.user.as_ref().ok_or(Skip::NoUser)?;
        let Some(attribute) = &self.attribute else { return Ok((user.enabled, &NO_PROFILE)) };
        Ok((user.enabled, attribute.profile.as_ref().ok_or(Skip::DamagedAttribute)?))
    }

    /// Returns the user as the proxy will see it once the plan has been applied.
    pub fn mirrored(&self) -> Option<Arc<User>> {
        if let Some(copy) = self.untouchable_copy() {
            return Some(copy.user.clone());
        }
        let (enabled, profile) = self.in_rancher().ok()?;
        let is_terminating = self.copy.as_ref().is_some_and(|copy| copy.meta.is_terminating);
        Some(Arc::new(User { is_terminating, ..profile.to_user(&self.name, enabled) }))
    }

    pub fn lacks_attribute(&self) -> bool {
        self.user.is_some() && self.attribute.is_none()
    }

    /// Returns whether the user exists and is enabled in Rancher.
    pub fn is_enabled(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.enabled)
    }

    /// Checks that the user's tokens may be mirrored. A copy that `sync` may not write is acceptable as long
    /// as it grants no more than Rancher does.
    pub fn admit(&self) -> Result<(), Skip> {
        let (enabled, profile) = self.in_rancher()?;
        let Some(copy) = self.untouchable_copy() else { return Ok(()) };
        let fields = copy.fields();
        let has_no_more_groups = fields.profile().is_some_and(|theirs| {
            theirs.groups.iter().all(|group| profile.groups.binary_search(group).is_ok())
        });
        let is_harmless = fields.enabled() == Some(false) || enabled && has_no_more_groups;
        is_harmless.then_some(()).ok_or(Skip::UserInTheWay)
    }

    /// Returns whether a copy that `sync` may not write differs from the user in Rancher.
    pub fn differs(&self) -> bool {
        let (Some(copy), Ok((enabled, profile))) = (self.untouchable_copy(), self.in_rancher()) else {
            return false;
        };
        let fields = copy.fields();
        fields.enabled() != Some(enabled)
            || fields.profile().is_none_or(|theirs| {
                BTreeSet::from_iter(&theirs.groups) != BTreeSet::from_iter(&profile.groups)
                    // Rancher's mirror first writes a user without extras.
                    || !theirs.extras.is_empty() && theirs.extras != profile.extras
            })
    }

    /// Returns the copy if `sync` may not write it.
    pub fn untouchable_copy(&self) -> Option<&UserCopy> {
        self.copy.as_deref().filter(|copy| match copy.meta.owner {
            Manager::Sync => false,
            Manager::Nobody | Manager::TokenCreate => self.is_lent,
            Manager::Other => true,
        })
    }
}

/// Returns whether the user has a downstream token that `owner` manages.
pub fn has_token(view: &View, user: &str, owner: Manager) -> bool {
    view.downstream
        .tokens
        .records_under((ANYWHERE, user))
        .any(|token| token.meta.owner == owner && !token.meta.is_terminating)
}
