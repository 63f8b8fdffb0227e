//! Orders of events that an earlier form of a rule got wrong.

use super::MAJORITY;
use super::directory::lsn;
use super::scenario::Scenario;
use super::script::take_over;
use super::step::Step::*;
use super::step::{A, B, C, set_of};
use super::world::World;

/// Only `c` is left of term 2. Its log would win the next take-over over all that `a` went on to commit.
#[test]
fn a_sole_voter_is_not_replaced_until_the_members_that_do_not_vote_have_answered() {
    let scenario = Scenario::new(3, &["ANY 1 (b)"]);
    let mut world = World::scripted(&scenario);
    world.play(&take_over(B, &[]));
    world.play(&[Connect(C, B), Empty(B)]);
    assert!(!world.commits(A, &[B]));

    // If there was no take-over, `c` says so.
    let mut world = World::scripted(&scenario);
    world.play(&[Empty(B)]);
    assert!(world.commits(A, &[B, C]));
}

/// The configuration that `a` and the copy know gives `c` no vote, but a later one did.
#[test]
fn a_take_over_with_a_copy_waits_for_the_members_that_do_not_vote() {
    let scenario = Scenario::new(3, &["ANY 1 (b)", "ANY 2 (b, c)"]);
    let mut world = World::scripted(&scenario);
    world.play(&[Copy(B), Stand(B, 0, Some(1)), Win(B)]);
    assert!(world.commits(B, &[C]));
    world.play(&[Ask(A, C), Restore]);
    assert!(world.refusal(A, &[B]).contains("it needs more of c"));
    world.play(&[Stand(A, set_of(&[B, C]), None), Promise(A, B), Promise(A, C), Fetch(A), Win(A)]);
}

#[test]
fn a_slot_is_not_lost_to_the_older_position_that_a_new_primary_knows() {
    let scenario = Scenario::new(3, &[MAJORITY]).with_slot();
    let mut world = World::scripted(&scenario);
    // `b` hears that the client has read the record, and trims it. `c` does not hear.
    world.play(&[Append(A), Receive(B), Receive(C), Consume(A), Notify(B), Trim(B)]);
    world.play(&take_over(C, &[B]));
    assert!(world.commits(C, &[B]));
    // `b` holds the next record, and has a slot to serve.
    assert!(world.after(Trim(B)).is_none());
    world.play(&take_over(B, &[C]));
}

#[test]
fn a_standby_does_not_hold_its_log_for_a_primary_that_has_it_all() {
    let scenario = Scenario::new(3, &[MAJORITY]).with_slot();
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[B, C]));
    world.play(&[Consume(A), Notify(B), Trim(B)]);
    assert_eq!(world.dir(B).history.start, lsn(1));
}

/// With `a` gone, `c` would have lost its id and its vote, and nothing could have committed.
#[test]
fn a_voter_is_not_thought_rolled_back_from_a_position_that_it_never_acknowledged() {
    let scenario = Scenario::new(3, &["ANY 2 (a, b)", MAJORITY]).holding_nothing();
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[B]));
    // `c` gains a vote while it is behind the start of `a`, which takes it to be at that start.
    world.play(&[Trim(A), Change(A, 1)]);
    world.settle(A, &[B]);
    world.play(&take_over(B, &[C]));
    assert!(world.commits(B, &[C]));
}
