//! The signals that stop a server.

use std::io;

use crate::common::util::os::{Signal, stop_signals};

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
    /// Installs the handlers, after which these signals no longer kill the process.
    pub fn listen() -> io::Result<Self> {
        stop_signals().map(|[terminate, interrupt]| Self { terminate, interrupt })
    }

    pub async fn next(&mut self) -> StopSignal {
        tokio::select! {
            _ = self.terminate.recv() => StopSignal::Terminate,
            _ = self.interrupt.recv() => StopSignal::Interrupt,
        }
    }
}
