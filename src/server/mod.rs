//! The listening side: accepting connections, TLS, HTTP/1 and HTTP/2, and the admin and webhook ports.

mod activity;
pub mod admin;
mod connection;
mod cork;
mod frames;
pub mod framing;
mod half_close;
mod handshake;
mod intake;
mod interjector;
mod listener;
pub mod proxy_header;
mod simple;
mod socket;
mod unparsed;
pub mod webhook;
mod workers;

pub use self::{
    listener::{BindError, ConnectionErrors, Listener},
    workers::{Server, StartError},
};
