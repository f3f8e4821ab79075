//! Planning a user's `ClusterUserAttribute`, which is created with the user's first token and deleted with
//! the last.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{
    account::{UserObjects, has_token},
    outcome::{Notes, Plan, fingerprint},
    token::TokenFacts,
};
use crate::{
    resources::rancher::ace::Profile,
    sync::{
        clusters::Clusters,
        collection::Collection::{Attributes, UserCopies},
        copy::{Manager, UserCopy},
        error::{Outcome, SyncError},
        skip::Skip,
        step::Step,
        view::View,
    },
};

/// How long a user that another replica has just written may exist without a token.
const FIRST_TOKEN_GRACE: SignedDuration = SignedDuration::from_secs(2);

pub struct UserFacts {
    account: UserObjects,
    on: bool,
    /// One of the user's tokens that will be mirrored.
    candidate: Option<TokenFacts>,
    dependents: Dependents,
    has_token_in_rancher: bool,
    has_mirrored_token: bool,
    is_proven: bool,
}

/// The tokens that depend on a user's copy.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Dependents {
    /// At least one token that `sync` mirrors. Other tokens then make no difference.
    Mirrored,
    None,
    /// Only tokens from `token create`.
    Local,
    /// Only tokens that Rancher's mirror or another writer created.
    Foreign,
    LocalAndForeign,
}

/// The user's status in Rancher.
#[derive(Clone, Copy, Debug, PartialEq)]
enum InRancher {
    Known,
    /// The user does not exist, or has a malformed `UserAttribute`.
    Unknown,
    /// ACE is off, so Rancher is not consulted.
    Off,
}

/// The action to take on a user's copy.
#[derive(Clone, Copy, Debug, PartialEq)]
enum UserAction {
    /// The copy is made to match Rancher, and is created or adopted if necessary.
    Mirror,
    /// The copy is made to match Rancher, but only if `sync` already manages it.
    Follow,
    Disable,
    Leave,
    Delete,
}

fn action(known: InRancher, dependents: Dependents) -> UserAction {
    match (known, dependents) {
        (InRancher::Known, Dependents::Mirrored) => UserAction::Mirror,
        (_, Dependents::Mirrored | Dependents::None) => UserAction::Delete,
        (InRancher::Known, _) => UserAction::Follow,
        (InRancher::Off, _) => UserAction::Leave,
        // A local token outlives its user in Rancher. A token from Rancher's mirror must not, even if the
        // user also has a local token.
        (InRancher::Unknown, Dependents::Local) => UserAction::Leave,
        (InRancher::Unknown, Dependents::Foreign) => UserAction::Delete,
        (InRancher::Unknown, Dependents::LocalAndForeign) => UserAction::Disable,
    }
}

impl Dependents {
    fn besides_mirrored(view: &View, user: &str) -> Self {
        let has_local = has_token(view, user, Manager::TokenCreate);
        let has_foreign = has_token(view, user, Manager::Nobody) || has_token(view, user, Manager::Other);
        match (has_local, has_foreign) {
            (false, false) => Self::None,
            (true, false) => Self::Local,
            (false, true) => Self::Foreign,
            (true, true) => Self::LocalAndForeign,
        }
    }
}

impl UserFacts {
    pub fn from_view(view: &View, name: &str, on: bool) -> Self {
        let account = UserObjects::from_view(view, name, on);
        let candidate = match account.admit() {
            Ok(()) => view
                .tokens_of(name)
                .map(|token| TokenFacts::from_view(view, token, on))
                .find(|token| token.is_for(name)),
            Err(_) => None,
        };
        Self {
            dependents: if candidate.is_some() {
                Dependents::Mirrored
            } else {
                Dependents::besides_mirrored(view, name)
            },
            has_token_in_rancher: on && view.tokens_of(name).next().is_some(),
            has_mirrored_token: has_token(view, name, Manager::Sync),
            is_proven: view.is_proven(),
            account,
            on,
            candidate,
        }
    }

    pub async fn reread_downstream(&mut self, clusters: &Clusters) -> Result<(), SyncError> {
        self.account.reread_downstream(clusters).await
    }

    /// Reads Rancher again. Rancher cannot be asked for one user's tokens, so only one token is read, and the
    /// downstream tokens, which another replica may have written, stand in for any that the view lacks.
    pub async fn reread_management(&mut self, clusters: &Clusters) -> Result<Outcome, SyncError> {
        let name = self.account.name.clone();
        self.account.reread_management(clusters, &name).await?;
        let exists = self.account.in_rancher().is_ok();
        let is_sure = match (&mut self.candidate, &self.account.copy) {
            (Some(candidate), _) => {
                candidate.reread_management(clusters).await?;
                exists && candidate.is_for(&name)
            }
            (None, Some(_)) if exists && self.has_mirrored_token => {
                self.dependents = Dependents::Mirrored;
                true
            }
            (None, Some(copy)) if exists && self.dependents == Dependents::None => copy
                .created
                .is_none_or(|created| Timestamp::now().duration_since(created).abs() > FIRST_TOKEN_GRACE),
            (None, _) => true,
        };
        Ok(Outcome::stale_unless(is_sure))
    }

    pub fn fingerprint(&self) -> Option<u64> {
        (self.dependents == Dependents::Mirrored).then(|| fingerprint(self.account.in_rancher()))
    }

    pub fn plan(&self, notes: &mut Notes) -> Plan {
        let user_differs = self.has_token_in_rancher && self.account.differs();
        let lacks_attribute = self.account.lacks_attribute();
        // Rancher's mirror deletes such a user every time that `sync` creates it.
        notes.has_yielded =
            lacks_attribute && self.account.copy.is_none() && (notes.has_yielded || notes.is_contested());
        if notes.has_yielded {
            return Plan { skip: Some(Skip::NoAttribute), ..Plan::default() };
        }
        Plan { steps: self.steps(notes), user_differs, lacks_attribute, ..Plan::default() }
    }

    fn steps(&self, notes: &mut Notes) -> Vec<Step> {
        if self.account.untouchable_copy().is_some() {
            return Vec::new();
        }
        let name = &self.account.name;
        let in_rancher = self.account.in_rancher().ok();
        let known = match in_rancher {
            Some(_) => InRancher::Known,
            None if self.on => InRancher::Unknown,
            None => InRancher::Off,
        };
        match (action(known, self.dependents), in_rancher, self.account.copy.as_deref()) {
            (UserAction::Mirror, Some((enabled, profile)), None) => {
                vec![Step::create(UserCopies, name, profile.encode(enabled))]
            }
            (UserAction::Mirror, Some((enabled, profile)), Some(copy)) => {
                self.follow(enabled, profile, copy, notes)
            }
            (UserAction::Delete, _, Some(copy)) if self.is_leftover(copy) => Vec::from_iter(
                Step::delete_leftover(UserCopies, name, &copy.meta).map(|step| step.cosmetic(true)),
            ),
            (_, _, Some(copy)) if copy.meta.owner != Manager::Sync => Vec::new(),
            (UserAction::Follow, Some((enabled, profile)), Some(copy)) => {
                self.follow(enabled, profile, copy, notes)
            }
            (UserAction::Disable, _, Some(copy)) if copy.fields().enabled() != Some(false) => {
                Vec::from_iter(Step::amend(UserCopies, name, &copy.meta, Some(json!({"enabled": false}))))
            }
            (UserAction::Delete, _, Some(copy)) => Vec::from_iter(Step::delete(UserCopies, name, &copy.meta)),
            _ => Vec::new(),
        }
    }

    /// Returns whether Rancher's mirror would have deleted the copy together with the user's last token.
    fn is_leftover(&self, copy: &UserCopy) -> bool {
        self.is_proven
            && copy.meta.is_only_ranchers()
            && self.dependents == Dependents::None
            && !self.has_token_in_rancher
            && !self.has_mirrored_token
    }

    fn follow(&self, enabled: bool, wanted: &Profile, copy: &UserCopy, notes: &mut Notes) -> Vec<Step> {
        let name = &self.account.name;
        let theirs = copy.fields();
        let stored = theirs.profile().filter(|stored| stored.last_refresh == wanted.last_refresh);
        let asks = stored.as_ref().is_some_and(|stored| stored.needs_refresh);
        // If Rancher saw the request and has dropped it, asking again would loop forever.
        let is_new_request = asks && !wanted.needs_refresh && !notes.refresh_is_known;
        notes.refresh_is_known = wanted.needs_refresh || asks && notes.refresh_is_known;
        let needs_refresh = wanted.needs_refresh || is_new_request;

        let is_current = theirs.enabled() == Some(enabled)
            && stored.is_some_and(|stored| {
                stored.groups == wanted.groups
                    && stored.extras == wanted.extras
                    && stored.needs_refresh == needs_refresh
            });
        let changes = (!is_current).then(|| {
            let mut fields = theirs.changes_to(enabled, wanted);
            fields["needsRefresh"] = needs_refresh.into();
            fields
        });
        let request = self.account.attribute.as_ref().filter(|_| is_new_request).map(|attribute| {
            Step::report(Attributes, name, &attribute.version, json!({"NeedsRefresh": true}))
        });
        // Rancher's mirror adds the extras only at the user's next login.
        let grants_the_same = theirs.enabled() == Some(enabled)
            && theirs.profile().is_some_and(|stored| stored.groups == wanted.groups);
        Step::amend(UserCopies, name, &copy.meta, changes)
            .map(|step| step.cosmetic(grants_the_same))
            .into_iter()
            .chain(request)
            .collect()
    }
}
