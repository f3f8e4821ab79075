//! The owners of connections and streams. The usage of each owner determines what is evicted first.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    net::IpAddr,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    backpressure::BackpressurePermits,
    limits::{Capacity, Limit},
    usage::{ConnectionUsage, PortUsage, Share},
};
use crate::common::{identity::Name, util::text::abridged};

/// A user or client that owns connections and streams, and that shares the limits with other owners.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    User(Name),
    /// A client that has no user name, such as an apiserver that calls the webhook.
    Address(IpAddr),
}

impl fmt::Display for Owner {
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

struct OwnerUsage {
    bytes: Share,
    permits: Arc<BackpressurePermits>,
    connections: BTreeMap<u64, Arc<ConnectionUsage>>,
    streams: BTreeSet<StreamKey>,
}

impl OwnerUsage {
    fn amount(&self, limit: Limit) -> usize {
        match limit {
            Limit::Connections => self.connections.len(),
            Limit::Streams => self.streams.len(),
            Limit::Bytes => self.bytes.load(Relaxed),
        }
    }
}

pub(super) struct Owners {
    pub capacity: Capacity,
    /// The unauthenticated connections, oldest first.
    unauthenticated: BTreeMap<u64, Arc<ConnectionUsage>>,
    /// The unauthenticated connections that have used more memory than authentication normally needs.
    heavy: BTreeSet<u64>,
    usages: HashMap<Owner, OwnerUsage>,
    /// The owner of each authenticated connection.
    owners: HashMap<u64, Owner>,
    streams: usize,
    last_id: u64,
}

impl Owners {
    pub fn new(capacity: Capacity) -> Self {
        Self {
            capacity,
            unauthenticated: BTreeMap::new(),
            heavy: BTreeSet::new(),
            usages: HashMap::new(),
            owners: HashMap::new(),
            streams: 0,
            last_id: 0,
        }
    }

    pub fn unauthenticated(&self) -> usize {
        self.unauthenticated.len()
    }

    pub fn authenticated(&self) -> usize {
        self.owners.len()
    }

    pub fn streams(&self) -> usize {
        self.streams
    }

    pub fn held_by(&self, owner: &Owner, limit: Limit) -> usize {
        self.usages.get(owner).map_or(0, |usage| usage.amount(limit))
    }

    /// Returns the owner who uses the most of `limit`, and the amount.
    pub fn greatest(&self, limit: Limit) -> Option<(Owner, usize)> {
        let (owner, usage) = self.usages.iter().max_by_key(|(_, usage)| usage.amount(limit))?;
        Some((owner.clone(), usage.amount(limit)))
    }

    pub fn add_unauthenticated(&mut self, meter: &PortUsage) -> Arc<ConnectionUsage> {
        self.last_id += 1;
        let balance = Arc::new(ConnectionUsage::new(self.last_id, meter.unauthenticated.clone()));
        self.unauthenticated.insert(balance.id, balance.clone());
        balance
    }

    pub fn mark_heavy(&mut self, id: u64) {
        if self.unauthenticated.contains_key(&id) {
            self.heavy.insert(id);
        }
    }

    /// Returns the unauthenticated connection to close first. Those that use much memory come first, because
    /// they could otherwise displace the others before the others authenticate.
    pub fn oldest_unauthenticated(&self, limit: Limit) -> Option<Arc<ConnectionUsage>> {
        let heavy =
            self.heavy.first().filter(|_| limit == Limit::Bytes).and_then(|id| self.unauthenticated.get(id));
        heavy.or_else(|| self.unauthenticated.values().next()).cloned()
    }

    /// Returns the connection of `owner` to evict first: the largest if memory is short, and otherwise the
    /// least busy.
    pub fn first_connection(&self, owner: &Owner, limit: Limit) -> Option<Arc<ConnectionUsage>> {
        let connections = self.usages.get(owner)?.connections.values();
        match limit {
            Limit::Bytes => connections.max_by_key(|balance| balance.bytes()).cloned(),
            _ => connections.min_by_key(|balance| balance.charges()).cloned(),
        }
    }

    pub fn first_stream(&self, owner: &Owner) -> Option<StreamKey> {
        self.usages.get(owner)?.streams.last().copied()
    }

    /// Assigns an unauthenticated connection to `owner`.
    pub fn authenticate(&mut self, id: u64, owner: &Owner, meter: &PortUsage) {
        let Some(balance) = self.unauthenticated.remove(&id) else { return };
        self.heavy.remove(&id);
        self.owners.insert(id, owner.clone());
        let usage = self.usage(owner);
        balance.move_to(Some(usage.bytes.clone()), meter);
        balance.permits.get_or_init(|| usage.permits.clone());
        balance.is_authenticated.store(true, Relaxed);
        balance.authenticated.notify_waiters();
        usage.connections.insert(id, balance);
    }

    /// Stops counting a connection, and returns whether the connection was still counted.
    pub fn remove(&mut self, balance: &ConnectionUsage, meter: &PortUsage) -> bool {
        balance.move_to(None, meter);
        self.heavy.remove(&balance.id);
        match self.owners.remove(&balance.id) {
            Some(owner) => self.take_from(&owner, |usage| usage.connections.remove(&balance.id).is_some()),
            None => self.unauthenticated.remove(&balance.id).is_some(),
        }
    }

    pub fn add_stream(&mut self, owner: &Owner, key: StreamKey) {
        self.usage(owner).streams.insert(key);
        self.streams += 1;
    }

    pub fn remove_stream(&mut self, owner: &Owner, key: StreamKey) {
        self.streams -= usize::from(self.take_from(owner, |usage| usage.streams.remove(&key)));
    }

    fn usage(&mut self, owner: &Owner) -> &mut OwnerUsage {
        self.usages.entry(owner.clone()).or_insert_with(|| OwnerUsage {
            bytes: Share::default(),
            permits: Arc::new(BackpressurePermits::new(self.capacity.bytes)),
            connections: BTreeMap::new(),
            streams: BTreeSet::new(),
        })
    }

    fn take_from(&mut self, owner: &Owner, take: impl FnOnce(&mut OwnerUsage) -> bool) -> bool {
        let Some(usage) = self.usages.get_mut(owner) else { return false };
        let was_held = take(usage);
        if usage.connections.is_empty() && usage.streams.is_empty() {
            self.usages.remove(owner);
        }
        was_held
    }
}
