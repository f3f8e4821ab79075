//! What the watches of both sides keep for one cluster.

use tokio::sync::watch;

use crate::sync::{key::Key, queue::Queue, view::Sides};

/// One cluster's view, and the work that is waiting.
pub struct Inbox {
    pub sides: Sides,
    pub queue: Queue,
    /// Counts the times that everything was to be gone over. It is also touched by any change downstream.
    rounds: watch::Sender<u64>,
}

impl Inbox {
    pub fn new(sides: Sides) -> Self {
        Self { sides, queue: Queue::default(), rounds: watch::Sender::default() }
    }

    /// Has every key gone over again.
    pub fn begin_round(&self) {
        self.rounds.send_modify(|rounds| *rounds += 1);
    }

    pub fn round(&self) -> u64 {
        *self.rounds.borrow()
    }

    /// Has the conditions that are waited for looked at again.
    pub fn touch(&self) {
        self.rounds.send_modify(|_| {});
    }

    /// Waits for a condition on what is listed, or on the downstream cluster.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        let mut rounds = self.rounds.subscribe();
        while !condition() {
            let _ = rounds.changed().await;
        }
    }

    pub fn forget_evidence(&self) {
        self.sides.downstream.write().evidence = Default::default();
    }

    /// Queues what depends on a user, if the cluster has anything of theirs or is to have.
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
