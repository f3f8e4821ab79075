//! Reporting a gap, which is a part of a session that could not be recorded.

use std::sync::Arc;

use tracing::warn;

use crate::common::{
    refusal::{Reason, Refusal},
    telemetry::{Counters, LogThrottle},
};

static GAPS: LogThrottle = LogThrottle::per_second(5);

pub(super) const NO_ROOM: &str = "this user's recordings have their share of recording.maxMiB or of its volume, and are \
                                  younger than recording.minAge";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Gap {
    Disk,
    NoRoom,
    Malformed,
    /// A command that goes through a node's proxy to the kubelet.
    NodeProxy,
}

impl Gap {
    pub const ALL: [Self; 4] = [Self::Disk, Self::NoRoom, Self::Malformed, Self::NodeProxy];

    pub fn label(self) -> &'static str {
        match self {
            Self::Disk => "disk",
            Self::NoRoom => "no_room",
            Self::NodeProxy => "node_proxy",
            Self::Malformed => "garbled",
        }
    }
}

/// The reporter of one session's gaps.
#[derive(Clone)]
pub(super) struct Gaps {
    session: Arc<str>,
    is_required: bool,
    counts: Counters,
}

impl Gaps {
    pub fn new(session: &str, is_required: bool, counts: Counters) -> Self {
        Self { session: session.into(), is_required, counts }
    }

    /// Counts and logs a gap. With `recording.required`, returns the refusal that must end the session.
    pub fn report(&self, gap: Gap, cause: &str) -> Option<Refusal> {
        self.counts.inc([gap.label()]);
        if let Some(suppressed) = GAPS.admit() {
            warn!(session = &*self.session, cause, suppressed, "a session cannot be recorded in full");
        }
        let message = format!("the session cannot be recorded, and recording is required: {cause}");
        self.is_required.then(|| Refusal::new(Reason::NotRecorded, message))
    }
}
