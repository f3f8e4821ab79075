//! The listening side: accepting connections, TLS, HTTP/1 and HTTP/2, and the admin and webhook ports.

pub mod admin;
pub mod buffer_accounting;
mod connection;
mod cork;
mod frame_injector;
mod frames;
mod handshake;
mod http1;
mod listener;
pub mod proxy_header;
mod socket;
mod timeouts;
pub mod webhook;
mod workers;

pub use self::{
    listener::{BindError, ConnectionErrors, Listener},
    workers::{Server, StartError},
};
