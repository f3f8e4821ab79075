//! A listening socket that outlasts every accept error.

use std::{io, net::SocketAddr, time::Duration};

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tracing::{info, warn};

use crate::telemetry::{Counters, LogThrottle, Scrape};

const BACKLOG: i32 = 4096;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

static ACCEPT_ERRORS: LogThrottle = LogThrottle::per_second(1);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    address: SocketAddr,
    cause: io::Error,
}

impl BindError {
    pub fn is_in_use(&self) -> bool {
        self.cause.kind() == io::ErrorKind::AddrInUse
    }
}

/// How connections ended badly, on all of a process's ports.
#[derive(Clone)]
pub struct ConnectionErrors(Counters);

impl Default for ConnectionErrors {
    fn default() -> Self {
        Self(Counters::new(["reason"]))
    }
}

impl ConnectionErrors {
    pub(super) fn count(&self, reason: &'static str) {
        self.0.inc([reason]);
    }

    pub(super) fn export(&self, scrape: &mut Scrape) {
        scrape.counters("connection_errors", "Connections that ended badly", &self.0);
    }
}

pub struct Listener {
    socket: TcpListener,
    pub(super) errors: ConnectionErrors,
}

impl Listener {
    /// Listens. `purpose` names the port in the log. The listener belongs to the current runtime.
    pub fn bind(
        purpose: &'static str,
        address: SocketAddr,
        errors: &ConnectionErrors,
    ) -> Result<Self, BindError> {
        let bound = Self::open(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| BindError { address, cause })?;
        info!(purpose, %address, "listening");
        Ok(Self { socket: listener, errors: errors.clone() })
    }

    /// Checks that [`Self::bind`] would work. It takes no connection, and keeps nobody else from binding.
    pub fn probe(address: SocketAddr) -> Result<(), BindError> {
        Self::bound(address).map(drop).map_err(|cause| BindError { address, cause })
    }

    fn open(address: SocketAddr) -> io::Result<TcpListener> {
        let socket = Self::bound(address)?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    }

    fn bound(address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these two, which saves four system calls on each. Keepalives
        // find clients that vanished, and keep load balancers from dropping a quiet watch.
        socket.set_tcp_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
        socket.set_tcp_keepalive(&keepalive.with_interval(Duration::from_secs(10)).with_retries(3))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    }

    /// Takes the next connection, and is cancel-safe. Running out of file descriptors only makes it wait.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.errors.count("accept");
                    if let Some(suppressed) = ACCEPT_ERRORS.admit() {
                        warn!(%error, suppressed, "cannot accept a connection");
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// Waits for the first byte, and leaves it unread. A port check, which sends none, is an error.
pub async fn begins_with_tls(stream: &TcpStream) -> io::Result<bool> {
    const HANDSHAKE_RECORD: u8 = 0x16;
    let mut first = [0];
    match stream.peek(&mut first).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(first == [HANDSHAKE_RECORD]),
    }
}
