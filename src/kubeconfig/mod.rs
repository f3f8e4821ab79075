//! Kubeconfigs: finding them, reading them as kubectl does, and writing them.

mod contexts;
pub mod file;
pub mod write;

pub use self::contexts::goes_through_rancher;
