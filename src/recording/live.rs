//! The recording of an open session.
//!
//! Lines are made as the data passes, and a task writes them. A session waits for a slow disk, or else a flood of output
//! would be a way to go unrecorded. Each line is counted against the user's share of the folder before its data is
//! forwarded, and a line that has been made is always written.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::{
    cast::Cast,
    disk::{Disk, PATIENCE},
    files::SessionFiles,
    folder::Folder,
    gaps::{Gap, Gaps, NO_ROOM},
};
use crate::{
    budget::{Account, Charge, costs},
    refusal::Refusal,
    remote_command::Piece,
};

/// How much may wait to be written before the session waits too.
const MAX_BACKLOG_BYTES: usize = 128 << 10;
/// The rest after a small write, in which more lines gather, and after one that failed.
const GATHERING: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(500);
/// How often the lines of a session that has ended are tried.
const LAST_ATTEMPTS: usize = 4;

pub struct Recording {
    shared: Arc<Shared>,
    writer: JoinHandle<()>,
}

struct Shared {
    state: Mutex<State>,
    started: Instant,
    folder: Arc<Folder>,
    owner: String,
    gaps: Gaps,
    has_lines: Notify,
    has_room: Notify,
    failure: SetOnce<Refusal>,
}

struct State {
    cast: Cast,
    /// The gaps that have been reported, and are not over.
    gaps: Vec<Gap>,
    /// Whether the first file has been made. Nothing is forwarded before.
    has_file: bool,
    /// The bytes that the writer holds.
    being_written: usize,
    charge: Charge,
    is_finished: bool,
}

impl Recording {
    pub(super) fn start(files: SessionFiles, disk: Disk, cast: Cast, gaps: Gaps, account: &Account) -> Self {
        let charge = account.charge(costs::RECORDING);
        let state =
            State { cast, gaps: Vec::new(), has_file: false, being_written: 0, charge, is_finished: false };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            started: Instant::now(),
            folder: files.folder.clone(),
            owner: files.name.owner.clone(),
            gaps,
            has_lines: Notify::new(),
            has_room: Notify::new(),
            failure: SetOnce::new(),
        });
        shared.has_lines.notify_one();
        Self { writer: tokio::spawn(write_out(shared.clone(), disk, files)), shared }
    }

    pub fn record(&self, piece: Piece) {
        let shared = &*self.shared;
        let mut state = shared.state.lock();
        if state.gaps.contains(&Gap::NoRoom)
            && shared.folder.has_room(&shared.owner, MAX_BACKLOG_BYTES as u64)
        {
            state.gaps.retain(|gap| *gap != Gap::NoRoom);
        }
        // A session that is being ended still gets the rest of a frame, so that is recorded in any case.
        let is_paused = state.gaps.iter().any(|gap| matches!(gap, Gap::Disk | Gap::NoRoom));
        if is_paused && !shared.failure.initialized() {
            return;
        }
        let before = state.cast.lines.len();
        state.cast.push(shared.started.elapsed(), piece);
        let added = state.cast.lines.len() - before;
        if added > 0 {
            if !shared.folder.add(&shared.owner, added as u64) {
                shared.gap(&mut state, Gap::NoRoom, NO_ROOM);
            }
            state.update_charge();
            shared.has_lines.notify_one();
        }
    }

    /// Notes that the stream could not be decoded.
    pub fn garbled(&self) {
        self.shared.gap(
            &mut self.shared.state.lock(),
            Gap::Garbled,
            "its stream cannot be decoded, and is kept as it came",
        );
    }

    /// Waits until more may be recorded. After a failure that is never, so that nothing more is forwarded.
    pub async fn keep_pace(&self) {
        let shared = &*self.shared;
        let caught_up = async {
            loop {
                let has_room = shared.has_room.notified();
                if !shared.state.lock().is_behind() {
                    return;
                }
                has_room.await;
            }
        };
        let is_behind = shared.state.lock().is_behind();
        if is_behind && Box::pin(timeout(PATIENCE, caught_up)).await.is_err() {
            shared.write_failed("the disk does not keep up");
        }
        if shared.failure.initialized() {
            std::future::pending().await
        }
    }

    /// Returns when the session must end, because it has to be recorded and cannot be.
    pub async fn failed(&self) -> Refusal {
        self.shared.failure.wait().await.clone()
    }

    /// Writes the last lines. `cut` is why the proxy ended the session, if it did.
    pub async fn finish(mut self, cut: Option<&Refusal>) {
        self.shared.finish(cut);
        let _ = timeout(PATIENCE, &mut self.writer).await;
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.shared.finish(None);
    }
}

impl State {
    fn is_behind(&self) -> bool {
        (!self.has_file || self.cast.lines.len() > MAX_BACKLOG_BYTES) && !self.gaps.contains(&Gap::Disk)
    }

    fn update_charge(&mut self) {
        self.charge.resize(costs::RECORDING + self.cast.lines.capacity() + self.being_written);
    }
}

impl Shared {
    /// Marks a gap in the file and reports it, unless it goes on from before.
    fn gap(&self, state: &mut State, gap: Gap, cause: &str) {
        if state.gaps.contains(&gap) {
            return;
        }
        state.gaps.push(gap);
        state.cast.mark(self.started.elapsed(), &format!("gap: {cause}"));
        self.has_lines.notify_one();
        if let Some(refusal) = self.gaps.report(gap, cause) {
            let _ = self.failure.set(refusal);
        }
    }

    /// Notes a gap of the disk's. Until a write works again nothing more is kept, so that the session need not wait.
    fn write_failed(&self, cause: &str) {
        self.gap(&mut self.state.lock(), Gap::Disk, cause);
        self.has_room.notify_waiters();
    }

    /// Takes the lines that are waiting, after those that could not be written, and says whether they are the last.
    fn take_lines(&self, mut unwritten: Vec<u8>) -> (Vec<u8>, bool) {
        let mut state = self.state.lock();
        let waiting = std::mem::take(&mut state.cast.lines);
        if unwritten.is_empty() {
            unwritten = waiting;
        } else {
            unwritten.extend(waiting);
        }
        state.being_written = unwritten.capacity();
        state.update_charge();
        self.has_room.notify_waiters();
        (unwritten, state.is_finished)
    }

    fn written(&self) {
        let mut state = self.state.lock();
        state.has_file = true;
        state.gaps.retain(|gap| *gap != Gap::Disk);
        state.being_written = 0;
        state.update_charge();
        self.has_room.notify_waiters();
    }

    fn finish(&self, cut: Option<&Refusal>) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_finished, true) {
            return;
        }
        let time = self.started.elapsed();
        state.cast.finish(time);
        if let Some(cut) = cut {
            state.cast.mark(time, &format!("ended by {}", cut.line()));
        }
        self.has_lines.notify_one();
    }
}

async fn write_out(shared: Arc<Shared>, disk: Disk, mut files: SessionFiles) {
    let mut unwritten = Vec::new();
    let mut last_attempts = 0;
    while last_attempts < LAST_ATTEMPTS {
        if unwritten.is_empty() {
            shared.has_lines.notified().await;
        }
        let (lines, is_last) = shared.take_lines(std::mem::take(&mut unwritten));
        let appended = disk.run(move || (files.append(&lines, is_last), files, lines)).await;
        let Some((written, returned, lines)) = appended else { return };
        files = returned;
        match written {
            Ok(()) if is_last => break,
            Ok(()) => {
                shared.written();
                let is_small = lines.len() < MAX_BACKLOG_BYTES / 16;
                drop(lines);
                if is_small {
                    sleep(GATHERING).await;
                }
            }
            Err(error) => {
                shared.write_failed(&error.to_string());
                unwritten = lines;
                last_attempts += usize::from(is_last);
                shared.has_lines.notify_one();
                sleep(RETRY).await;
            }
        }
    }
    // Closing can block too.
    disk.run(move || drop(files)).await;
}
