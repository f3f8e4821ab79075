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
        queue::WorkQueue,
        record::{ANYWHERE, IndexKey},
        view::{RancherView, Sides},
    },
};

/// One change, and the clusters that are being mirrored.
pub struct ChangeRouter<'a> {
    pub rancher: &'a RancherView,
    pub subscribers: &'a Subscribers,
    pub name: &'a str,
    pub index_keys: &'a [IndexKey<'a>],
}

/// The view and queue of each mirrored cluster, by the cluster's id.
pub type Subscribers = HashMap<Box<str>, Arc<ClusterWork>>;

impl ChangeRouter<'_> {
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
                for work_queue in self.subscribers.values() {
                    work_queue.queue.push(Key::Debounce);
                }
            }
            Collection::Version => {
                for work_queue in self.subscribers.values() {
                    work_queue.begin_round();
                }
            }
            _ => {}
        }
    }

    fn of_token(&self) {
        for (cluster, user) in self.index_keys {
            let Some(work_queue) = self.subscribers.get(*cluster) else { continue };
            work_queue.queue.push(Key::Token(self.name.into()));
            if !user.is_empty() {
                work_queue.queue.push(Key::User((*user).into()));
            }
        }
    }

    /// Queues the provider's tokens whose copies do not match the provider's enabled state.
    fn of_provider(&self) {
        let is_disabled = self.rancher.is_provider_disabled(self.name);
        let ext_tokens = self.rancher.ext_tokens.iter().map(|(name, token)| (name, &token.0));
        for (name, token) in self.rancher.tokens.iter().chain(ext_tokens) {
            if token.provider.as_deref() == Some(self.name)
                && let Some(work_queue) = self.subscribers.get(&token.cluster)
                && work_queue
                    .sides
                    .downstream
                    .read()
                    .tokens
                    .get(name)
                    .is_some_and(|copy| copy.token.enabled == is_disabled)
            {
                work_queue.queue.push(Key::Token(name.into()));
            }
        }
    }

    fn of_user(&self) {
        let attribute = self.rancher.attributes.get(self.name);
        let groups =
            attribute.iter().flat_map(|attribute| &attribute.profile).flat_map(|profile| &profile.groups);
        let clusters = self.rancher.memberships.clusters_of(groups.map(String::as_str).chain([self.name]));
        // Another user's principal may have become ambiguous, or stopped being ambiguous.
        let namesakes =
            self.index_keys.iter().flat_map(|principal| self.rancher.users.names_under(*principal));
        let users: BTreeSet<_> = namesakes.chain([self.name]).collect();
        for (id, work_queue) in self.subscribers {
            work_queue.queue_user(self.name);
            let has_role = clusters.as_ref().is_none_or(|clusters| clusters.contains(id));
            for user in
                users.iter().filter(|user| has_role && **user == self.name || work_queue.has_person(user))
            {
                work_queue.queue.push(Key::Person((*user).into()));
            }
        }
    }

    fn of_binding(&self) {
        for &(cluster, subject) in self.index_keys {
            if let Some(work_queue) = self.subscribers.get(cluster) {
                self.of_subject(subject, [work_queue]);
            }
            // A subject's first and last role in any cluster affect the access mode `restricted` in every
            // cluster.
            if cluster == ANYWHERE && !self.rancher.memberships.has_several_bindings(subject) {
                let people = self.people_of(subject);
                for work_queue in self.subscribers.values() {
                    let present = people.iter().filter(|user| work_queue.has_person(user));
                    work_queue.queue.push_bulk(present.map(|user| Key::Person((*user).into())));
                }
            }
        }
    }

    fn of_global_binding(&self) {
        for &(role, subject) in self.index_keys {
            if self.rancher.memberships.global_roles.get(role).is_some() {
                self.of_subject(subject, self.subscribers.values());
            }
        }
    }

    /// Queues the keys that depend on whether a subject has a role in these clusters.
    fn of_subject<'a>(&self, subject: &str, subscribers: impl IntoIterator<Item = &'a Arc<ClusterWork>>) {
        let people = self.people_of(subject);
        for work_queue in subscribers {
            if is_group(subject) {
                // The rules are queued as urgent, so that they take effect at once however many members the
                // group has.
                work_queue.queue.push(Key::Access);
                work_queue.queue.push_bulk(people.iter().map(|user| Key::Person((*user).into())));
            } else {
                work_queue.queue.push(Key::Person(subject.into()));
            }
        }
    }

    fn of_rules(&self) {
        for work_queue in self.subscribers.values() {
            work_queue.queue.push(Key::Access);
            work_queue.queue.push_bulk(work_queue.sides.view().directory_keys(true));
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
pub struct ClusterWork {
    pub sides: Sides,
    pub queue: WorkQueue,
    /// The number of times that all keys have been requeued. Any downstream change also notifies this
    /// channel.
    rounds: watch::Sender<u64>,
}

impl ClusterWork {
    pub fn new(sides: Sides) -> Self {
        Self { sides, queue: WorkQueue::default(), rounds: watch::Sender::default() }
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

    pub fn reset(&self) {
        self.sides.downstream.write().shared_token = Default::default();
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
