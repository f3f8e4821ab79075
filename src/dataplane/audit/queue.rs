//! The queue of records that wait to be written, and each caller's share of the queue.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;

use crate::net::budget::Owner;

/// The queue space that callers share. A caller may use as much as then remains free, so a single caller gets
/// half and some space always remains for the next.
const SHARED_BYTES: usize = 8 << 20;
/// Up to this total, a caller with nothing in the queue may reserve one record of any size.
const MAX_BYTES: usize = 2 * SHARED_BYTES;
const BATCH_BYTES: usize = 64 << 10;
/// How long the log must have accepted no data before requests stop waiting for it.
pub(super) const STALL: Duration = Duration::from_secs(3);

/// The owner whose share a record uses. Refused requests and summaries use the share of `None`.
pub(super) type QueueOwner = Option<Owner>;

#[derive(Default)]
pub(super) struct RecordQueue {
    state: Mutex<QueueState>,
    has_lines: Condvar,
    pub has_capacity: Notify,
}

#[derive(Default)]
struct QueueState {
    lines: VecDeque<(Vec<u8>, Reservation)>,
    used: HashMap<QueueOwner, usize, foldhash::fast::RandomState>,
    total: usize,
    /// The time since which lines have been waiting without any byte being written.
    waiting_since: Option<Instant>,
}

/// Reserved bytes of one owner's share, which are released when this value is dropped.
pub(super) struct Reservation {
    queue: Arc<RecordQueue>,
    owner: QueueOwner,
    bytes: usize,
}

/// Lines that are being written.
#[derive(Default)]
pub(super) struct RecordBatch {
    pub bytes: Vec<u8>,
    reservations: Vec<Reservation>,
}

impl RecordQueue {
    /// Reserves `bytes` of the owner's share, if that many are available.
    pub fn try_take(self: &Arc<Self>, owner: &QueueOwner, bytes: usize) -> Option<Reservation> {
        let mut state = self.state.lock();
        let fits = match state.used.get(owner) {
            Some(used) => used + bytes <= SHARED_BYTES.saturating_sub(state.total),
            None => state.total < MAX_BYTES,
        };
        fits.then(|| self.grant(&mut state, owner, bytes))
    }

    /// Reserves `bytes` even beyond the owner's share. The owner's next request then waits longer.
    pub fn take(self: &Arc<Self>, owner: &QueueOwner, bytes: usize) -> Reservation {
        self.grant(&mut self.state.lock(), owner, bytes)
    }

    fn grant(self: &Arc<Self>, state: &mut QueueState, owner: &QueueOwner, bytes: usize) -> Reservation {
        *state.used.entry(owner.clone()).or_default() += bytes;
        state.total += bytes;
        Reservation { queue: self.clone(), owner: owner.clone(), bytes }
    }

    pub fn push(&self, line: Vec<u8>, reservation: Reservation) {
        let mut state = self.state.lock();
        state.lines.push_back((line, reservation));
        state.waiting_since.get_or_insert_with(Instant::now);
        self.has_lines.notify_one();
    }

    /// Blocks until there are lines or `time_limit` has passed, and takes a batch.
    pub fn next_batch(&self, time_limit: Duration) -> RecordBatch {
        let mut state = self.state.lock();
        if state.lines.is_empty() {
            state.waiting_since = None;
            self.has_lines.wait_for(&mut state, time_limit);
        }
        let mut batch = RecordBatch::default();
        while batch.bytes.len() < BATCH_BYTES
            && let Some((line, reservation)) = state.lines.pop_front()
        {
            batch.bytes.extend(line);
            batch.reservations.push(reservation);
        }
        batch
    }

    pub fn note_progress(&self) {
        self.state.lock().waiting_since = Some(Instant::now());
    }

    /// Returns whether every queued line has been written.
    pub fn is_written(&self) -> bool {
        self.state.lock().waiting_since.is_none()
    }

    pub fn is_stalled(&self) -> bool {
        self.state.lock().waiting_since.is_some_and(|since| since.elapsed() >= STALL)
    }

    /// Drops the queued lines, and returns their number.
    pub fn clear(&self) -> usize {
        let lines = std::mem::take(&mut self.state.lock().lines);
        lines.len()
    }
}

impl RecordBatch {
    pub fn lines(&self) -> usize {
        self.reservations.len()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.queue.state.lock();
        state.total -= self.bytes;
        if let Some(used) = state.used.get_mut(&self.owner) {
            *used -= self.bytes;
            if *used == 0 {
                state.used.remove(&self.owner);
            }
        }
        drop(state);
        self.queue.has_capacity.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::identity::Name;

    #[test]
    fn however_many_callers_fill_their_shares_the_next_has_room() {
        let queue = Arc::<RecordQueue>::default();
        let mut reservations = Vec::new();
        for number in 0..50 {
            let owner = Some(Owner::User(Name::new("user", &format!("u-{number}")).unwrap()));
            let before = reservations.len();
            reservations.extend(std::iter::from_fn(|| queue.try_take(&owner, 60_000)));
            assert!(reservations.len() > before, "caller {number} got nothing");
        }
        assert!(queue.state.lock().total < MAX_BYTES);
        reservations.clear();
        assert!(queue.state.lock().used.is_empty());
    }
}
