//! Routing a change in Rancher to the clusters and keys that it affects.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use tokio::sync::watch;

use crate::{
    resources::rancher::is_group,
    sync::{
        collection::Collection,
        key::Key,
        queue::Queue,
        record::{ANYWHERE, Heading},
        view::{RancherView, Sides},
    },
};

/// One change, and the clusters that are being mirrored.
pub struct News<'a> {
    pub rancher: &'a RancherView,
    pub inboxes: &'a Inboxes,
    pub name: &'a str,
    pub headings: &'a [Heading<'a>],
}

/// The view and queue of each mirrored cluster, by the cluster's id.
pub type Inboxes = HashMap<Box<str>, Arc<Inbox>>;

impl News<'_> {
    pub fn spread(&self, of: Collection) {
        match of {
            Collection::Tokens | Collection::ExtTokens => self.of_token(),
            Collection::Users | Collection::Attributes => self.of_user(),
            Collection::ClusterBindings | Collection::ProjectBindings => self.of_binding(),
            Collection::GlobalBindings => self.of_global_binding(),
            Collection::GlobalRoles => self.of_rules(),
            Collection::Providers => {
                self.of_provider();
                self.of_rules();
            }
            Collection::Settings | Collection::MaxAge => {
                for inbox in self.inboxes.values() {
                    inbox.queue.push(Key::Debounce);
                }
            }
            Collection::Version => {
                for inbox in self.inboxes.values() {
                    inbox.begin_round();
                }
            }
            _ => {}
        }
    }

    fn of_token(&self) {
        for (cluster, user) in self.headings {
            let Some(inbox) = self.inboxes.get(*cluster) else { continue };
            inbox.queue.push(Key::Token(self.name.into()));
            if !user.is_empty() {
                inbox.queue.push(Key::User((*user).into()));
            }
        }
    }

    /// Queues the provider's tokens whose copies do not match the provider's enabled state.
    fn of_provider(&self) {
        let is_disabled = self.rancher.is_provider_disabled(self.name);
        let ext_tokens = self.rancher.ext_tokens.iter().map(|(name, token)| (name, &token.0));
        for (name, token) in self.rancher.tokens.iter().chain(ext_tokens) {
            if token.provider.as_deref() == Some(self.name)
                && let Some(inbox) = self.inboxes.get(&token.cluster)
                && inbox
                    .sides
                    .downstream
                    .read()
                    .tokens
                    .get(name)
                    .is_some_and(|copy| copy.token.enabled == is_disabled)
            {
                inbox.queue.push(Key::Token(name.into()));
            }
        }
    }

    fn of_user(&self) {
        let attribute = self.rancher.attributes.get(self.name);
        let groups =
            attribute.iter().flat_map(|attribute| &attribute.profile).flat_map(|profile| &profile.groups);
        let clusters = self.rancher.memberships.clusters_of(groups.map(String::as_str).chain([self.name]));
        // Another user's principal may have become ambiguous, or stopped being ambiguous.
        let namesakes = self.headings.iter().flat_map(|principal| self.rancher.users.names_under(*principal));
        let users: BTreeSet<_> = namesakes.chain([self.name]).collect();
        for (id, inbox) in self.inboxes {
            inbox.queue_user(self.name);
            let has_role = clusters.as_ref().is_none_or(|clusters| clusters.contains(id));
            for user in users.iter().filter(|user| has_role && **user == self.name || inbox.has_person(user))
            {
                inbox.queue.push(Key::Person((*user).into()));
            }
        }
    }

    fn of_binding(&self) {
        for &(cluster, subject) in self.headings {
            if let Some(inbox) = self.inboxes.get(cluster) {
                self.of_subject(subject, [inbox]);
            }
            // A subject's first and last role in any cluster affect the access mode `restricted` in every
            // cluster.
            if cluster == ANYWHERE && !self.rancher.memberships.has_several_bindings(subject) {
                let people = self.people_of(subject);
                for inbox in self.inboxes.values() {
                    let present = people.iter().filter(|user| inbox.has_person(user));
                    inbox.queue.push_bulk(present.map(|user| Key::Person((*user).into())));
                }
            }
        }
    }

    fn of_global_binding(&self) {
        for &(role, subject) in self.headings {
            if self.rancher.memberships.global_roles.get(role).is_some() {
                self.of_subject(subject, self.inboxes.values());
            }
        }
    }

    /// Queues the keys that depend on whether a subject has a role in these clusters.
    fn of_subject<'a>(&self, subject: &str, inboxes: impl IntoIterator<Item = &'a Arc<Inbox>>) {
        let people = self.people_of(subject);
        for inbox in inboxes {
            if is_group(subject) {
                // The rules are queued as urgent, so that they take effect at once however many members the
                // group has.
                inbox.queue.push(Key::Access);
                inbox.queue.push_bulk(people.iter().map(|user| Key::Person((*user).into())));
            } else {
                inbox.queue.push(Key::Person(subject.into()));
            }
        }
    }

    fn of_rules(&self) {
        for inbox in self.inboxes.values() {
            inbox.queue.push(Key::Access);
            inbox.queue.push_bulk(inbox.sides.view().directory_keys(true));
        }
    }

    fn people_of<'a>(&'a self, subject: &'a str) -> Vec<&'a str> {
        if is_group(subject) {
            self.rancher.members_of(BTreeSet::from([subject])).collect()
        } else {
            vec![subject]
        }
    }
}

/// One cluster's view and its queue of keys.
pub struct Inbox {
    pub sides: Sides,
    pub queue: Queue,
    /// The number of times that all keys have been requeued. Any downstream change also notifies this
    /// channel.
    rounds: watch::Sender<u64>,
}

impl Inbox {
    pub fn new(sides: Sides) -> Self {
        Self { sides, queue: Queue::default(), rounds: watch::Sender::default() }
    }

    /// Requeues every key for reconciliation.
    pub fn begin_round(&self) {
        self.rounds.send_modify(|rounds| *rounds += 1);
    }

    pub fn round(&self) -> u64 {
        *self.rounds.borrow()
    }

    /// Wakes the tasks that wait in [`Self::until`], so that they evaluate their conditions again.
    pub fn touch(&self) {
        self.rounds.send_modify(|_| {});
    }

    /// Waits for a condition on the downstream cluster or on which collections have been listed.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        let mut rounds = self.rounds.subscribe();
        while !condition() {
            let _ = rounds.changed().await;
        }
    }

    /// Waits for the next list, or the next change in the downstream cluster.
    pub async fn changed(&self) {
        let _ = self.rounds.subscribe().changed().await;
    }

    pub fn forget_evidence(&self) {
        self.sides.downstream.write().evidence = Default::default();
    }

    /// Queues a user and the user's tokens, if the cluster has or should have any of them.
    pub fn queue_user(&self, user: &str) {
        let view = self.sides.view();
        if view.tokens_of(user).next().is_some() || view.downstream.users.get(user).is_some() {
            self.queue.push(Key::User(user.into()));
            self.queue.push_bulk(view.tokens_of(user).map(|token| Key::Token(token.into())));
        }
    }

    pub fn has_person(&self, user: &str) -> bool {
        self.sides.downstream.read().people.get(user).is_some()
    }
}
