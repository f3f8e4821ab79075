//! General helpers that do not depend on Kubernetes or Rancher.

pub mod clock;
pub mod files;
pub mod names;
pub mod os;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod yaml;
