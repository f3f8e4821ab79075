//! A revocation is never missed unnoticed.

mod chaos;
mod checker;
mod cost;
mod faults;
mod late_events;
