//! The watched copy of every replica's sessions.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    open::OpenSessions,
    session::{Published, Session},
};
use crate::k8s::{Api, ApiError, Decode, Freshness, Presence, Records, Sink};

pub(super) struct SessionTable {
    pub records: Mutex<Records<Published>>,
    pub freshness: Freshness,
    pub open: Arc<OpenSessions>,
}

impl SessionTable {
    /// Ends a session as soon as the request is seen, without waiting for the publisher's next pass.
    fn heed(&self, published: &Published) {
        if let Some(reason) = &published.end {
            self.open.end(&published.session.id, reason);
        }
    }
}

impl Sink for SessionTable {
    type Record = Published;

    fn decoder(&self) -> Arc<Decode<Published>> {
        Arc::new(Published::decode)
    }

    async fn prepare(&self, api: &Api) -> Result<Presence, ApiError> {
        Session::definition().install(api).await?;
        Ok(Presence::Required)
    }

    fn replace(&self, all: Records<Published>) {
        for published in all.values() {
            self.heed(published);
        }
        *self.records.lock() = all;
        self.open.changed.notify_one();
    }

    fn apply(&self, name: &str, record: Option<Published>) {
        match record {
            Some(published) => {
                self.heed(&published);
                self.records.lock().insert(name.into(), Arc::new(published));
            }
            None => drop(self.records.lock().remove(name)),
        }
    }
}
