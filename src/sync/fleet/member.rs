//! One cluster of a fleet, for as long as Rancher has it.

use std::{future::pending, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

use super::{
    installation::Installation, position::Position, registration::Registration, route::Route,
    withdraw::Withdrawal,
};
use crate::{
    k8s::backoff,
    rancher::ClusterId,
    sync::{
        clusters::Clusters,
        error::SyncError,
        metrics::{Reading, SyncCounters},
        mirror::{FleetShare, Mirror},
        once::Event,
        skip::UNPROVEN,
    },
};

/// How often a kubeconfig that cannot be used is read again.
const RECONNECT: Duration = Duration::from_secs(1);
/// The shortest wait before a withdrawal is tried again.
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// The longest wait before something that failed is tried again, in a cluster that is ours.
const LAST_RETRY: Duration = Duration::from_secs(5);
/// The same, for a cluster that is only being looked into.
const LAST_IDLE_RETRY: Duration = Duration::from_mins(1);
/// How often a cluster whose switch is off is searched for tokens that Rancher left behind.
const SEARCH_INTERVAL: Duration = Duration::from_hours(1);
/// How long a cluster that Rancher has deleted goes on being tried.
const FAREWELL: Duration = Duration::from_mins(10);

pub struct Member {
    pub id: ClusterId,
    pub counters: Arc<SyncCounters>,
    installation: Arc<Installation>,
    backlog_turns: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    clusters: Option<Clusters>,
    mirror: Option<Arc<Mirror>>,
    /// This installation has served the cluster, and has not yet withdrawn from it.
    is_ours: bool,
    /// The last failure to reach it, to register or to withdraw.
    problem: Option<String>,
}

impl Member {
    pub fn new(id: ClusterId, installation: Arc<Installation>, backlog_turns: Arc<Semaphore>) -> Self {
        Self { id, counters: Arc::default(), installation, backlog_turns, state: Mutex::default() }
    }

    pub fn position(&self) -> Option<Position> {
        self.installation.position(&self.id)
    }

    /// Looks after the cluster, until Rancher no longer has it.
    pub async fn run(&self) {
        let routes = &self.installation.routes;
        loop {
            let route = routes.route(&self.id);
            tokio::select! {
                biased;
                () = routes.until_other_than(&self.id, route.as_ref()) => {}
                () = self.run_by(route.as_ref()) => return,
            }
        }
    }

    async fn run_by(&self, route: Option<&Route>) {
        self.state.lock().clusters = None;
        loop {
            let position = self.position();
            self.state.lock().mirror = None;
            self.state.lock().problem = None;
            tokio::select! {
                biased;
                () = self.installation.rancher.until(|| self.position() != position) => {}
                () = self.obey(route, position) => return,
            }
        }
    }

    /// The cluster by `route`. It is kept from one position to the next: Rancher deletes a cluster's credential with it.
    fn connect(&self, route: &Route) -> Result<Clusters, SyncError> {
        let mut state = self.state.lock();
        if let Some(clusters) = &state.clusters {
            return Ok(clusters.clone());
        }
        Ok(state.clusters.insert(self.installation.connect(&self.id, route, self.counters.clone())?).clone())
    }

    /// Does what `position` asks. It ends only for a cluster that is gone.
    async fn obey(&self, route: Option<&Route>, position: Option<Position>) {
        let Some((route, position)) = route.zip(position) else { return pending().await };
        match position {
            Position::Served => Box::pin(self.serve(route)).await,
            Position::Off => loop {
                Box::pin(self.withdraw(route, Position::Off)).await;
                sleep(SEARCH_INTERVAL).await;
            },
            Position::Unselected => {
                Box::pin(self.withdraw(route, Position::Unselected)).await;
                pending().await
            }
            Position::Gone => {
                let is_late =
                    timeout(FAREWELL, Box::pin(self.withdraw(route, Position::Gone))).await.is_err();
                if is_late && self.state.lock().is_ours {
                    warn!(
                        "Rancher has deleted the cluster, and it cannot be reached: its tokens stay until they expire"
                    );
                }
            }
        }
    }

    async fn serve(&self, route: &Route) {
        let clusters = loop {
            match self.connect(route) {
                Ok(clusters) => break clusters,
                Err(error) => self.failed("cannot reach the cluster", &error),
            }
            sleep(RECONNECT).await;
        };
        self.state.lock().problem = None;
        info!("ACE is on: mirroring");
        let Installation { name, rancher, options, .. } = &*self.installation;
        let registration = Registration::new(&clusters, name);
        let share =
            FleetShare { backlog_turns: self.backlog_turns.clone(), registration: registration.key() };
        let mirror =
            Arc::new(Mirror::new(clusters.clone(), rancher.clone(), true, options.always, Some(share)));
        self.state.lock().mirror = Some(mirror.clone());
        tokio::join!(mirror.run(), self.stay_registered(&mirror, &registration));
    }

    async fn stay_registered(&self, mirror: &Mirror, registration: &Registration<'_>) {
        let inbox = &mirror.feed.inbox;
        let stands = || registration.stands_in(&mirror.view().downstream);
        let mut delays = backoff(LAST_RETRY);
        loop {
            inbox.until(|| stands() || mirror.view().downstream.is_plausible(&mirror.feed.clusters)).await;
            self.state.lock().is_ours = true;
            let registered = async {
                if !stands() {
                    self.installation.confirm(&self.id, Position::Served).await?;
                    registration.stand().await?;
                }
                Ok(())
            };
            if let Err(error) = Box::pin(registered).await {
                self.failed("cannot record that this installation serves the cluster", &error);
                sleep(delays.next().unwrap_or(LAST_RETRY)).await;
                continue;
            }
            self.state.lock().problem = None;
            delays = backoff(LAST_RETRY);
            let _ = timeout(LAST_RETRY, inbox.until(stands)).await;
            inbox.until(|| !stands()).await;
        }
    }

    /// Withdraws, and tries again until that has worked.
    async fn withdraw(&self, route: &Route, position: Position) {
        let rancher = &self.installation.rancher;
        rancher.until(|| rancher.view.read().covers_tokens()).await;
        let attempt = async || {
            let clusters = &self.connect(route)?;
            let withdrawal =
                Withdrawal { installation: &self.installation, clusters, position, dry_run: false };
            let is_known = self.state.lock().is_ours;
            if !is_known && withdrawal.is_registered().await? {
                self.state.lock().is_ours = true;
            }
            let is_ours = self.state.lock().is_ours;
            if is_ours {
                info!(
                    position = position.label(),
                    "no longer serving the cluster: removing what was mirrored"
                );
            }
            withdrawal.run(is_ours, &mut log).await
        };
        let mut delays = backoff(LAST_IDLE_RETRY);
        while let Err(error) = attempt().await {
            self.failed("cannot remove what was mirrored", &error);
            let is_ours = self.state.lock().is_ours;
            self.state.lock().clusters.take_if(|_| !is_ours);
            let longest = if is_ours { LAST_RETRY } else { LAST_IDLE_RETRY };
            sleep(delays.next().unwrap_or(longest).clamp(FIRST_RETRY, longest)).await;
        }
        *self.state.lock() = State::default();
    }

    /// Records a failure. It is logged when it is new, and at `warn` only if somebody may suffer from it.
    fn failed(&self, what: &str, error: &SyncError) {
        if matches!(error, SyncError::Outdated) {
            return;
        }
        let is_expected_to_work = self.is_expected_to_work();
        let problem = Some(error.to_string());
        if std::mem::replace(&mut self.state.lock().problem, problem.clone()) != problem
            && is_expected_to_work
        {
            warn!(%error, "{what}; trying again");
        } else {
            debug!(%error, "{what}; trying again");
        }
    }

    /// Whether it is served, or still holds what was mirrored.
    pub fn is_expected_to_work(&self) -> bool {
        self.position() == Some(Position::Served) || self.state.lock().is_ours
    }

    /// Whether changes reach it.
    pub fn is_ready(&self) -> bool {
        let state = self.state.lock();
        let is_mirroring =
            state.mirror.as_ref().map(|mirror| mirror.is_listed() && mirror.problems().is_empty());
        state.problem.is_none() && is_mirroring.unwrap_or(state.is_ours)
    }

    pub fn reading(&self) -> Reading {
        let mirror = self.state.lock().mirror.clone();
        let reading = mirror.map(|mirror| mirror.reading(&self.installation.options.allow_reserved));
        Reading { cluster: Some(self.id.clone()), ..reading.unwrap_or_default() }
    }
}

fn log(event: Event) {
    match event {
        Event::Step(step) => info!(%step, "wrote"),
        Event::Remark(remark) => info!("{remark}"),
        Event::Unproven(count) => {
            warn!(count, "leaving copies that Rancher can no longer revoke: {UNPROVEN}")
        }
        _ => {}
    }
}
