//! What callers may make the process hold: connections, streams and bytes.
//!
//! Each connection has an [`Account`], and all that is held for it is a [`Charge`] to that account. An account
//! belongs to the strangers until somebody logs in on it. There are no fixed shares, so one user may have all
//! of an idle proxy. When something runs short, one rule applies: **whoever holds the most gives way.**
//!
//! | Short of | Strangers | The user who holds the most | Anybody else |
//! |---|---|---|---|
//! | Connections | The oldest is closed | Is refused | Takes one of that user's |
//! | Streams | | Is refused | Takes one of that user's |
//! | Bytes | Go first, down to a small floor | Is refused from 7/8 on, and loses connections past the limit | Is served, unless that would cut somebody who holds no more |
//!
//! The apiserver's seats are short too, and cannot be taken back. So a holder may keep only a few by not reading: see
//! [`Pause`]. Their other replies are read ahead into [`SpareMemory`], and further lists wait their turn.
//!
//! Addresses play no part among strangers: behind a load balancer all have one, and in a flood each has its own.
//! Age does, since an honest stranger logs in within a few round trips, and so is always among the youngest.

mod account;
mod balance;
mod capacity;
pub mod costs;
mod holder;
mod ledger;
mod meter;
mod pause;
mod shared;
#[cfg(test)]
mod tests;

pub use self::{
    account::{Account, Admission, Charge, SpareMemory},
    capacity::Capacity,
    holder::Holder,
    ledger::StreamKey,
    pause::Pause,
    shared::{Budget, StreamSlot},
};
