//! Checking whether a lock's target is known in the cluster. A lock on a misspelled name blocks nobody.

use std::collections::HashSet;

use tokio::sync::OnceCell;

use super::{
    index::{LOCAL_PRINCIPAL, SERVICE_ACCOUNTS_GROUP, lowercase},
    lock::{Target, TargetKind},
};
use crate::{
    apiserver::client::{Api, Records, SERVICE_ACCOUNTS},
    common::{
        identity::{AUTHENTICATED_GROUP, service_account},
        util::text::similar_names,
    },
    resources::rancher::ace::{AceApi, Ambiguous, People, TOKENS, Token, UnreadableResource},
};

/// The users, groups and tokens of one cluster.
pub struct KnownNames<'a> {
    ace: &'a AceApi,
    pub people: People,
    /// Every login name and principal, in lower case.
    aliases: HashSet<String>,
    groups: HashSet<String>,
    /// The tokens are listed only if they are needed, since there can be very many.
    tokens: OnceCell<Result<Records<Token>, UnreadableResource>>,
}

impl<'a> KnownNames<'a> {
    pub async fn read(ace: &'a AceApi) -> Self {
        let people = People::list(ace).await;
        let mut aliases = HashSet::new();
        let mut groups = HashSet::new();
        for user in people.users() {
            let records = people.records(user);
            aliases.extend(records.aliases().map(|alias| lowercase(alias).into_owned()));
            groups.extend(records.groups().map(String::from));
        }
        Self { ace, people, aliases, groups, tokens: OnceCell::new() }
    }

    /// Returns the user that `typed` refers to. A local user's tokens can outlive the user's attribute, so
    /// the tokens are searched too.
    pub async fn resolve_user(&self, typed: &str) -> Result<Option<String>, Ambiguous> {
        let is_user = self.people.has(typed) || self.has_tokens(typed).await.unwrap_or(false);
        self.people.resolve(typed, is_user)
    }

    /// Returns whether a lock on `target` matches anybody. Fails if there is no match and some resource could
    /// not be read.
    pub async fn matches(&self, target: &Target, is_exact: bool) -> Result<bool, UnreadableResource> {
        let name = &*target.name;
        let in_tokens = match target.kind {
            TargetKind::Token => return Ok(self.tokens().await?.contains_key(name)),
            TargetKind::User if self.has_user(name, is_exact) => return Ok(true),
            TargetKind::User => match service_account(name) {
                Some((namespace, account)) => return self.has_service_account(namespace, account).await,
                None => self.has_tokens(name).await,
            },
            TargetKind::Group if self.groups.contains(name) || is_added_by_apiserver(name) => {
                return Ok(true);
            }
            TargetKind::Group => self.has_token_in_group(name).await,
        };
        match (in_tokens, &self.people.unreadable) {
            (Ok(false) | Err(_), Some(error)) => Err(error.clone()),
            (found, _) => found,
        }
    }

    /// Explains that a user or a group is unknown, and lists similar names.
    pub fn explain_unknown(&self, target: &Target) -> String {
        match target.kind {
            TargetKind::User => self.people.explain_not_found(&target.name),
            _ => format!("{target} is unknown here{}", self.similar_to(target)),
        }
    }

    /// Returns a clause that lists the names that are similar to that of `target`, if there are any.
    pub fn similar_to(&self, target: &Target) -> String {
        match target.kind {
            TargetKind::User => self.people.similar_to(&target.name),
            _ => similar_names(&target.name, self.groups.iter().map(String::as_str)),
        }
    }

    fn has_user(&self, name: &str, is_exact: bool) -> bool {
        let is_local_principal =
            || name.strip_prefix(LOCAL_PRINCIPAL).is_some_and(|user| self.people.has(user));
        self.people.has(name)
            || !is_exact && (self.aliases.contains(&*lowercase(name)) || is_local_principal())
    }

    async fn has_tokens(&self, user: &str) -> Result<bool, UnreadableResource> {
        Ok(self.tokens().await?.values().any(|token| *token.user == *user))
    }

    async fn has_token_in_group(&self, group: &str) -> Result<bool, UnreadableResource> {
        let own_claims = self.tokens().await?.values().filter_map(|token| token.own_claims.as_deref());
        Ok(own_claims.flat_map(|claims| claims.groups()).any(|own| own.as_str() == group))
    }

    async fn has_service_account(&self, namespace: &str, name: &str) -> Result<bool, UnreadableResource> {
        let found = Api::new(&self.ace.client, SERVICE_ACCOUNTS, Some(namespace)).get(name).await;
        found
            .map(|account| account.is_some())
            .map_err(|cause| UnreadableResource { resource: SERVICE_ACCOUNTS, cause })
    }

    async fn tokens(&self) -> Result<&Records<Token>, UnreadableResource> {
        let listed = self.tokens.get_or_init(|| self.ace.list_if_served(TOKENS, Token::decode)).await;
        listed.as_ref().map_err(Clone::clone)
    }
}

fn is_added_by_apiserver(group: &str) -> bool {
    let of_service_accounts = group
        .strip_prefix(SERVICE_ACCOUNTS_GROUP)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with(':'));
    group == AUTHENTICATED_GROUP || of_service_accounts
}
