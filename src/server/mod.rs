//! Listening: accepting, TLS, HTTP/1 and HTTP/2, and the admin and webhook routes.

mod activity;
pub mod admin;
mod connection;
mod cork;
mod listener;
pub mod webhook;
mod workers;

pub use self::{
    listener::{BindError, Listener},
    workers::{Server, StartError},
};

/// Waits for the first byte, and leaves it unread. A port check, which sends none, is an error.
async fn begins_with_tls(stream: &tokio::net::TcpStream) -> std::io::Result<bool> {
    const HANDSHAKE_RECORD: u8 = 0x16;
    let mut first = [0];
    match stream.peek(&mut first).await? {
        0 => Err(std::io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(first == [HANDSHAKE_RECORD]),
    }
}
