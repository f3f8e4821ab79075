//! The process's signal handlers and its limit on open files.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    /// SIGTERM, from an orchestrator whose load balancers may not have noticed yet.
    Terminate,
    /// SIGINT, from a person at a terminal.
    Interrupt,
}

impl StopSignals {
    /// Installs the handlers, after which these signals no longer kill the process. SIGHUP is ignored: log
    /// rotation sends it, and files are reloaded without it.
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
