//! Listening: accepting, TLS, HTTP/1 and HTTP/2, and the admin and webhook routes.

pub mod admin;
mod listener;

pub use self::listener::{BindError, Listener};
