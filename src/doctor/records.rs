//! All the tokens in the namespace, and the records that are damaged or lack their other half.
//!
//! A bad record hurts only itself, so these are warnings. `--token-name` judges one token strictly.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{
    cluster::namespace_is_missing,
    finding::{Finding, some_of},
};
use crate::{
    identity::Identity,
    rancher::ace::{SecretHash, Token, User},
    tokens::{ApiError, Object, Objects},
};

const TOKENS_CHECK: &str = "records.tokens";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Damage {
    MalformedToken,
    MalformedUser,
    ReservedName,
    NoHash,
    NoUser,
    SecretAlone,
    UserAlone,
}

impl Damage {
    fn finding(self, names: &[String]) -> Finding {
        const MALFORMED: &str = "records.malformed";
        const ORPHANED: &str = "records.orphaned";
        const EXAMINE: &str = "`doctor --token-name NAME` says more; revoke those that nobody needs";
        const DELETE: &str = "they let nobody in, and can be deleted";
        let (check, what, remedy) = match self {
            Self::MalformedToken => (MALFORMED, "malformed tokens", EXAMINE),
            Self::MalformedUser => (
                MALFORMED,
                "malformed user attributes",
                "correct them with `kubectl edit clusteruserattribute`",
            ),
            Self::ReservedName => (
                "records.reserved",
                "users refused for a reserved system: name",
                "remove the group, or list it in authentication.allowReserved and run doctor with --config",
            ),
            Self::NoHash => (ORPHANED, "orphaned tokens, with no usable hash in a Secret", EXAMINE),
            Self::NoUser => (ORPHANED, "orphaned tokens, whose user has no attribute", EXAMINE),
            Self::SecretAlone => (ORPHANED, "orphaned Secrets, with a hash but no token", DELETE),
            Self::UserAlone => (ORPHANED, "orphaned user attributes, with no token", DELETE),
        };
        Finding::warn(check, format!("{what}: {}", some_of(names)), remedy)
    }
}

/// Keeps names only, however many records there are.
#[derive(Default)]
struct Census {
    unclaimed_hashes: BTreeSet<String>,
    users: BTreeMap<String, UserNote>,
    tokens: usize,
    usable: usize,
    damaged: BTreeMap<Damage, Vec<String>>,
}

struct UserNote {
    admitted: bool,
    /// Rancher removes a user with its last token; `token revoke` does not.
    awaits_token: bool,
}

pub async fn examine(objects: &Objects, allow_reserved: &[String]) -> Vec<Finding> {
    let namespace = &objects.namespace;
    let census = match Census::take(objects, allow_reserved).await {
        Ok(census) => census,
        Err(error) => {
            let remedy =
                "run doctor with a credential that may list tokens, user attributes and Secrets there";
            return vec![Finding::fail(
                TOKENS_CHECK,
                format!("cannot read the records in {namespace}: {error}"),
                remedy,
            )];
        }
    };
    let summary = format!("tokens in {namespace}: {}, of which usable: {}", census.tokens, census.usable);
    let presence = match census.tokens {
        0 if namespace_is_missing(objects).await => Finding::fail(
            TOKENS_CHECK,
            format!("the namespace {namespace} does not exist, so there are no tokens"),
            "create it, or name the right one with --namespace",
        ),
        0 => Finding::warn(
            TOKENS_CHECK,
            format!(
                "there are no tokens in {namespace}, so every Rancher token gets 401: none is scoped to this cluster, or Rancher is not mirroring"
            ),
            "download a kubeconfig from Rancher; if no token then appears, restart Rancher or run `ace-proxy sync`",
        ),
        _ if census.usable == 0 => {
            Finding::warn(TOKENS_CHECK, summary, "`ace-proxy token list` shows their states")
        }
        _ => Finding::ok(TOKENS_CHECK, summary),
    };
    [presence].into_iter().chain(census.damaged.iter().map(|(damage, names)| damage.finding(names))).collect()
}

impl Census {
    async fn take(objects: &Objects, allow_reserved: &[String]) -> Result<Self, ApiError> {
        let (mut census, now) = (Self::default(), Timestamp::now());
        objects.for_each::<SecretHash>(|secret| census.see_secret(secret)).await?;
        objects.for_each::<User>(|user| census.see_user(user, allow_reserved)).await?;
        objects.for_each::<Token>(|token| census.see_token(&token, now)).await?;
        for name in std::mem::take(&mut census.unclaimed_hashes) {
            census.note(Damage::SecretAlone, name);
        }
        for (name, _) in std::mem::take(&mut census.users).into_iter().filter(|(_, user)| user.awaits_token) {
            census.note(Damage::UserAlone, name);
        }
        Ok(census)
    }

    fn see_secret(&mut self, secret: Object) {
        if secret.decode::<SecretHash>().is_some() {
            self.unclaimed_hashes.insert(secret.metadata.name);
        }
    }

    fn see_user(&mut self, object: Object, allow_reserved: &[String]) {
        let (name, user) = (&object.metadata.name, object.decode::<User>());
        let damage = match user.as_ref().map(|user| user.claims.clone()) {
            Some(Ok(claims)) => {
                Identity::admit(claims, allow_reserved).is_err().then_some(Damage::ReservedName)
            }
            _ => Some(Damage::MalformedUser),
        };
        if let Some(damage) = damage {
            self.note(damage, name.clone());
        }
        let admitted = damage.is_none() && user.is_some_and(|user| user.enabled);
        let awaits_token = !object.is_from_token_create();
        self.users.insert(object.metadata.name, UserNote { admitted, awaits_token });
    }

    fn see_token(&mut self, object: &Object, now: Timestamp) {
        let name = &object.metadata.name;
        self.tokens += 1;
        let has_secret = self.unclaimed_hashes.remove(name);
        let Some(token) = object.decode::<Token>() else {
            return self.note(Damage::MalformedToken, name.clone());
        };
        let admitted = self.users.get_mut(&*token.user).map(|user| {
            user.awaits_token = false;
            user.admitted
        });
        let damage = match (&token.inline_hash, admitted) {
            _ if token.defect.is_some() => Damage::MalformedToken,
            (Some(Err(_)), _) => Damage::MalformedToken,
            (None, _) if !has_secret => Damage::NoHash,
            (_, None) => Damage::NoUser,
            (_, Some(admitted)) => {
                self.usable +=
                    usize::from(admitted && token.enabled && token.expires_at.is_none_or(|end| now < end));
                return;
            }
        };
        self.note(damage, name.clone());
    }

    fn note(&mut self, damage: Damage, name: String) {
        self.damaged.entry(damage).or_default().push(name);
    }
}
