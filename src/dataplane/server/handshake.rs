//! The PROXY header and the TLS handshake of an accepted socket, and the error response if either fails.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::io::InspectReader;
use tracing::{info, warn};

use super::{
    frame_injector::closing_http1,
    listener::{ConnectionErrors, Opening},
    proxy_header,
};
use crate::{
    common::{
        refusal::{Reason, Refusal},
        telemetry::LogThrottle,
    },
    net::{
        budget::{Account, costs},
        tls::{ServerTls, handshake_cause},
    },
};

/// How long a peer has to read the error response.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

const PLAINTEXT: &str = "plaintext";

static MISMATCHES: LogThrottle = LogThrottle::per_second(1);
static HANDSHAKE_FAILURES: LogThrottle = LogThrottle::per_second(1);

/// The stream underneath a caller's TLS.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

/// A connection that has not completed its handshake.
pub(super) struct Handshake<'a> {
    /// The caller's address. This is the TCP peer until a PROXY header replaces it.
    pub address: SocketAddr,
    pub expects_proxy_header: bool,
    pub account: &'a Account,
    pub errors: &'a ConnectionErrors,
}

impl Handshake<'_> {
    /// Performs the handshake. Returns `None` after a failure, which has then been counted and reported to
    /// the peer.
    pub async fn run(
        &mut self,
        stream: TcpStream,
        tls: &ServerTls,
        time_limit: Duration,
    ) -> Option<Box<TlsStream<impl Transport + use<>>>> {
        let accepted = timeout(time_limit, self.accept(stream, tls)).await;
        accepted.inspect_err(|_| self.errors.count("handshake_timeout")).ok()?
    }

    async fn accept(
        &mut self,
        mut stream: TcpStream,
        tls: &ServerTls,
    ) -> Option<Box<TlsStream<impl Transport + use<>>>> {
        if let Err((reason, message)) = self.read_preamble(&mut stream).await.ok()? {
            self.reject(stream, reason, message).await;
            return None;
        }
        // The charge grows with the bytes received. With a worst-case charge, a few one-byte connections
        // would use up the memory for unauthenticated connections.
        let charge = Arc::new(Mutex::new(self.account.charge(costs::HANDSHAKE)));
        let while_shaking = Arc::downgrade(&charge);
        let stream = InspectReader::new(stream, move |bytes: &[u8]| {
            if let Some(charge) = while_shaking.upgrade() {
                charge.lock().grow(costs::HANDSHAKE_GROWTH * bytes.len());
            }
        });

        match Box::pin(TlsAcceptor::from(tls.config.clone()).accept(stream).into_fallible()).await {
            Ok(stream) => Some(Box::new(stream)),
            Err((error, stream)) => {
                self.report_failure(&error, stream.into_inner()).await;
                None
            }
        }
    }

    /// Reads up to the start of TLS. If no TLS follows, returns a metric label and a message.
    async fn read_preamble(
        &mut self,
        stream: &mut TcpStream,
    ) -> io::Result<Result<(), (&'static str, String)>> {
        let peer = self.address.ip().to_canonical();
        let mut opening = Opening::of(stream).await?;
        if self.expects_proxy_header {
            if opening != Opening::ProxyHeader {
                let message = format!("{peer} is in proxyProtocol.from, and sent no PROXY protocol header");
                return Ok(Err(("proxy_header_missing", message)));
            }
            match proxy_header::read(stream).await {
                Ok(source) => self.address = source.unwrap_or(self.address),
                Err(error) => {
                    return Ok(Err((
                        "proxy_header_malformed",
                        format!("the PROXY protocol header from {peer} is bad: {error}"),
                    )));
                }
            }
            opening = Opening::of(stream).await?;
        }
        Ok(match opening {
            Opening::Tls => Ok(()),
            Opening::Other => Err((PLAINTEXT, "this port speaks TLS: use https://".into())),
            Opening::ProxyHeader if self.expects_proxy_header => {
                Err(("proxy_header_unexpected", format!("{peer} sent a second PROXY protocol header")))
            }
            Opening::ProxyHeader => Err((
                "proxy_header_unexpected",
                format!("{peer} sent a PROXY protocol header, and is not in proxyProtocol.from"),
            )),
        })
    }

    /// Refuses the connection in plain HTTP, which `doctor` and curl can read.
    async fn reject(&self, mut stream: TcpStream, reason: &'static str, message: String) {
        self.errors.count(reason);
        let refusal = Refusal::new(
            if reason == PLAINTEXT { Reason::BadRequest } else { Reason::ProxyProtocol },
            message,
        );
        if reason != PLAINTEXT
            && let Some(suppressed) = MISMATCHES.admit()
        {
            warn!(reason, cause = &*refusal.message, suppressed, "refused a connection");
        }
        if stream.write_all(&closing_http1(&refusal)).await.is_ok() {
            self.close_gently(stream).await;
        }
    }

    async fn report_failure(&self, error: &io::Error, stream: TcpStream) {
        let Some(cause) = error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) else {
            return;
        };
        self.errors.count(match cause {
            rustls::Error::NoCertificatesPresented | rustls::Error::InvalidCertificate(_) => {
                "client_certificate"
            }
            _ => "handshake",
        });
        if let Some(suppressed) = HANDSHAKE_FAILURES.admit() {
            info!(source = %self.address, error = handshake_cause(cause), suppressed, "a TLS handshake failed");
        }
        self.close_gently(stream).await;
    }

    /// Closes the connection after reading to the end. Unread data would turn the close into a reset, which
    /// could discard the error response.
    async fn close_gently(&self, mut stream: TcpStream) {
        let _buffer = self.account.charge(costs::HANDSHAKE);
        if stream.shutdown().await.is_ok() {
            let _ = timeout(REFUSAL_TIMEOUT, copy(&mut stream, &mut sink())).await;
        }
    }
}
