//! The view and the work queue of one cluster, which the watches of both sides update.

use tokio::sync::watch;

use crate::sync::{key::Key, queue::Queue, view::Sides};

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
