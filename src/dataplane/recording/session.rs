//! The recording of an open session.
//!
//! Lines are encoded as the data passes, and a task writes them. A session waits for a slow disk, because a
//! flood of output could otherwise be used to avoid recording. Each line is counted against the user's quota
//! before its data is forwarded, and a line that has been encoded is always written.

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
    dir::RecordingDir,
    disk::{Disk, TIMEOUT},
    files::SessionFiles,
    gaps::{Gap, Gaps, NO_ROOM},
};
use crate::{
    common::refusal::Refusal,
    dataplane::remote_command::Piece,
    net::budget::{Account, Charge, costs},
};

/// How many bytes may wait to be written before the session has to wait.
const MAX_BACKLOG_BYTES: usize = 128 << 10;
/// The pause after a small write, during which more lines accumulate. It ends early when they are no longer few.
const GATHERING: Duration = Duration::from_millis(10);
const SMALL_WRITE_BYTES: usize = MAX_BACKLOG_BYTES / 16;
const RETRY: Duration = Duration::from_millis(500);
/// How many times the last lines of an ended session are attempted.
const LAST_ATTEMPTS: usize = 4;

pub struct Recording {
    shared: Arc<SharedRecording>,
    writer: JoinHandle<()>,
}

struct SharedRecording {
    state: Mutex<RecordingState>,
    started: Instant,
    dir: Arc<RecordingDir>,
    owner: String,
    gaps: Gaps,
    has_lines: Notify,
    has_many_lines: Notify,
    has_capacity: Notify,
    failure: SetOnce<Refusal>,
}

struct RecordingState {
    cast: Cast,
    /// The gaps that have been reported and have not ended.
    gaps: Vec<Gap>,
    /// Whether the first file has been created. Nothing is forwarded until then.
    has_file: bool,
    /// The bytes that the writer holds.
    being_written: usize,
    charge: Charge,
    is_finished: bool,
}

impl Recording {
    pub(super) fn start(files: SessionFiles, disk: Disk, cast: Cast, gaps: Gaps, account: &Account) -> Self {
        let charge = account.charge(costs::RECORDING);
        let state = RecordingState {
            cast,
            gaps: Vec::new(),
            has_file: false,
            being_written: 0,
            charge,
            is_finished: false,
        };
        let shared = Arc::new(SharedRecording {
            state: Mutex::new(state),
            started: Instant::now(),
            dir: files.dir.clone(),
            owner: files.name.owner.clone(),
            gaps,
            has_lines: Notify::new(),
            has_many_lines: Notify::new(),
            has_capacity: Notify::new(),
            failure: SetOnce::new(),
        });
        shared.has_lines.notify_one();
        Self { writer: tokio::spawn(write_out(shared.clone(), disk, files)), shared }
    }

    pub fn record(&self, piece: Piece) {
        let shared = &*self.shared;
        let mut state = shared.state.lock();
        if state.gaps.contains(&Gap::NoRoom)
            && shared.dir.has_capacity(&shared.owner, MAX_BACKLOG_BYTES as u64)
        {
            state.gaps.retain(|gap| *gap != Gap::NoRoom);
        }
        // A session that is being ended still receives the rest of its current frame, so that data is always
        // recorded.
        let is_paused = state.gaps.iter().any(|gap| matches!(gap, Gap::Disk | Gap::NoRoom));
        if is_paused && !shared.failure.initialized() {
            return;
        }
        let before = state.cast.lines.len();
        state.cast.push(shared.started.elapsed(), piece);
        let added = state.cast.lines.len() - before;
        if added > 0 {
            if !shared.dir.add(&shared.owner, added as u64) {
                shared.gap(&mut state, Gap::NoRoom, NO_ROOM);
            }
            state.update_charge();
            shared.has_lines.notify_one();
            if state.cast.lines.len() >= SMALL_WRITE_BYTES {
                shared.has_many_lines.notify_one();
            }
        }
    }

    /// Records that the stream could not be decoded.
    pub fn garbled(&self) {
        self.shared.gap(
            &mut self.shared.state.lock(),
            Gap::Malformed,
            "its stream cannot be decoded, and is kept as it came",
        );
    }

    /// Waits until more data may be recorded. After a failure this never returns, so that nothing more is
    /// forwarded.
    pub async fn keep_pace(&self) {
        let shared = &*self.shared;
        let caught_up = async {
            loop {
                let has_capacity = shared.has_capacity.notified();
                if !shared.state.lock().is_behind() {
                    return;
                }
                has_capacity.await;
            }
        };
        let is_behind = shared.state.lock().is_behind();
        if is_behind && Box::pin(timeout(TIMEOUT, caught_up)).await.is_err() {
            shared.write_failed("the disk does not keep up");
        }
        if shared.failure.initialized() {
            std::future::pending().await
        }
    }

    /// Waits until the session must end because recording is required and has failed.
    pub async fn failed(&self) -> Refusal {
        self.shared.failure.wait().await.clone()
    }

    /// Writes the last lines. `cut` is the reason if the proxy ended the session.
    pub async fn finish(mut self, cut: Option<&Refusal>) {
        self.shared.finish(cut);
        let _ = timeout(TIMEOUT, &mut self.writer).await;
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.shared.finish(None);
    }
}

impl RecordingState {
    fn is_behind(&self) -> bool {
        (!self.has_file || self.cast.lines.len() > MAX_BACKLOG_BYTES) && !self.gaps.contains(&Gap::Disk)
    }

    fn update_charge(&mut self) {
        self.charge.resize(costs::RECORDING + self.cast.lines.capacity() + self.being_written);
    }
}

impl SharedRecording {
    /// Marks a gap in the file and reports it, unless the same gap is already open.
    fn gap(&self, state: &mut RecordingState, gap: Gap, cause: &str) {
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

    /// Records a gap that the disk caused. No more data is kept until a write succeeds, so that the session
    /// does not have to wait.
    fn write_failed(&self, cause: &str) {
        self.gap(&mut self.state.lock(), Gap::Disk, cause);
        self.has_capacity.notify_waiters();
    }

    /// Returns the `unwritten` lines followed by the waiting lines, and whether the session has ended.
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
        self.has_capacity.notify_waiters();
        (unwritten, state.is_finished)
    }

    fn written(&self) {
        let mut state = self.state.lock();
        state.has_file = true;
        state.gaps.retain(|gap| *gap != Gap::Disk);
        state.being_written = 0;
        state.update_charge();
        self.has_capacity.notify_waiters();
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

async fn write_out(shared: Arc<SharedRecording>, disk: Disk, mut files: SessionFiles) {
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
                let is_small = lines.len() < SMALL_WRITE_BYTES;
                drop(lines);
                if is_small {
                    let _ = timeout(GATHERING, shared.has_many_lines.notified()).await;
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
    // Closing a file can block too.
    disk.run(move || drop(files)).await;
}
