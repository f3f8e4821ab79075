//! Limits on the connections, streams and memory that callers can use.
//!
//! Each connection has an [`Account`], and all memory that is held for the connection is a [`Charge`] to that
//! account. A connection counts as unauthenticated until a request on it authenticates; that user then owns
//! the connection. There are no fixed quotas, so one user may use all of an idle proxy. When a limit is
//! reached, **the owner who uses the most is refused or evicted.**
//!
//! | Limit | Unauthenticated connections | The largest owner | Any other owner |
//! |---|---|---|---|
//! | Connections | The oldest is closed | Is refused | Evicts one of the largest owner's |
//! | Streams | | Is refused | Evicts one of the largest owner's |
//! | Memory | Are closed first | Is refused at 7/8, evicted at 8/8 | Is served if an owner has much more |
//!
//! The apiserver's seats (API Priority and Fairness) are limited too, and a seat cannot be taken back. An
//! owner may therefore hold only a few seats by not reading: see [`BackpressurePermit`]. The owner's other responses are
//! read ahead into [`SpareMemory`], and further list requests wait.
//!
//! Unauthenticated connections are not told apart by address: behind a load balancer they all have the same
//! address, and in a flood each has its own. They are told apart by age, because a legitimate client
//! authenticates within a few round trips and so is always among the newest.

mod account;
mod backpressure;
pub mod costs;
mod limits;
mod owners;
mod port;
#[cfg(test)]
mod tests;
mod usage;

pub use self::{
    account::{Account, Admission, Charge, SpareMemory},
    backpressure::BackpressurePermit,
    limits::Capacity,
    owners::{Owner, StreamKey},
    port::{Budget, StreamSlot},
};
