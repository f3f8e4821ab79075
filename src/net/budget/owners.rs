//! The owners of connections and streams. The usage of each owner determines what is evicted first.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    backpressure::Pauses,
    limits::{Capacity, Limit},
    usage::{Balance, Meter, Share},
};
use crate::common::{identity::Name, util::text::abridged};

/// A user or client that owns connections and streams, and that shares the limits with other owners.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    User(Name),
    /// A client that has no user name, such as an apiserver that calls the webhook.
    Address(IpAddr),
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {}", abridged(name.as_str())),
            Self::Address(address) => write!(f, "address {address}"),
        }
    }
}

/// The sort key of an owner's streams. The stream with the greatest key is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamKey {
    /// Whether the client can resume the stream, as it can a watch but not a shell.
    pub is_resumable: bool,
    /// An id that is higher for a newer stream.
    pub id: u64,
}

struct Holding {
    bytes: Share,
    pauses: Arc<Pauses>,
    connections: BTreeMap<u64, Arc<Balance>>,
    streams: BTreeSet<StreamKey>,
}

impl Holding {
    fn amount(&self, limit: Limit) -> usize {
        match limit {
            Limit::Connections => self.connections.len(),
            Limit::Streams => self.streams.len(),
            Limit::Bytes => self.bytes.load(Relaxed),
        }
    }
}

pub(super) struct Ledger {
    pub capacity: Capacity,
    /// The unauthenticated connections, oldest first.
    strangers: BTreeMap<u64, Arc<Balance>>,
    /// The unauthenticated connections that have used more memory than authentication normally needs.
    heavy: BTreeSet<u64>,
    holdings: HashMap<Holder, Holding>,
    /// The owner of each authenticated connection.
    owners: HashMap<u64, Holder>,
    streams: usize,
    last_id: u64,
}

impl Ledger {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            strangers: BTreeMap::new(),
            heavy: BTreeSet::new(),
            holdings: HashMap::new(),
            owners: HashMap::new(),
            streams: 0,
            last_id: 0,
        }
    }

    pub fn strangers(&self) -> usize {
        self.strangers.len()
    }

    pub fn logged_in(&self) -> usize {
        self.owners.len()
    }

    pub fn streams(&self) -> usize {
        self.streams
    }

    pub fn held_by(&self, holder: &Holder, limit: Limit) -> usize {
        self.holdings.get(holder).map_or(0, |holding| holding.amount(limit))
    }

    /// Returns the owner who uses the most of `limit`, and the amount.
    pub fn greatest(&self, limit: Limit) -> Option<(Holder, usize)> {
        let (holder, holding) = self.holdings.iter().max_by_key(|(_, holding)| holding.amount(limit))?;
        Some((holder.clone(), holding.amount(limit)))
    }

    pub fn add_stranger(&mut self, meter: &Meter) -> Arc<Balance> {
        self.last_id += 1;
        let balance = Arc::new(Balance::new(self.last_id, meter.strangers.clone()));
        self.strangers.insert(balance.id, balance.clone());
        balance
    }

    pub fn mark_heavy(&mut self, id: u64) {
        if self.strangers.contains_key(&id) {
            self.heavy.insert(id);
        }
    }

    /// Returns the unauthenticated connection to close first. Those that use much memory come first, because
    /// they could otherwise displace the others before the others authenticate.
    pub fn first_stranger(&self, limit: Limit) -> Option<Arc<Balance>> {
        let heavy =
            self.heavy.first().filter(|_| limit == Limit::Bytes).and_then(|id| self.strangers.get(id));
        heavy.or_else(|| self.strangers.values().next()).cloned()
    }

    /// Returns the connection of `holder` to evict first: the largest if memory is short, and otherwise the
    /// least busy.
    pub fn first_connection(&self, holder: &Holder, limit: Limit) -> Option<Arc<Balance>> {
        let connections = self.holdings.get(holder)?.connections.values();
        match limit {
            Limit::Bytes => connections.max_by_key(|balance| balance.bytes()).cloned(),
            _ => connections.min_by_key(|balance| balance.charges()).cloned(),
        }
    }

    pub fn first_stream(&self, holder: &Holder) -> Option<StreamKey> {
        self.holdings.get(holder)?.streams.last().copied()
    }

    /// Assigns an unauthenticated connection to `holder`.
    pub fn log_in(&mut self, id: u64, holder: &Holder, meter: &Meter) {
        let Some(balance) = self.strangers.remove(&id) else { return };
        self.heavy.remove(&id);
        self.owners.insert(id, holder.clone());
        let holding = self.holding(holder);
        balance.move_to(Some(holding.bytes.clone()), meter);
        balance.pauses.get_or_init(|| holding.pauses.clone());
        balance.is_logged_in.store(true, Relaxed);
        balance.logged_in.notify_waiters();
        holding.connections.insert(id, balance);
    }

    /// Stops counting a connection, and returns whether the connection was still counted.
    pub fn remove(&mut self, balance: &Balance, meter: &Meter) -> bool {
        balance.move_to(None, meter);
        self.heavy.remove(&balance.id);
        match self.owners.remove(&balance.id) {
            Some(owner) => {
                self.take_from(&owner, |holding| holding.connections.remove(&balance.id).is_some())
            }
            None => self.strangers.remove(&balance.id).is_some(),
        }
    }

    pub fn add_stream(&mut self, holder: &Holder, key: StreamKey) {
        self.holding(holder).streams.insert(key);
        self.streams += 1;
    }

    pub fn remove_stream(&mut self, holder: &Holder, key: StreamKey) {
        self.streams -= usize::from(self.take_from(holder, |holding| holding.streams.remove(&key)));
    }

    fn holding(&mut self, holder: &Holder) -> &mut Holding {
        self.holdings.entry(holder.clone()).or_insert_with(|| Holding {
            bytes: Share::default(),
            pauses: Arc::new(Pauses::new(self.capacity.bytes)),
            connections: BTreeMap::new(),
            streams: BTreeSet::new(),
        })
    }

    fn take_from(&mut self, holder: &Holder, take: impl FnOnce(&mut Holding) -> bool) -> bool {
        let Some(holding) = self.holdings.get_mut(holder) else { return false };
        let was_held = take(holding);
        if holding.connections.is_empty() && holding.streams.is_empty() {
            self.holdings.remove(holder);
        }
        was_held
    }
}
