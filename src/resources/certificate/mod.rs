//! The CA and the serving certificate that the Helm chart's Job keeps in two Secrets.
//!
//! Users' kubeconfigs hold the CA, so it is made once and changes only by a [`rotation`].

mod issue;
mod rotation;
mod secrets;

pub use self::{
    rotation::{RotationState, RotationStep},
    secrets::{CertificateRequest, ensure},
};
