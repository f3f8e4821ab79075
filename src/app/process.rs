//! The process's signal handlers and its limit on open files.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopSignal {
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

    pub async fn next(&mut self) -> StopSignal {
        tokio::select! {
            _ = self.terminate.recv() => StopSignal::Terminate,
            _ = self.interrupt.recv() => StopSignal::Interrupt,
        }
    }
}

/// Raises the limit on open files to the hard limit. Each watch needs one or two descriptors, and the usual
/// soft limit is 1024.
pub fn raise_open_file_limit() -> Option<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current
}
