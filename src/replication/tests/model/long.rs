//! Searches that need a release build.

use super::MAJORITY;
use super::safety::deep_scenarios;
use super::scenario::Event::{self, *};
use super::scenario::Scenario;
use super::search::{assert_safe, explore, wander};
use super::step::{A, B, Step};

/// Searches every order of one commit, one take-over and `events`, which may allow more of those.
#[track_caller]
fn assert_safe_with(scenario: Scenario, events: &[(Event, u8)]) {
    assert_safe(explore(&scenario.allow(&[(Append, 1), (TakeOver, 1)]).allow(events)));
}

#[test]
#[ignore = "it needs a release build"]
fn take_overs_and_crashes_are_safe() {
    let three = || Scenario::new(3, &[MAJORITY]);
    assert_safe_with(three(), &[(Append, 2), (TakeOver, 2)]);
    assert_safe_with(three(), &[(Append, 2), (Crash, 1), (Stall, 1)]);
    assert_safe_with(three().just_created(), &[(Crash, 1)]);
    assert_safe_with(Scenario::new(2, &["ANY 1 (b)"]), &[(Append, 2), (TakeOver, 3), (Crash, 1)]);
}

#[test]
#[ignore = "it needs a release build"]
fn changes_of_policy_are_safe() {
    assert_safe_with(Scenario::new(3, &[MAJORITY, "ANY 1 (b)", "ANY 1 (*)", ""]), &[(Change, 2)]);
    assert_safe_with(Scenario::new(3, &["ANY 1 (b)", "ANY 1 (c)"]), &[(Change, 1), (Empty, 1)]);
}

#[test]
#[ignore = "it needs a release build"]
fn lost_directories_are_safe() {
    for policy in [MAJORITY, "ANY 1 (b)", "ANY 1 (*)", ""] {
        assert_safe_with(Scenario::new(3, &[policy]), &[(Copy, 1), (Restore, 1)]);
    }
    assert_safe_with(Scenario::new(3, &[MAJORITY]), &[(Empty, 2)]);
}

#[test]
#[ignore = "it needs a release build"]
fn two_machines_with_one_name_are_safe() {
    let three = || Scenario::new(3, &[MAJORITY]).allow(&[(Reconfigure, 2)]);
    for host in [A, B] {
        assert_safe_with(three().after(&[Step::Replace(host)]), &[(Reconfigure, 1)]);
    }
    assert_safe_with(three(), &[(Copy, 1), (Clone, 1), (TakeOver, 0)]);
}

#[test]
#[ignore = "it needs a release build"]
fn trims_are_safe() {
    let three = || Scenario::new(3, &[MAJORITY]);
    assert_safe_with(three().with_slot(), &[(Append, 2), (Trim, 2)]);
    assert_safe_with(three().holding_nothing(), &[(Append, 2), (Trim, 2)]);
}

#[test]
#[ignore = "it needs a release build"]
fn many_random_walks_are_safe() {
    for scenario in deep_scenarios() {
        assert_safe(wander(&scenario, 5_000));
    }
}
