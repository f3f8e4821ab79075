//! A history of tokens and of requests made with them, and what it may not hold.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The `limits.maxCacheAge` of the replicas: no answer may rest on older facts.
pub const MAX_CACHE_AGE: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The request was forwarded, whatever then came of it.
    Admitted,
    Unauthorized,
    /// The replica said that it cannot tell, which is never wrong.
    Unavailable,
}

/// A write that made a token work, or stop working.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub works: bool,
    pub began: Instant,
    /// From when every answer must follow it.
    pub binds: Instant,
}

#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub replica: usize,
    pub token: usize,
    pub sent: Instant,
    pub answered: Instant,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct History {
    /// Each token's changes, oldest first.
    pub changes: Vec<Vec<Change>>,
    pub probes: Vec<Probe>,
}

impl History {
    pub fn works(&self, token: usize) -> bool {
        self.changes[token].last().unwrap().works
    }

    /// The last outcome for each replica and token, among the probes sent after `moment`.
    pub fn latest_since(&self, moment: Instant) -> HashMap<(usize, usize), Outcome> {
        let recent = self.probes.iter().filter(|probe| probe.sent > moment);
        recent.map(|probe| ((probe.replica, probe.token), probe.outcome)).collect()
    }

    /// The probes that had only one right answer, with that answer.
    pub fn decided(&self) -> impl Iterator<Item = (&Probe, Outcome)> {
        self.probes.iter().filter_map(|probe| {
            let last = self.changes[probe.token].iter().rfind(|change| change.began <= probe.answered)?;
            (last.binds <= probe.sent).then_some((probe, right_outcome(last.works)))
        })
    }

    /// The wrong admissions and the wrong 401s.
    pub fn violations(&self) -> Vec<Probe> {
        let wrong =
            self.decided().filter(|(probe, right)| ![*right, Outcome::Unavailable].contains(&probe.outcome));
        wrong.map(|(probe, _)| *probe).collect()
    }
}

pub fn right_outcome(works: bool) -> Outcome {
    if works { Outcome::Admitted } else { Outcome::Unauthorized }
}

#[test]
fn the_checker_finds_a_late_admission_and_an_early_401() {
    let start = Instant::now();
    let at = |seconds| start + Duration::from_secs(seconds);
    let changes = vec![vec![
        Change { works: true, began: at(0), binds: at(1) },
        Change { works: false, began: at(10), binds: at(15) },
    ]];
    let probes = [2, 12, 16].into_iter().flat_map(|second| {
        [Outcome::Admitted, Outcome::Unauthorized, Outcome::Unavailable].map(|outcome| Probe {
            replica: 0,
            token: 0,
            sent: at(second),
            answered: at(second),
            outcome,
        })
    });
    let found = History { changes, probes: probes.collect() }.violations();
    let found: Vec<_> = found.iter().map(|probe| (probe.sent, probe.outcome)).collect();
    assert_eq!(found, [(at(2), Outcome::Unauthorized), (at(16), Outcome::Admitted)]);
}
