//! The state that all requests on one client connection share.

use std::net::SocketAddr;

use http::HeaderValue;

use super::{backlog::Backlog, expect::ContinueSignal};
use crate::{budget::Account, tls::PeerCertificate};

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
