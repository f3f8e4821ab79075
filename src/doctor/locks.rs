//! Checking whether the locks can be read, and whom they match.

use jiff::Timestamp;

use super::finding::Finding;
use crate::{
    common::{identity::Claims, util::text::some_of},
    resources::{
        locks,
        locks::{CredentialFacts, KnownNames, Lock, LockIndex},
        rancher::ace::{AceApi, People},
    },
};

const CHECK: &str = "cluster.locks";

/// The locks of a cluster, and the users that they may name.
#[derive(Default)]
pub struct ClusterLocks {
    index: LockIndex,
    people: People,
}

impl ClusterLocks {
    /// Reads the locks, and checks each one that has not expired.
    pub async fn examine(ace: &AceApi) -> (Self, Vec<Finding>) {
        let index = match locks::list(ace).await {
            Ok(index) => index,
            Err(error) => {
                let remedy = "let the credential list and watch acelocks.ace-proxy.internal, as the Helm chart's roles do";
                let finding = Finding::fail(CHECK, format!("the locks cannot be read: {error}"), remedy);
                return (Self::default(), vec![finding]);
            }
        };
        let mut in_force: Vec<_> = index.in_force(Timestamp::now()).collect();
        if in_force.is_empty() {
            return (Self::default(), vec![Finding::ok(CHECK, "no lock is in force")]);
        }
        in_force.sort_unstable_by_key(|lock| &lock.name);
        let names: Vec<_> = in_force.iter().map(|lock| &*lock.name).collect();
        let mut findings = vec![Finding::ok(CHECK, format!("locks in force: {}", some_of(&names)))];
        let known = KnownNames::read(ace).await;
        let mut unmatched = Vec::new();
        let mut unreadable = None;
        for lock in in_force {
            findings.extend(lock.defect.map(|defect| {
                Finding::warn(CHECK, format!("the lock {}: {defect}", lock.name), "correct that lock")
            }));
            match known.matches(&lock.target, lock.is_exact).await {
                Ok(true) => {}
                Ok(false) => unmatched.push(format!("{} on {}", lock.name, lock.target)),
                Err(error) => unreadable = Some(error),
            }
        }
        if !unmatched.is_empty() {
            let message = format!("these locks match nobody who is known here: {}", some_of(&unmatched));
            let remedy = "correct each name, unless it is one from a JWT or a certificate";
            findings.push(Finding::warn(CHECK, message, remedy));
        }
        findings.extend(unreadable.map(|error| {
            let message = format!("cannot tell whether each lock matches somebody: {error}");
            Finding::warn(CHECK, message, "run `ace-proxy lock list` with a credential that may read that")
        }));
        (Self { index, people: known.people }, findings)
    }

    pub fn has_any(&self) -> bool {
        self.index.in_force(Timestamp::now()).next().is_some()
    }

    /// Returns the lock that applies to the user with these `claims`, or to this `credential`.
    pub fn find(&self, claims: &Claims, credential: CredentialFacts<'_>) -> Option<&Lock> {
        self.index
            .find(claims, credential, |user| self.people.records(user), Timestamp::now())
            .map(AsRef::as_ref)
    }

    /// Returns the failure for a user whom only a lock keeps out.
    pub fn stopping(
        &self,
        check: &'static str,
        claims: &Claims,
        credential: CredentialFacts<'_>,
    ) -> Option<Finding> {
        let lock = self.find(claims, credential)?;
        let remedy = format!("if that no longer holds, run `ace-proxy lock delete {}`", lock.name);
        Some(Finding::fail(check, lock.to_string(), remedy))
    }
}
