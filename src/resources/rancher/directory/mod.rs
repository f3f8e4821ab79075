//! The user directory, which lists the users whom Rancher would let into this cluster. `sync` writes the
//! directory, and sign-in reads it.
//!
//! The directory uses ace-proxy's own resources, which Rancher neither reads nor deletes. Settings that apply
//! to many users, such as a provider's access mode, are in one [`Access`] object, so that changing them takes
//! one write.

mod access;
mod denial;
mod index;
mod login;
mod principal;
#[cfg(test)]
mod tests;
mod user;

pub use self::{
    access::{ACCESS, ACCESS_NAME, Access, AccessMode, ProviderAccess},
    denial::Denial,
    index::{Assertion, Directory, GroupSource},
    login::{LoginSettings, ProviderLogin, subject_claim},
    principal::{LOCAL_PROVIDER, is_system_principal, provider_of_group, provider_of_user},
    user::{PEOPLE, Person},
};
