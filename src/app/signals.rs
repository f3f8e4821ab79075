//! The signals that ask a long-running command to stop.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// SIGTERM: an orchestrator, with load balancers that have yet to notice.
    Terminate,
    /// SIGINT: a person at a terminal.
    Interrupt,
}

impl StopSignals {
    /// Starts listening. From here on these signals no longer kill the process. Nor does SIGHUP, which log
    /// rotation sends and which is not needed: files are followed without it.
    pub fn listen() -> io::Result<Self> {
        drop(signal(SignalKind::hangup())?);
        Ok(Self { terminate: signal(SignalKind::terminate())?, interrupt: signal(SignalKind::interrupt())? })
    }

    pub async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Terminate,
            _ = self.interrupt.recv() => Stop::Interrupt,
        }
    }
}
