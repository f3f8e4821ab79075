//! Printing the result of one pass of `sync`.

use super::output::print;
use crate::{
    rancher::ClusterId,
    sync::{Event, UNPROVEN},
};

#[derive(Default)]
pub struct Tally {
    dry_run: bool,
    active: usize,
    inactive: usize,
    skipped: usize,
    writes: usize,
    failed: usize,
    print_error: Option<anyhow::Error>,
}

impl Tally {
    pub fn new(dry_run: bool) -> Self {
        Self { dry_run, ..Self::default() }
    }

    /// Counts an event and prints its line. The line starts with the cluster's id if there are several
    /// clusters.
    pub fn record(&mut self, cluster: Option<&ClusterId>, event: Event) {
        match event {
            Event::AceIsOff | Event::Remark(_) | Event::Unproven(_) => {}
            Event::Crd(_) | Event::Step(_) => self.writes += 1,
            Event::Active => self.active += 1,
            Event::Inactive => self.inactive += 1,
            Event::Skipped(..) => self.skipped += 1,
            Event::Failed(..) | Event::PassFailed(_) => self.failed += 1,
        }
        if let Some(line) = self.line(event)
            && self.print_error.is_none()
        {
            let prefix = cluster.map(|id| format!("{id}: ")).unwrap_or_default();
            self.print_error = print(&format!("{prefix}{line}\n")).err();
        }
    }

    fn line(&self, event: Event) -> Option<String> {
        let would = if self.dry_run { "would " } else { "" };
        Some(match event {
            Event::AceIsOff => "ACE is off in Rancher, so nothing is mirrored (--always ignores that)".into(),
            Event::Remark(remark) => remark,
            Event::Unproven(count) => {
                format!("leave {count} of Rancher's copies that it can no longer revoke: {UNPROVEN}")
            }
            Event::Crd(kind) => format!("{would}install the CRD for {kind}"),
            Event::Step(step) => format!("{would}{step}"),
            Event::Active | Event::Inactive => return None,
            Event::Skipped(key, reason) => format!("skip {key}: {reason}"),
            Event::Failed(key, error) => format!("failed on {key}: {error}"),
            Event::PassFailed(error) => format!("failed: {error}"),
        })
    }

    /// Prints the totals. A skipped token does not count as a failure, because a retry would not help.
    pub fn finish(self) -> anyhow::Result<()> {
        let Self { dry_run, active, inactive, skipped, writes, failed, print_error } = self;
        if let Some(error) = print_error {
            return Err(error);
        }
        if inactive > 0 {
            print(&format!(
                "mirrored, but refused by the proxy (`ace-proxy token list` says why): {inactive}\n"
            ))?;
        }
        let writes_are = if dry_run { "due" } else { "made" };
        print(&format!("tokens: {active} mirrored, {skipped} skipped; writes: {writes} {writes_are}\n"))?;
        anyhow::ensure!(failed == 0, "the mirror is not up to date: {failed} failed");
        Ok(())
    }
}
