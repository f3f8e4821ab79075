//! From an accepted socket to a TLS connection, or to an answer that says why not.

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
    listener::{ConnectionErrors, Opening},
    proxy_header,
    unparsed::closing_http1,
};
use crate::{
    budget::{Account, costs},
    refusal::{Reason, Refusal},
    telemetry::LogThrottle,
    tls::{ServerTls, handshake_cause},
};

/// How long a peer has to take the answer that says why it is refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

const PLAINTEXT: &str = "plaintext";

static MISMATCHES: LogThrottle = LogThrottle::per_second(1);
static HANDSHAKE_FAILURES: LogThrottle = LogThrottle::per_second(1);

/// What a caller's TLS runs over.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

/// One connection that has yet to shake hands.
pub(super) struct Handshake<'a> {
    /// The TCP peer, until a load balancer has said whom it speaks for.
    pub address: SocketAddr,
    pub expects_proxy_header: bool,
    pub account: &'a Account,
    pub errors: &'a ConnectionErrors,
}

impl Handshake<'_> {
    /// `None` if it fails, which has then been counted and told.
    pub async fn run(
        &mut self,
        stream: TcpStream,
        tls: &ServerTls,
        patience: Duration,
    ) -> Option<Box<TlsStream<impl Transport + use<>>>> {
        let accepted = timeout(patience, self.accept(stream, tls)).await;
        accepted.inspect_err(|_| self.errors.count("handshake_timeout")).ok()?
    }

    async fn accept(
        &mut self,
        mut stream: TcpStream,
        tls: &ServerTls,
    ) -> Option<Box<TlsStream<impl Transport + use<>>>> {
        if let Err((reason, message)) = self.read_preamble(&mut stream).await.ok()? {
            self.turn_away(stream, reason, message).await;
            return None;
        }
        // By what has come, not by what could: or one byte would buy a large part of the strangers' room.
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

    /// Reads up to where TLS begins. If it does not, gives the label to count that under, and what to say.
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

    /// Answers in plain HTTP, which `doctor` and a person with curl can read.
    async fn turn_away(&self, mut stream: TcpStream, reason: &'static str, message: String) {
        self.errors.count(reason);
        let refusal = Refusal::new(Reason::BadRequest, message);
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

    /// Closes, but reads to the end first, or the close becomes a reset that overtakes the answer which says why.
    async fn close_gently(&self, mut stream: TcpStream) {
        let _buffer = self.account.charge(costs::HANDSHAKE);
        if stream.shutdown().await.is_ok() {
            let _ = timeout(REFUSAL_TIMEOUT, copy(&mut stream, &mut sink())).await;
        }
    }
}
