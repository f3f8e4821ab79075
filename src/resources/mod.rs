//! The Kubernetes objects that ace-proxy reads and writes: Rancher's objects, tokens, locks and sessions.

pub mod certificate;
pub mod locks;
pub mod rancher;
pub mod sessions;
pub mod tokens;
