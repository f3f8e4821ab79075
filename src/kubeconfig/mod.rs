//! Kubeconfigs: finding them, reading them as kubectl does, and writing them.

pub mod file;
pub mod write;
