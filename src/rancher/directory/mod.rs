//! The directory: whom Rancher would let into this cluster, as `sync` mirrors it and sign-in reads it.
//!
//! It is of our own kinds, which Rancher neither reads nor deletes. What concerns many people, such as a provider's access
//! mode, is in one [`Access`], so that changing it takes one write however many they are.

mod access;
mod denial;
mod index;
mod login;
mod person;
mod principal;
#[cfg(test)]
mod tests;

pub use self::{
    access::{ACCESS, ACCESS_NAME, Access, AccessMode, ProviderAccess},
    denial::Denial,
    index::{Assertion, Directory, GroupSource},
    login::{LoginSettings, ProviderLogin, subject_claim},
    person::{PEOPLE, Person},
    principal::{LOCAL_PROVIDER, is_system_principal, provider_of_group, provider_of_user},
};
