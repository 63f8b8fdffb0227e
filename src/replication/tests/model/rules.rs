//! Shows that each rule is needed. Each scenario is safe, and is not once its rule is taken out.

use super::MAJORITY;
use super::ledger::Flaw;
use super::scenario::Event::*;
use super::scenario::{Rule, Scenario};
use super::script::take_over;
use super::search::{assert_safe, explore};
use super::step::{A, B, C, Step};

#[track_caller]
fn assert_needed(rule: Rule, scenario: Scenario, flaw: Flaw) {
    assert_safe(explore(&scenario));
    let found = explore(&scenario.without(rule)).expect_err("no invariant needs the rule");
    println!("without {rule:?}: {found}");
    assert_eq!(found.flaw, flaw);
}

fn three_nodes() -> Scenario {
    Scenario::new(3, &[MAJORITY])
}

#[test]
fn a_restart_must_come_back_in_the_last_role() {
    let scenario = three_nodes().after(&take_over(B, &[A])).allow(&[(Append, 1), (Restart, 1)]);
    assert_needed(Rule::RestartKeepsTheRole, scenario, Flaw::CommitLost);
}

#[test]
fn an_emptied_node_must_take_a_new_identity() {
    let scenario = three_nodes().after(&take_over(C, &[B])).allow(&[(Append, 1), (Empty, 1)]);
    assert_needed(Rule::DirectoryHasAnIdentity, scenario, Flaw::CommitLost);
}

#[test]
fn a_copy_of_any_node_must_know_that_it_is_one() {
    for host in [A, B] {
        let opening = [Step::Copy(host), Step::Append(A), Step::Receive(B)];
        let scenario = three_nodes().after(&opening).allow(&[(Restore, 1), (TakeOver, 1)]);
        assert_needed(Rule::CopyKnowsItIsOne, scenario, Flaw::CommitLost);
    }
}

#[test]
fn a_change_of_policy_must_wait_until_it_is_safe() {
    let scenario = Scenario::new(3, &[MAJORITY, "ANY 1 (a, b, c)"]);
    let scenario = scenario.allow(&[(Append, 1), (Change, 1), (TakeOver, 1)]);
    assert_needed(Rule::ChangeWaitsUntilSafe, scenario, Flaw::CommitLost);
}

#[test]
fn a_reader_must_be_shown_only_what_is_released() {
    let scenario = three_nodes().after(&[Step::Append(A)]);
    let scenario = scenario.allow(&[(Append, 1), (TakeOver, 1), (Read, 1)]);
    assert_needed(Rule::OnlyReleasedIsShown, scenario, Flaw::ShownRemoved);
}

#[test]
fn a_trim_must_stop_at_the_released_position() {
    let scenario = three_nodes().holding_nothing().allow(&[(Append, 2), (Trim, 1)]);
    assert_needed(Rule::TrimStopsAtReleased, scenario, Flaw::StartUnreleased);
}

#[test]
fn an_acknowledgement_must_be_a_range() {
    let scenario = three_nodes().holding_nothing().allow(&[(Append, 1), (Trim, 1), (Restart, 1)]);
    assert_needed(Rule::AcknowledgementIsARange, scenario, Flaw::FalseAcknowledgement);
}

#[test]
fn slots_and_the_positions_of_members_must_be_held_on_every_node() {
    let scenario = three_nodes().after(&[Step::Append(A), Step::Receive(B)]);
    let scenario = scenario.allow(&[(Trim, 1), (TakeOver, 1)]);
    assert_needed(Rule::HoldsBelongToTheCluster, scenario.clone(), Flaw::MemberNotHeld);
    assert_needed(Rule::HoldsBelongToTheCluster, scenario.with_slot(), Flaw::SlotNotHeld);
}

#[test]
fn a_read_barrier_must_ask_the_voters_anew_and_cover_earlier_terms() {
    let scenario =
        three_nodes().after(&[Step::Append(A), Step::Receive(B)]).allow(&[(TakeOver, 1)]);
    let [one, two] = [1, 2].map(|count| scenario.clone().allow(&[(Barrier, count)]));
    assert_needed(Rule::BarrierAsksTheVoters, one.clone(), Flaw::DeposedPassesBarrier);
    assert_needed(
        Rule::BarrierTakesANewRound,
        two.allow(&[(Stall, 1)]),
        Flaw::DeposedPassesBarrier,
    );
    assert_needed(Rule::BarrierCoversEarlierTerms, one, Flaw::StaleRead);
}
