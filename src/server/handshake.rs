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
use tracing::info;

use super::listener::{ConnectionErrors, begins_with_tls};
use crate::{
    budget::{Account, costs},
    refusal::{Reason, Refusal},
    telemetry::LogThrottle,
    tls::{ServerTls, handshake_cause},
};

/// How long a peer has to take the answer that says why it is refused.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);

static HANDSHAKE_FAILURES: LogThrottle = LogThrottle::per_second(1);

/// What a caller's TLS runs over.
pub(super) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Transport for T {}

/// One connection that has yet to shake hands.
pub(super) struct Handshake<'a> {
    pub address: SocketAddr,
    pub account: &'a Account,
    pub errors: &'a ConnectionErrors,
}

impl Handshake<'_> {
    /// `None` if it fails, which has then been counted and told.
    pub async fn run(
        &self,
        stream: TcpStream,
        tls: &ServerTls,
        patience: Duration,
    ) -> Option<Box<TlsStream<impl Transport + use<>>>> {
        let accepted = timeout(patience, self.accept(stream, tls)).await;
        accepted.inspect_err(|_| self.errors.count("handshake_timeout")).ok()?
    }

    async fn accept(
        &self,
        stream: TcpStream,
        tls: &ServerTls,
    ) -> Option<Box<TlsStream<impl Transport + use<>>>> {
        if !begins_with_tls(&stream).await.ok()? {
            self.turn_away_plaintext(stream).await;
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

    async fn turn_away_plaintext(&self, mut stream: TcpStream) {
        self.errors.count("plaintext");
        let refusal = Refusal::new(Reason::BadRequest, "this port speaks TLS: use https://");
        let body = refusal.to_status().to_string();
        let response = format!(
            "HTTP/1.1 400 Bad Request\r\nContent-Type: application/json\r\nWarning: {}\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
            refusal.to_warning().to_str().unwrap_or_default(),
            body.len(),
        );
        if stream.write_all(response.as_bytes()).await.is_ok() {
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
