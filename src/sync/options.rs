//! The options that apply to every cluster that a process serves.

use super::registration::{InstallationName, Registration};
use crate::resources::rancher::ClusterId;

/// The options of one installation of `sync`.
#[derive(Clone)]
pub struct MirrorOptions {
    pub installation: InstallationName,
    /// Whether the ACE switch is ignored.
    pub always: bool,
    pub omits_directory: bool,
    pub allow_reserved: Vec<String>,
}

impl MirrorOptions {
    pub(super) fn registration(&self, id: &ClusterId) -> Registration {
        Registration::new(&self.installation, id, self.always)
    }
}
