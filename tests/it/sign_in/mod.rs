//! Signing in at an identity provider as a user of Rancher's. The provider and Rancher's objects are stand-ins.

pub mod company;
mod directory;
mod door;
mod like_rancher;
mod tools;
