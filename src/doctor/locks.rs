//! Whether the locks can be read, and whom they stop.

use jiff::Timestamp;

use super::finding::Finding;
use crate::{identity::Claims, k8s::ApiError, locks::LockIndex, util::text::some_of};

pub fn examine(locks: &Result<LockIndex, ApiError>) -> Finding {
    const CHECK: &str = "cluster.locks";
    let locks = match locks {
        Ok(locks) => locks,
        Err(error) => {
            let remedy =
                "let the credential list and watch acelocks.ace-proxy.internal, as the Helm chart's roles do";
            return Finding::fail(CHECK, format!("the locks cannot be read: {error}"), remedy);
        }
    };
    let mut in_force: Vec<_> = locks.in_force(Timestamp::now()).map(|lock| &*lock.name).collect();
    in_force.sort_unstable();
    match in_force[..] {
        [] => Finding::ok(CHECK, "no lock is in force"),
        _ => Finding::ok(CHECK, format!("locks in force: {}", some_of(&in_force))),
    }
}

/// The failure for somebody who would get in but for a lock.
pub fn stopping(
    check: &'static str,
    locks: &LockIndex,
    claims: &Claims,
    token: Option<&str>,
) -> Option<Finding> {
    let lock = locks.find(claims, token, Timestamp::now())?;
    let remedy = format!("if that no longer holds, run `ace-proxy lock delete {}`", lock.name);
    Some(Finding::fail(check, lock.to_string(), remedy))
}
