//! The recording of an open session.
//!
//! Lines are made as the data passes, and a task writes them. A session waits for a slow disk, or else a flood of output
//! would be a way to go unrecorded.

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
    folder::CastFile,
    gaps::{Gap, Gaps},
};
use crate::{refusal::Refusal, remote_command::Piece};

/// How much may wait to be written before the session waits too.
const MAX_BACKLOG_BYTES: usize = 128 << 10;
/// The rest after a small write, in which more lines gather, and after one that failed.
const GATHERING: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_millis(500);

pub struct Recording {
    shared: Arc<Shared>,
    writer: JoinHandle<()>,
}

struct Shared {
    state: Mutex<State>,
    started: Instant,
    gaps: Gaps,
    has_lines: Notify,
    has_room: Notify,
    failure: SetOnce<Refusal>,
}

struct State {
    cast: Cast,
    /// How much more the file may take, and from how little on only short frames are kept.
    room: u64,
    reserve: u64,
    /// The gaps that have been reported. One of the disk's is over with the next good write.
    gaps: Vec<Gap>,

    /// A write has failed or hangs, and the next has not begun.
    is_stuck: bool,
    is_finished: bool,
}

impl Recording {
    pub(super) fn start(file: CastFile, disk: Disk, cast: Cast, gaps: Gaps, max_bytes: u64) -> Self {
        let state = State {
            cast,
            room: max_bytes,
            reserve: max_bytes / 8,
            gaps: Vec::new(),

            is_stuck: false,
            is_finished: false,
        };
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            started: Instant::now(),
            gaps,
            has_lines: Notify::new(),
            has_room: Notify::new(),
            failure: SetOnce::new(),
        });
        Self { writer: tokio::spawn(write_out(shared.clone(), disk, file)), shared }
    }

    pub fn record(&self, piece: Piece) {
        let shared = &*self.shared;
        let mut state = shared.state.lock();
        if state.room == 0 || state.is_stuck {
            return;
        }
        let before = state.cast.lines.len();
        state.cast.push(shared.started.elapsed(), piece);
        let added = (state.cast.lines.len() - before) as u64;
        state.room = state.room.saturating_sub(added);
        if state.room < state.reserve && !std::mem::replace(&mut state.cast.is_sparing, true) {
            shared.gap(
                &mut state,
                Gap::TooLong,
                "it has nearly an eighth of recording.maxMiB, which leaves no room for long output",
            );
        }
        if state.room == 0 {
            shared.gap(
                &mut state,
                Gap::TooLong,
                "it has an eighth of recording.maxMiB, so nothing more is kept",
            );
        }
        if added > 0 {
            shared.has_lines.notify_one();
        }
    }

    /// Notes that the stream could not be decoded.
    pub fn garbled(&self) {
        let mut state = self.shared.state.lock();
        if !state.gaps.contains(&Gap::Garbled) {
            self.shared.gap(&mut state, Gap::Garbled, "its stream cannot be decoded, and is kept as it came");
        }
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
        if timeout(PATIENCE, caught_up).await.is_err() {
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
        self.cast.lines.len() > MAX_BACKLOG_BYTES && !self.is_stuck
    }
}

impl Shared {
    /// Marks a gap in the file, and reports it unless it goes on from before.
    fn gap(&self, state: &mut State, gap: Gap, cause: &str) {
        state.cast.mark(self.started.elapsed(), &format!("gap: {cause}"));
        self.has_lines.notify_one();
        if !state.gaps.contains(&gap) {
            state.gaps.push(gap);
            if let Some(refusal) = self.gaps.report(gap, cause) {
                let _ = self.failure.set(refusal);
            }
        }
    }

    /// Notes a gap of the disk's. Until the next write begins nothing is kept, so that the session need not wait.
    fn write_failed(&self, cause: &str) {
        let mut state = self.state.lock();
        state.is_stuck = true;
        self.gap(&mut state, Gap::Disk, cause);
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

async fn write_out(shared: Arc<Shared>, disk: Disk, mut file: CastFile) {
    let mut last_attempts = 0;
    loop {
        shared.has_lines.notified().await;
        let (lines, is_last) = {
            let mut state = shared.state.lock();
            state.is_stuck = false;
            (std::mem::take(&mut state.cast.lines), state.is_finished)
        };
        shared.has_room.notify_waiters();
        let is_small = lines.len() < MAX_BACKLOG_BYTES / 16;
        let Some((written, returned)) = disk.run(move || (file.append(&lines, is_last), file)).await else {
            return;
        };
        file = returned;
        last_attempts += usize::from(is_last);
        match written {
            Ok(()) if is_last => break,
            Ok(()) => {
                shared.state.lock().gaps.retain(|gap| *gap != Gap::Disk);
                if is_small {
                    sleep(GATHERING).await;
                }
            }
            Err(error) => {
                shared.write_failed(&error.to_string());
                // The second is for the mark alone, which may fit where the rest did not.
                match last_attempts {
                    0 => sleep(RETRY).await,
                    1 => {}
                    _ => break,
                }
            }
        }
    }
    // Closing can block too.
    disk.run(move || drop(file)).await;
}
