//! The timestamp on the directory, with which a proxy distinguishes a current directory from an abandoned
//! one.

use jiff::{SignedDuration, Timestamp};

use super::{collection::Collection, copy::Manager, step::Step, view::View};
use crate::resources::rancher::directory::{ACCESS_NAME, Access};

const RENEWAL_INTERVAL: SignedDuration = SignedDuration::from_hours(24);

/// Returns the write that renews the timestamp, if renewal is due and all sources of the directory have been
/// listed. The caller must check that the view is current and that no write to the directory is failing.
pub(super) fn renewal(view: &View, on: bool) -> Option<Step> {
    let is_followed = view.wants_directory(on)
        && view.rancher.memberships.is_available()
        && view.downstream.covers_directory();
    let copy = view
        .downstream
        .access
        .get(ACCESS_NAME)
        .filter(|copy| is_followed && copy.meta.owner == Manager::Sync)?;
    let now = Timestamp::now();
    if copy.spec.as_ref()?.synced_at.is_some_and(|mark| now.duration_since(mark).abs() < RENEWAL_INTERVAL) {
        return None;
    }
    Step::amend(Collection::Access, ACCESS_NAME, &copy.meta, Some(Access::mark(now)))
}
