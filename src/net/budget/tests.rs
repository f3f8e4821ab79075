//! Tests of the eviction rules, without sockets.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use futures_util::FutureExt;
use proptest::prelude::*;

use super::{
    account::{Admission, Charge},
    limits::Capacity,
    owners::Owner,
    port::Budget,
};
use crate::common::identity::Name;

const MIB: usize = 1 << 20;

fn budget() -> Arc<Budget> {
    Budget::new("test", Capacity { connections: 8, streams: 0, bytes: 64 * MIB })
}

fn user(number: u8) -> Owner {
    Owner::User(Name::new("user", &format!("u-{number}")).unwrap())
}

fn connect(budget: &Arc<Budget>, owner: Option<u8>, bytes: usize) -> (Admission, Charge) {
    let admission = Admission::new(budget);
    if let Some(number) = owner {
        let _ = admission.account.authenticate(|| user(number));
    }
    let charge = admission.account.charge(bytes);
    (admission, charge)
}

fn is_open((admission, _): &(Admission, Charge)) -> bool {
    // One that is merely waiting for evicted ones to close is still open.
    admission.account.unless_evicted(async {}).now_or_never() != Some(None)
}

#[test]
fn unauthenticated_clients_go_first_and_then_the_largest_connection_of_whoever_holds_most() {
    let budget = budget();
    let held = [(None, 10), (None, 1), (Some(1), 20), (Some(2), 10), (Some(2), 15)]
        .map(|(owner, mib)| connect(&budget, owner, mib * MIB));
    let _more = connect(&budget, Some(3), 10 * MIB);
    assert_eq!(held.each_ref().map(is_open), [false, true, true, true, true]);
    let _yet_more = connect(&budget, Some(4), 10 * MIB);
    assert_eq!(held.each_ref().map(is_open), [false, true, true, true, false]);
}

#[test]
fn when_memory_is_tight_only_whoever_holds_most_is_refused_and_never_because_of_unauthenticated_clients() {
    let budget = budget();
    let (admission, mut charge) = connect(&budget, Some(1), 50 * MIB);
    let _unauthenticated = connect(&budget, None, 12 * MIB);
    let has_capacity = || [1, 2].map(|number| admission.account.check_capacity(|| user(number)).is_ok());
    assert_eq!(has_capacity(), [true, true]);
    charge.resize(57 * MIB);
    assert_eq!(has_capacity(), [false, true]);
}

#[test]
fn a_newcomer_is_refused_before_an_equal_is_cut_and_spare_memory_counts_against_nobody() {
    let budget = Budget::new("test", Capacity { connections: 1000, streams: 0, bytes: 16 * MIB });
    let slow = connect(&budget, Some(0), 0);
    let spare: Vec<_> = std::iter::from_fn(|| slow.0.account.spare_memory(MIB)).collect();
    assert_eq!(spare.len(), 4);
    let has_capacity = |number: &u8| slow.0.account.check_capacity(|| user(*number)).is_ok();
    let equals: Vec<_> = (1..=u8::MAX)
        .take_while(has_capacity)
        .map(|number| connect(&budget, Some(number), 100 << 10))
        .collect();
    assert!((100..120).contains(&equals.len()) && equals.iter().all(is_open), "{}", equals.len());
    let _greedy = connect(&budget, Some(1), 3 * MIB);
    assert!(is_open(&slow));
}

proptest! {
    #![proptest_config(crate::common::util::testing::seeded())]

    #[test]
    fn the_limits_hold_after_every_step_and_all_is_given_back(
        steps in prop::collection::vec((prop::option::of(0..4u8), 0..30 * MIB, any::<prop::sample::Index>(), 0..3u8), 0..60),
    ) {
        let budget = budget();
        let mut held: Vec<(Admission, Charge)> = Vec::new();
        for (owner, bytes, index, action) in steps {
            match (action, held.len()) {
                (0, count @ 1..) => drop(held.swap_remove(index.index(count))),
                (1, count @ 1..) => held[index.index(count)].1.resize(bytes),
                _ => held.push(connect(&budget, owner, bytes)),
            }
            prop_assert!(!budget.meter.is_overdrawn() && budget.owners.lock().authenticated() <= 8);
        }
        held.clear();
        prop_assert_eq!(budget.meter.total.load(Relaxed) + budget.meter.unauthenticated.load(Relaxed), 0);
        prop_assert!(budget.keep_pace().now_or_never().is_some());
    }
}
