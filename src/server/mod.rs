//! Listening: accepting, TLS, HTTP/1 and HTTP/2, and the admin and webhook routes.

mod activity;
pub mod admin;
mod connection;
mod cork;
pub mod framing;
mod handshake;
mod intake;
mod listener;
mod simple;
mod socket;
pub mod webhook;
mod workers;

pub use self::{
    listener::{BindError, ConnectionErrors, Listener},
    workers::{Server, StartError},
};
