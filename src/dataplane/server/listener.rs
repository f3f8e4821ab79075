//! A listening socket that keeps accepting after any error.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    time::Duration,
};

use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, TcpStream};
use tracing::{info, warn};

use crate::common::{
    telemetry::{Counters, LogThrottle, Scrape},
    util::os,
};

const BACKLOG: i32 = 4096;
const DELAY_AFTER_ERROR: Duration = Duration::from_millis(50);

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

/// The counters of connections that ended with an error, on all ports of the process.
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
    /// Binds and listens on the current runtime. `purpose` names the port in the log.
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

    /// Checks that [`Self::bind`] would succeed, without accepting connections or keeping the port.
    pub fn probe(address: SocketAddr) -> Result<(), BindError> {
        Self::bound(address).map(drop).map_err(|cause| BindError { address, cause })
    }

    fn open(address: SocketAddr) -> io::Result<TcpListener> {
        let socket = Self::bound(address)?;
        socket.listen(BACKLOG)?;
        TcpListener::from_std(socket.into())
    }

    /// Binds a socket. `[::]` means all addresses, so it falls back to `0.0.0.0` on a machine without IPv6.
    fn bound(address: SocketAddr) -> io::Result<Socket> {
        let lacks_ipv6 = |error: &io::Error| {
            error.kind() == io::ErrorKind::AddrNotAvailable || os::is_address_family_unsupported(error)
        };
        match Self::bound_exactly(address) {
            Err(error) if address.ip() == Ipv6Addr::UNSPECIFIED && lacks_ipv6(&error) => {
                Self::bound_exactly((Ipv4Addr::UNSPECIFIED, address.port()).into())
            }
            bound => bound,
        }
    }

    fn bound_exactly(address: SocketAddr) -> io::Result<Socket> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        if address.is_ipv6() {
            // This overrides the sysctl net.ipv6.bindv6only.
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        // Accepted sockets inherit these options, which saves four system calls on each. Keepalives detect
        // clients that have vanished, and keep load balancers from dropping an idle watch.
        socket.set_tcp_nodelay(true)?;
        let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
        socket.set_tcp_keepalive(&keepalive.with_interval(Duration::from_secs(10)).with_retries(3))?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        Ok(socket)
    }

    /// Accepts the next connection. This is cancel-safe, and it waits if the process is out of file
    /// descriptors.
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
                    tokio::time::sleep(DELAY_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// The protocol that a peer's first bytes belong to.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Tls,
    ProxyHeader,
    Other,
}

impl Opening {
    /// Waits for the first bytes and peeks at them. A connection that closes without sending, such as a TCP
    /// health check, is an error.
    pub async fn of(stream: &TcpStream) -> io::Result<Self> {
        const HANDSHAKE_RECORD: u8 = 0x16;
        let mut first = [0; 5];
        let length = stream.peek(&mut first).await?;
        Ok(match &first[..length] {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            [HANDSHAKE_RECORD, ..] => Self::Tls,
            first if b"PROXY".starts_with(first) || b"\r\n\r\n\0".starts_with(first) => Self::ProxyHeader,
            _ => Self::Other,
        })
    }
}
