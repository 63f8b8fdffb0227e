//! Worked examples, one step at a time. `a` leads term 1 when each begins.

use super::MAJORITY;
use super::directory::lsn;
use super::scenario::Scenario;
use super::script::take_over;
use super::step::Step::*;
use super::step::{A, B, C, set_of};
use super::world::World;

#[test]
fn a_candidate_fetches_the_commit_that_only_its_voter_holds() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[C]));

    // `b` lacks the commit, and is not enough by itself.
    assert_eq!(world.refusal(B, &[]), "under 'ANY 2 (a, b, c)' of term 1, it needs more of a, c");
    world.play(&[Stand(B, set_of(&[C]), None), Promise(B, C)]);
    // The promise has ended the stream of `c`, so `a` can commit no more.
    assert!(!world.commits(A, &[B, C]));
    assert!(world.after(Win(B)).is_none());
    world.play(&[Fetch(B), Win(B)]);
    assert!(world.commits(B, &[C]));

    // `a` hears of term 2, and sets aside the record that it never released.
    world.play(&[Ask(A, B), Connect(A, B)]);
    assert_eq!(world.dir(A).history.end, lsn(1));
    assert!(world.commits(B, &[A]));
}

#[test]
fn of_two_candidates_for_one_term_the_first_to_get_a_promise_wins() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    world.play(&[Stand(B, set_of(&[A, C]), None), Stand(C, set_of(&[A]), None), Promise(C, A)]);
    for refused in [Promise(B, A), Promise(B, C), Win(B)] {
        assert!(world.after(refused).is_none());
    }
    world.play(&[Win(C)]);
    assert!(world.commits(C, &[B]));
}

#[test]
fn a_late_acknowledgement_releases_only_what_the_new_primary_holds() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    world.play(&[Stall(B), Append(A), Receive(B)]);
    world.play(&take_over(B, &[C]));
    world.play(&[Deliver(A, B)]);
    assert_eq!(world.dir(A).released, lsn(1));
    assert_eq!(world.dir(B).records, world.dir(A).records);
}

#[test]
fn two_nodes_fail_over_and_back() {
    let scenario = Scenario::new(2, &["ANY 1 (b)"]);
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[B]));
    world.play(&take_over(B, &[]));
    assert!(world.commits(B, &[]) && !world.commits(A, &[B]));

    // `b` now commits on its own vote, so only its own promise will do.
    world.play(&[Ask(A, B)]);
    world.settle(B, &[A]);
    assert!(world.refusal(A, &[]).contains("only the primary of term 2, b, can show"));
    world.play(&take_over(A, &[B]));
    assert!(world.commits(A, &[B]));
}

#[test]
fn a_node_that_the_primary_has_not_admitted_cannot_take_over_with_the_sole_voter() {
    let scenario = Scenario::new(3, &["ANY 1 (b)"]).just_created();
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[B]));
    world.play(&[Connect(C, A)]);
    // If `b` were then emptied, `a` would admit it again, and would not think to ask `c`.
    assert!(world.refusal(C, &[B]).ends_with("it needs more of a"));
}

#[test]
fn a_weaker_policy_waits_until_no_take_over_could_miss_it() {
    let scenario = Scenario::new(3, &[MAJORITY, "ANY 1 (a, b, c)"]);
    let mut world = World::scripted(&scenario);
    world.play(&[Change(A, 1)]);
    // `b` and `c` could take over under the old policy, so commits still wait for that.
    assert!(!world.commits(A, &[]));
    world.settle(A, &[B]);
    assert!(world.commits(A, &[]));
    assert!(world.refusal(C, &[B]).contains("only the primary of term 1, a, can show"));
}

#[test]
fn the_rebuilt_standby_of_a_lone_primary_votes_again_by_itself() {
    for policy in ["ANY 1 (b)", "ANY 1 (*)", "ANY 2 (a, b)"] {
        let scenario = Scenario::new(2, &[policy]);
        let mut world = World::scripted(&scenario);
        world.play(&[Empty(B)]);
        assert!(world.commits(A, &[B]), "{policy}");
    }
}

#[test]
fn a_restored_standby_counts_once_another_member_has_confirmed_it() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    world.play(&[Copy(B)]);
    assert!(world.commits(A, &[B]));
    world.play(&[Restore]);

    // Neither the copy nor `c` has the commit, and they cannot take over together.
    assert!(world.refusal(C, &[B]).contains("b does not count, since it is a copy"));
    // The old `b` may have promised a later term, which `c` would know of.
    assert!(!world.commits(A, &[B]));
    world.settle(A, &[B, C]);
    assert!(world.commits(A, &[B]));
}

#[test]
fn a_restored_primary_gives_way_to_the_standby_that_has_more() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    world.play(&[Copy(A), Append(A), Receive(B), Restore, Connect(C, A)]);
    assert!(!world.leads(A));
    world.play(&[Connect(B, A)]);
    assert!(!world.machines[A].is_primary());
    world.play(&take_over(B, &[C]));
    assert!(world.commits(B, &[A, C]));
}

#[test]
fn a_primary_that_was_rolled_back_beneath_its_files_learns_so_from_a_host() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    let before = world.machines[A].directory.clone();
    assert!(world.commits(A, &[B]));
    world.machines[A].directory = before;
    world.start(A);
    world.play(&[Ask(A, B)]);
    assert!(!world.machines[A].is_primary() && !world.dir(A).state.counts());
}

#[test]
fn a_cluster_that_was_moved_whole_comes_back_when_every_member_answers() {
    let scenario = Scenario::new(3, &[MAJORITY]);
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[B, C]));
    world.play(&[Move(A), Move(B), Move(C)]);
    world.settle(A, &[B]);
    assert!(!world.leads(A));
    world.settle(A, &[B, C]);
    assert!(world.commits(A, &[C]));
}

#[test]
fn a_node_that_was_trimmed_past_starts_again_and_keeps_its_vote() {
    let scenario = Scenario::new(3, &[MAJORITY]).holding_nothing();
    let mut world = World::scripted(&scenario);
    assert!(world.commits(A, &[B]));
    world.play(&[Trim(B)]);
    world.play(&take_over(B, &[C]));
    assert!(world.commits(B, &[C]));

    // `c` has not acknowledged the commit that it skipped.
    let acknowledged = &world.machines[B].leader().unwrap().acknowledged;
    let holders = |count| acknowledged.holders(lsn(count), crate::Mode::Flush);
    assert_eq!((holders(1), holders(2)), (vec![], vec!["c"]));
}
