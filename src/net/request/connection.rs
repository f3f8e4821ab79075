//! The state that all requests on one client connection share.

use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    task::Context,
};

use futures_util::task::AtomicWaker;
use http::{HeaderValue, Version, header, request::Parts};

use crate::net::{budget::Account, tls::PeerCertificate};

pub struct Peer {
    pub address: SocketAddr,
    pub certificate: PeerCertificate,
    pub forwarded_for: HeaderValue,
    pub account: Account,
    pub backlog: Backlog,
    pub continue_signal: ContinueSignal,
}

impl Peer {
    pub fn new(mut address: SocketAddr, certificate: PeerCertificate, account: Account) -> Self {
        // An IPv4 client of a dual-stack socket arrives as ::ffff:a.b.c.d.
        address.set_ip(address.ip().to_canonical());
        let forwarded_for = address.ip().to_string().try_into().expect("an IP address is ASCII");
        Self {
            address,
            certificate,
            forwarded_for,
            account,
            backlog: Backlog::default(),
            continue_signal: ContinueSignal::default(),
        }
    }
}

/// An upper bound on the memory that HTTP/2 holds for a connection's request bodies.
///
/// A frame keeps its whole read buffer allocated, so every byte that was read counts, and not only the body
/// data. The count is reset whenever all bodies have been read to the end of their available data.
#[derive(Default)]
pub struct Backlog {
    /// The number of bodies that may have unread data.
    unread_bodies: AtomicUsize,
    bytes: AtomicUsize,
}

impl Backlog {
    pub fn arrived(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, Relaxed);
    }

    pub fn taken(&self, bytes: usize) {
        // Only the connection's own thread writes the count, so a load and a store are enough.
        self.bytes.store(self.bytes.load(Relaxed).saturating_sub(bytes), Relaxed);
    }

    pub fn pause_reading(&self) {
        self.unread_bodies.fetch_add(1, Relaxed);
    }

    pub fn resume_reading(&self) {
        self.unread_bodies.fetch_sub(1, Relaxed);
    }

    pub fn settle(&self) -> usize {
        if self.unread_bodies.load(Relaxed) == 0 {
            self.bytes.store(0, Relaxed);
        }
        self.bytes.load(Relaxed)
    }
}

/// The signal with which a request asks its connection to send `100 Continue`. Only HTTP/2 needs the signal,
/// because hyper sends that response itself over HTTP/1.
#[derive(Default)]
pub struct ContinueSignal {
    is_due: AtomicBool,
    connection: AtomicWaker,
}

impl ContinueSignal {
    /// Sets the signal if the request has `Expect: 100-continue`.
    pub fn give_if_expected(&self, head: &Parts) {
        let is_continue = |value: &http::HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"100-continue");
        if head.version == Version::HTTP_2 && head.headers.get(header::EXPECT).is_some_and(is_continue) {
            self.is_due.store(true, Relaxed);
            self.connection.wake();
        }
    }

    /// Returns whether the signal was set since the last call, and registers the task to be woken by the next
    /// signal.
    pub fn take(&self, cx: &Context<'_>) -> bool {
        self.connection.register(cx.waker());
        self.is_due.swap(false, Relaxed)
    }
}
