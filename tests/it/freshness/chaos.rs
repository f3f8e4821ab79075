//! A seeded run of writes and faults over two apiservers and two replicas, whose history is then checked.
//!
//! By default each kind of fault comes once. `ACE_TEST_SEED` and `ACE_TEST_FAULTS` choose another run, or a longer one.

use std::{
    ops::Range,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::json;

use super::checker::{Change, History, MAX_CACHE_AGE, Outcome, Probe, right_outcome};
use crate::support::*;

const REPLICAS: usize = 2;
const PROBERS_FOR_EACH: usize = 2;
/// Keeps the probes within a replica's budget for lookups.
const PROBE_INTERVAL: Duration = Duration::from_millis(150);
/// How many of the newest tokens are in play.
const IN_PLAY: usize = 10;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Partition,
    Freeze,
    Restart,
    Restore,
    PartitionBoth,
    LateEvents,
    LostEvents,
}

const FAULTS: [Fault; 7] = [
    Fault::Partition,
    Fault::Freeze,
    Fault::Restart,
    Fault::Restore,
    Fault::PartitionBoth,
    Fault::LateEvents,
    Fault::LostEvents,
];

#[derive(Default)]
struct Records {
    logins: Vec<Login>,
    history: History,
    is_over: bool,
}

impl Records {
    fn in_play(&self) -> Range<usize> {
        self.logins.len().saturating_sub(IN_PLAY)..self.logins.len()
    }

    /// Notes a change that has begun, and does not bind until it is [finished](Self::finish).
    fn begin(&mut self, token: usize, works: bool) {
        let began = Instant::now();
        self.history.changes[token].push(Change { works, began, binds: began + *TIMEOUT * 100 });
    }

    fn finish(&mut self, token: usize) {
        self.history.changes[token].last_mut().unwrap().binds = Instant::now() + MAX_CACHE_AGE;
    }
}

struct Run<'a> {
    space: &'a Space,
    apiservers: Balanced,
    records: &'a Mutex<Records>,
    dice: Dice,
}

impl Run<'_> {
    fn suffer(&mut self, fault: Fault) {
        let member = self.dice.below(2);
        self.write();
        match fault {
            Fault::Partition => self.apiservers.members[member].lose_etcd(),
            Fault::Freeze => self.apiservers.members[member].process.signal(Signal::STOP),
            Fault::Restart => self.apiservers.restart(member),
            Fault::Restore => self.restore(),
            Fault::LateEvents => self.revoke_with_events_held(LateEvents::release),
            Fault::LostEvents => self.revoke_with_events_held(LateEvents::lose),
            Fault::PartitionBoth => {
                for member in &self.apiservers.members {
                    member.lose_etcd();
                }
            }
        }
        self.write();
        match fault {
            Fault::PartitionBoth => self.await_outcomes(|_| Outcome::Unavailable),
            _ => self.await_outcomes(right_outcome),
        }
        for member in &self.apiservers.members {
            member.recover();
        }
        if matches!(fault, Fault::LostEvents) {
            // Only a restart repairs a watch cache.
            for member in 0..self.apiservers.members.len() {
                self.apiservers.restart(member);
            }
        }
        self.await_outcomes(right_outcome);
    }

    fn write(&mut self) {
        for _ in 0..2 {
            self.create();
        }
        for _ in 0..=self.dice.below(2) {
            self.revoke();
        }
    }

    fn create(&self) {
        let began = Instant::now();
        let login = self.space.login();
        let mut records = self.records.lock().unwrap();
        records.logins.push(login);
        // A new token must work at once, however far behind a cache is.
        records.history.changes.push(vec![Change { works: true, began, binds: Instant::now() }]);
    }

    fn revoke(&mut self) {
        let mut records = self.records.lock().unwrap();
        let working: Vec<_> = records.in_play().filter(|&token| records.history.works(token)).collect();
        let token = working[self.dice.below(working.len())];
        records.begin(token, false);
        let Login { name, user, .. } = &records.logins[token];
        let space = self.space;
        let off = json!({"enabled": false});
        match self.dice.below(4) {
            0 => space.cluster.delete(&space.token_path(name)),
            1 => space.cluster.delete(&space.core(&format!("secrets/{name}"))),
            2 => space.cluster.patch(&space.token_path(name), off),
            _ => space.cluster.patch(&space.user_path(user), off),
        };
        records.finish(token);
    }

    /// Revokes tokens while no apiserver hears of it, and waits until they are refused before it calls `end`.
    fn revoke_with_events_held(&mut self, end: fn(&LateEvents)) {
        self.await_outcomes(right_outcome);
        for member in &self.apiservers.members {
            member.events.hold(&self.space.name);
        }
        self.revoke();
        self.await_outcomes(right_outcome);
        // An apiserver watches a custom resource only once it has been asked for one.
        assert!(self.apiservers.members.iter().any(|member| member.events.held() > 0), "no event was held");
        for member in &self.apiservers.members {
            end(&member.events);
        }
    }

    /// Backs etcd up, writes on, and goes back. That revokes the newer tokens, and undoes the newer revocations.
    fn restore(&mut self) {
        let cluster = &self.space.cluster;
        let backup = cluster.etcd.back_up();
        let then = self.working();
        self.write();
        let highest = cluster.write_past(cluster.write_past(0) + 100);
        self.await_outcomes(right_outcome);
        let now = self.working();
        let changed: Vec<_> =
            (0..now.len()).filter(|&token| now[token] != (then.get(token) == Some(&true))).collect();
        for &token in &changed {
            self.records.lock().unwrap().begin(token, !now[token]);
        }
        let catches_up = self.dice.below(2) == 0;
        self.apiservers.restore(&backup, || {
            if catches_up {
                cluster.write_past(highest + 50);
            }
        });
        for token in changed {
            self.records.lock().unwrap().finish(token);
        }
    }

    fn working(&self) -> Vec<bool> {
        let records = self.records.lock().unwrap();
        (0..records.logins.len()).map(|token| records.history.works(token)).collect()
    }

    /// Waits until every replica gives each token in play the outcome that follows from whether it works.
    fn await_outcomes(&self, expected: fn(bool) -> Outcome) {
        let since = Instant::now();
        let outstanding = || {
            let records = self.records.lock().unwrap();
            let latest = records.history.latest_since(since);
            let pairs =
                (0..REPLICAS).flat_map(|replica| records.in_play().map(move |token| (replica, token)));
            let seen = pairs.map(|pair| (pair, latest.get(&pair).copied()));
            seen.filter(|&((_, token), seen)| seen != Some(expected(records.history.works(token))))
                .collect::<Vec<_>>()
        };
        eventually_eq("the replicas agree", outstanding, []);
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.records.lock().unwrap_or_else(|poisoned| poisoned.into_inner()).is_over = true;
    }
}

fn probe(replica: usize, proxy: &Endpoint, records: &Mutex<Records>, first: usize) {
    for turn in first.. {
        thread::sleep(PROBE_INTERVAL);
        let (token, bearer) = {
            let records = records.lock().unwrap();
            if records.is_over {
                return;
            }
            let Some(token) = records.in_play().cycle().nth(turn % IN_PLAY) else { continue };
            (token, records.logins[token].token.clone())
        };
        let sent = Instant::now();
        let reply = proxy.get("/version", &bearer);
        let answered = Instant::now();
        let outcome = match reply.status {
            401 => Outcome::Unauthorized,
            503 if reply.text.contains("ace-proxy: ") => Outcome::Unavailable,
            0 => panic!("no answer: {reply:?}"),
            _ => Outcome::Admitted,
        };
        records.lock().unwrap().history.probes.push(Probe { replica, token, sent, answered, outcome });
    }
}

#[test]
fn no_fault_lets_a_revoked_token_in_or_turns_a_good_one_away() {
    let seed = setting("ACE_TEST_SEED", 1);
    let cluster = Cluster::start(&[]);
    cluster.define_ace();
    let space = cluster.space();
    let apiservers = Balanced::start(&cluster, 2);
    let mut settings = apiservers.as_upstream();
    settings["limits"] =
        json!({"maxCacheAge": format!("{}s", MAX_CACHE_AGE.as_secs()), "responseTimeout": "1s"});
    let proxies = [(); REPLICAS].map(|()| Proxy::start(&space, settings.clone()));
    let records = Mutex::new(Records::default());
    thread::scope(|scope| {
        for (replica, proxy) in proxies.iter().enumerate() {
            for prober in 0..PROBERS_FOR_EACH {
                let records = &records;
                scope.spawn(move || probe(replica, proxy, records, prober * IN_PLAY / PROBERS_FOR_EACH));
            }
        }
        let mut run = Run { space: &space, apiservers, records: &records, dice: Dice::new(seed) };
        let mut deck = Vec::new();
        for _ in 0..setting("ACE_TEST_FAULTS", FAULTS.len()) {
            if deck.is_empty() {
                deck = FAULTS.to_vec();
            }
            let fault = deck.swap_remove(run.dice.below(deck.len()));
            let started = Instant::now();
            run.suffer(fault);
            println!("{fault:?}: {:.0?}", started.elapsed());
        }
    });

    let history = records.into_inner().unwrap().history;
    let violations = history.violations();
    assert!(violations.is_empty(), "seed {seed}: {violations:#?}");
    for outcome in [Outcome::Admitted, Outcome::Unauthorized] {
        let count = history.decided().filter(|(probe, _)| probe.outcome == outcome).count();
        println!("{outcome:?}, and rightly: {count} of {} probes", history.probes.len());
        assert!(count > 0, "the run decided nothing");
    }
}
