//! The limits of a budget, and the refusal for each.

use std::sync::LazyLock;

use crate::common::{
    config::Limits,
    refusal::{Reason, Refusal},
    util::os,
};

/// The number of connections that are accepted beyond the limit, so that they can authenticate and then
/// either evict another connection or receive a refusal.
const SURPLUS_CONNECTIONS: usize = 256;

/// The limits of one port.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub connections: usize,
    pub streams: usize,
    pub bytes: usize,
}

/// One of the three limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Connections,
    Streams,
    Bytes,
}

impl Limit {
    pub const ALL: [Self; 3] = [Self::Connections, Self::Streams, Self::Bytes];

    /// Returns the limit's key under `limits`, which is also its label in the metrics.
    pub fn key(self) -> &'static str {
        match self {
            Self::Connections => "maxConnections",
            Self::Streams => "maxStreams",
            Self::Bytes => "memoryBudgetMiB",
        }
    }
}

impl From<&Limits> for Capacity {
    fn from(limits: &Limits) -> Self {
        Self {
            connections: limits.max_connections,
            streams: limits.max_streams,
            bytes: limits.memory_budget_mib << 20,
        }
    }
}

impl Capacity {
    /// Returns how many unauthenticated connections are allowed beside `authenticated` authenticated ones. They
    /// never get more than a quarter of the file descriptors.
    pub(super) fn unauthenticated(&self, authenticated: usize) -> usize {
        static DESCRIPTORS: LazyLock<Option<u64>> = LazyLock::new(os::open_file_limit);
        let room = self.connections.saturating_sub(authenticated) + SURPLUS_CONNECTIONS;
        DESCRIPTORS.map_or(room, |descriptors| room.min(descriptors as usize / 4))
    }

    pub(super) fn refusal(&self, limit: Limit) -> Refusal {
        let (what, amount) = match limit {
            Limit::Connections => ("too many connections", self.connections),
            Limit::Streams => ("too many open watches, logs and tunnels", self.streams),
            Limit::Bytes => {
                ("too much memory is held for open requests and unread replies", self.bytes >> 20)
            }
        };
        let message =
            format!("{what}: the limit is {amount} (limits.{}), and you have your share of it", limit.key());
        Refusal::new(Reason::Overloaded, message)
    }
}
