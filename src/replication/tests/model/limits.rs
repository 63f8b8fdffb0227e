//! Where the promise ends. Each test loses a directory at a moment that the searches leave out.
//!
//! They all rest on one rule: when a node answers to every name, nothing more can be learnt. Without
//! that, a rebuilt standby could never vote again, and a cluster could never be moved.

use super::MAJORITY;
use super::ledger::Flaw;
use super::scenario::Scenario;
use super::script::take_over;
use super::step::Step::*;
use super::step::{A, B, C};
use super::world::World;

#[test]
fn a_copy_cannot_wait_for_nodes_that_joined_after_it_was_taken() {
    let scenario = Scenario::new(3, &["", MAJORITY]).just_created().reckless();
    let mut world = World::scripted(&scenario);
    world.play(&[Copy(A), Change(A, 1)]);
    assert!(world.commits(A, &[B, C]));
    world.play(&[Restore]);
    // It gives way if either of them is heard in time.
    assert!(!world.after(Ask(A, B)).unwrap().machines[A].is_primary());
    assert_eq!(world.flaw_after(&[Begin(A)]), Some(Flaw::CommitLost));
}

#[test]
fn a_second_loss_before_the_first_is_made_good_can_hide_a_term() {
    let scenario = Scenario::new(3, &[MAJORITY]).reckless();
    let mut world = World::scripted(&scenario);
    world.play(&take_over(C, &[B]));
    assert!(world.commits(C, &[B]));
    // The new `b` leaves `a` unnoticed, and copies the commit from `c`.
    world.play(&[Empty(B), Connect(B, A), Stall(B), Connect(B, C), Receive(B)]);
    world.play(&[Empty(C), Connect(C, A), Reconfigure(A)]);
    assert_eq!(world.flaw_after(&[Append(A), Receive(C)]), Some(Flaw::Conflict));
}

#[test]
fn a_replaced_standby_that_was_enough_by_itself_can_still_take_over() {
    let scenario = Scenario::new(2, &["ANY 1 (b)"]).reckless();
    let (mut world, spare) = (World::scripted(&scenario), 2);
    world.play(&[Replace(B)]);
    assert!(world.commits(A, &[spare]));
    assert_eq!(world.flaw_after(&take_over(B, &[])), Some(Flaw::CommitLost));
}
