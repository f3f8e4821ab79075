//! The cached view of one downstream cluster.

use std::sync::Arc;

use jiff::Timestamp;

use super::table::Table;
use crate::{
    resources::rancher::{
        ace::{TokenEntry, TokenProblem},
        directory::{Access, Person},
    },
    sync::{
        cluster_match::SharedTokenSearch,
        collection::Collection,
        copy::{DirectoryCopy, Manager, SecretCopy, SettingCopy, TokenCopy, UserCopy},
        error::SyncError,
        reader::Reader,
        step::Step,
    },
};

#[derive(Default)]
pub struct Downstream {
    pub tokens: Table<TokenCopy>,
    pub secrets: Table<SecretCopy>,
    pub users: Table<UserCopy>,
    pub settings: Table<SettingCopy>,
    pub people: Table<DirectoryCopy<Person>>,
    pub access: Table<DirectoryCopy<Access>>,
    pub shared_token: Arc<SharedTokenSearch>,
    /// The optional collections that a single pass could not list.
    pub errors: Vec<SyncError>,
}

impl Downstream {
    pub async fn list(reader: &impl Reader) -> Result<Self, SyncError> {
        let (tokens, secrets, users, settings) = tokio::try_join!(
            Table::list(reader),
            Table::list(reader),
            Table::list(reader),
            Table::list(reader)
        )?;
        let mut errors = Vec::new();
        let people = Table::list_optional(reader, &mut errors).await;
        let access = Table::list_optional(reader, &mut errors).await;
        Ok(Self { tokens, secrets, users, settings, people, access, shared_token: Arc::default(), errors })
    }

    pub fn covers_directory(&self) -> bool {
        self.people.is_listed() && self.access.is_listed()
    }

    /// Drops the token, Secret or user that `step` writes, so that nothing more is planned for it.
    pub fn forget(&mut self, step: &Step) {
        match step.collection {
            Collection::TokenCopies => drop(self.tokens.set(&step.name, None)),
            Collection::Secrets => drop(self.secrets.set(&step.name, None)),
            Collection::UserCopies => drop(self.users.set(&step.name, None)),
            _ => {}
        }
    }

    pub fn entry(&self, name: &str) -> TokenEntry {
        let token = self.tokens.get(name).map(|copy| copy.token.clone());
        let user = token.as_ref().and_then(|token| self.users.get(&token.user)).map(|copy| copy.user.clone());
        TokenEntry { token, secret: self.secrets.get(name).map(|copy| copy.secret.clone()), user }
    }

    /// Returns the first problem, if any, of each token that `sync` mirrors.
    pub fn problems(&self, allow_reserved: &[String]) -> impl Iterator<Item = Option<TokenProblem>> {
        let now = Timestamp::now();
        let mirrored =
            self.tokens.iter().filter(|(_, copy)| copy.meta.owner == Manager::Sync && !copy.is_kept);
        mirrored
            .map(move |(name, _)| self.entry(name).validate(allow_reserved, now).err()?.into_iter().next())
    }
}
