//! The background task that keeps the `AceSession` objects in step with this replica's open sessions.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use http::StatusCode;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    open::OpenSessions,
    session::{Published, RENEWAL_INTERVAL, SESSIONS, SILENCE, Session, last_renewals},
};
use crate::{
    apiserver::client::{Api, ApiError, Decode, Freshness, Presence, Records, Sink, follow},
    common::telemetry::LogThrottle,
    resources::rancher::ace::AceApi,
};

const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// The pause after each pass, during which changes accumulate.
const REST: Duration = Duration::from_millis(50);
/// How long the watch may take to show a newly written object before the object counts as deleted.
const ECHO: Duration = Duration::from_secs(2);
/// The number of writes in one pass. The limit keeps a backlog from delaying the heartbeat.
const MAX_WRITES: usize = 64;
const WRITES_IN_FLIGHT: usize = 4;
/// The number of concurrent deletions during shutdown, when time is short.
const WITHDRAWALS_IN_FLIGHT: usize = 32;
/// The maximum age of the watched sessions. No access decision depends on them.
const MAX_AGE: Duration = Duration::from_secs(300);

static FAILURES: LogThrottle = LogThrottle::per_second(1);

pub struct Publisher {
    api: Api,
    table: SessionTable,
    /// This replica's sessions that may be stored, with the time of each one's last write.
    written: Mutex<HashMap<String, Instant>>,
    /// Each replica's last renewal time, and when this replica first saw that value. Other replicas' clocks
    /// are not trusted.
    heard: Mutex<HashMap<String, (Timestamp, Instant)>>,
}

enum SessionWrite {
    Create(Arc<Session>),
    Renew(String),
    Delete(String),
}

impl Publisher {
    pub fn new(ace: &AceApi, open: Arc<OpenSessions>) -> Self {
        let table = SessionTable { records: Mutex::default(), freshness: Freshness::default(), open };
        Self { api: ace.of(SESSIONS), table, written: Mutex::default(), heard: Mutex::default() }
    }

    /// Publishes sessions while ACE is switched on. When `stop` is cancelled, deletes everything that was
    /// published and returns.
    pub async fn run(self, mut is_enabled: watch::Receiver<bool>, stop: CancellationToken) {
        let (_max_age, max_age) = watch::channel(MAX_AGE);
        while stop.run_until_cancelled(is_enabled.wait_for(|&is_on| is_on)).await.is_some_and(|on| on.is_ok())
        {
            let is_over = || stop.is_cancelled() || !*is_enabled.borrow();
            tokio::select! {
                _ = follow(SESSIONS.plural, &self.api, &self.table, &self.table.freshness, max_age.clone()) => {}
                () = self.keep_true(is_over, &stop) => {}
            }
            let writes = self.written.lock().keys().cloned().map(SessionWrite::Delete).collect();
            self.carry_out(writes, WITHDRAWALS_IN_FLIGHT).await;
        }
    }

    /// Reconciles in passes until `is_over`. A pass is never cancelled, because an object could then be
    /// created after its deletion.
    async fn keep_true(&self, is_over: impl Fn() -> bool, stop: &CancellationToken) {
        while !is_over() {
            let freshness = &self.table.freshness;
            if freshness.age(Instant::now()).is_some() && freshness.problem().is_none() {
                let mut writes = self.own_writes();
                writes.extend(self.abandoned().into_iter().map(SessionWrite::Delete));
                if writes.len() > MAX_WRITES {
                    writes.truncate(MAX_WRITES);
                    self.table.open.changed.notify_one();
                }
                let has_failed = !self.carry_out(writes, WRITES_IN_FLIGHT).await;
                sleep(if has_failed { LONGEST_SLEEP } else { REST }).await;
            } else {
                // A heartbeat that was missed while the watch was down does not show that the other replica
                // has stopped.
                self.heard.lock().clear();
            }
            stop.run_until_cancelled(timeout(LONGEST_SLEEP, self.table.open.changed.notified())).await;
        }
    }

    /// Returns the pending writes for this replica's sessions, most urgent first.
    fn own_writes(&self) -> Vec<SessionWrite> {
        let open = self.table.open.all();
        let records = self.table.records.lock();
        let written = self.written.lock();
        let stored =
            written.iter().filter(|(id, _)| open.contains_key(*id) && records.contains_key(id.as_str()));
        let newest = stored.max_by_key(|(_, at)| **at).filter(|(_, at)| at.elapsed() >= RENEWAL_INTERVAL);
        let renewal = newest.map(|(id, _)| SessionWrite::Renew(id.clone()));
        let is_missing =
            |id: &str| !records.contains_key(id) && written.get(id).is_none_or(|at| at.elapsed() > ECHO);
        let missing = open
            .iter()
            .filter(|(id, _)| is_missing(id))
            .map(|(_, session)| SessionWrite::Create(session.clone()));
        let closed = written.keys().filter(|id| !open.contains_key(*id)).cloned().map(SessionWrite::Delete);
        renewal.into_iter().chain(missing).chain(closed).collect()
    }

    /// Returns the stored sessions of replicas whose heartbeat has stopped.
    fn abandoned(&self) -> Vec<String> {
        let records = self.table.records.lock();
        let written = self.written.lock();
        let mut heard = self.heard.lock();
        let renewals = last_renewals(records.values());
        heard.retain(|replica, (renewed_at, _)| renewals.get(replica) == Some(renewed_at));
        for (replica, renewed_at) in renewals {
            heard.entry(replica).or_insert((renewed_at, Instant::now()));
        }
        let is_silent =
            |replica: &String| heard.get(replica).is_some_and(|(_, since)| since.elapsed() > SILENCE);
        let sessions = records.values().map(|published| &published.session);
        let abandoned =
            sessions.filter(|session| is_silent(&session.replica) && !written.contains_key(&session.id));
        abandoned.map(|session| session.id.clone()).collect()
    }

    /// Performs the writes, and returns whether all succeeded.
    async fn carry_out(&self, writes: Vec<SessionWrite>, in_flight: usize) -> bool {
        let outcomes = stream::iter(writes).map(|write| self.write(write)).buffer_unordered(in_flight);
        let failure = outcomes.collect::<Vec<_>>().await.into_iter().find_map(Result::err);
        if let Some(error) = &failure
            && let Some(suppressed) = FAILURES.admit()
        {
            warn!(%error, suppressed, "cannot publish a session, so `session list` may be wrong");
        }
        failure.is_none()
    }

    async fn write(&self, write: SessionWrite) -> Result<(), ApiError> {
        match write {
            SessionWrite::Create(session) => {
                // The write is recorded first, because a write that gets no response may still succeed.
                self.written.lock().insert(session.id.clone(), Instant::now());
                match self.api.create(&session.id, Published::encode(&session)).await {
                    Err(error) if error.is(StatusCode::CONFLICT) => Ok(()),
                    created => created,
                }
            }
            SessionWrite::Renew(id) => {
                self.api.patch(&id, Published::encode_renewal()).await?;
                self.written.lock().insert(id, Instant::now());
                Ok(())
            }
            SessionWrite::Delete(id) => {
                let deleted = self.api.delete(&id, None).await;
                // A forbidden deletion is abandoned, because the list of pending deletions would otherwise
                // grow without bound.
                if deleted.as_ref().err().is_none_or(|error| error.is(StatusCode::FORBIDDEN)) {
                    self.written.lock().remove(&id);
                }
                deleted.map(drop)
            }
        }
    }
}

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
