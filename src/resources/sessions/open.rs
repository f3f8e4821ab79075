//! The open sessions of this replica. Opening or closing a session only takes a mutex, and never waits for
//! the apiserver.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

use super::session::Session;
use crate::common::refusal::{Reason, Refusal};

#[derive(Default)]
pub struct OpenSessions {
    open: Mutex<HashMap<String, Arc<OpenSession>>>,
    pub(super) changed: Notify,
}

struct OpenSession {
    session: Arc<Session>,
    end: SetOnce<Refusal>,
}

/// A guard that keeps a session in the list until the guard is dropped.
pub struct SessionGuard {
    entry: Arc<OpenSession>,
    sessions: Arc<OpenSessions>,
}

impl OpenSessions {
    pub fn list(self: &Arc<Self>, session: Session) -> SessionGuard {
        let entry = Arc::new(OpenSession { session: Arc::new(session), end: SetOnce::new() });
        self.open.lock().insert(entry.session.id.clone(), entry.clone());
        self.changed.notify_one();
        SessionGuard { entry, sessions: self.clone() }
    }

    pub(super) fn all(&self) -> HashMap<String, Arc<Session>> {
        self.open.lock().iter().map(|(id, entry)| (id.clone(), entry.session.clone())).collect()
    }

    /// Ends a session, if it belongs to this replica.
    pub(super) fn end(&self, id: &str, reason: &str) {
        let Some(entry) = self.open.lock().get(id).cloned() else { return };
        let separator = if reason.is_empty() { "" } else { ": " };
        let message = format!("an administrator ended this session{separator}{reason}");
        let _ = entry.end.set(Refusal::new(Reason::SessionEnded, message));
    }
}

impl SessionGuard {
    /// Waits until an administrator asks for the session to end.
    pub async fn ended(&self) -> Refusal {
        self.entry.end.wait().await.clone()
    }
}

impl Drop for SessionGuard {
    fn drop(&mut self) {
        self.sessions.open.lock().remove(&self.entry.session.id);
        self.sessions.changed.notify_one();
    }
}
