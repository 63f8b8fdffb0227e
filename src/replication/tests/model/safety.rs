//! Searches that are quick enough for a debug build.

use super::MAJORITY;
use super::scenario::Event::{self, *};
use super::scenario::Scenario;
use super::script::take_over;
use super::search::{assert_safe, explore, wander};
use super::step::{A, B, C, Step, set_of};

/// Returns clusters with more to happen than can be searched in full.
pub(super) fn deep_scenarios() -> Vec<Scenario> {
    const FIVE: &str = "ANY 3 (a, b, c, d, e)";
    const USUAL: &[(Event, u8)] = &[
        (Append, 6),
        (TakeOver, 5),
        (Reconfigure, 16),
        (Restart, 1),
        (Crash, 2),
        (Stall, 2),
        (Read, 2),
        (Barrier, 4),
    ];
    const CHANGES: &[(Event, u8)] = &[(Change, 3)];
    const LOSSES: &[(Event, u8)] = &[(Empty, 2), (Copy, 2), (Restore, 2), (Move, 2)];
    const TWINS: &[(Event, u8)] = &[(Copy, 1), (Clone, 1), (Replace, 1)];
    const TRIMS: &[(Event, u8)] = &[(Trim, 8)];

    let two = || Scenario::new(2, &["ANY 1 (b)", "ANY 2 (a, b)", "ANY 1 (*)", ""]).allow(CHANGES);
    let three = || Scenario::new(3, &[MAJORITY]);
    let changing = |first| {
        let policies =
            [first, MAJORITY, "ANY 1 (c)", "ANY 1 (b, c)", "ANY 1 (a, b, c)", "ANY 1 (*)", ""];
        Scenario::new(3, &policies).allow(CHANGES)
    };
    let five = || Scenario::new(5, &[FIVE]);
    let scenarios = [
        two().with_unnamed_primary().just_created(),
        two().allow(LOSSES),
        three().just_created().allow(LOSSES),
        three().allow(TWINS),
        three().with_slot().allow(TRIMS),
        three().holding_nothing().allow(TRIMS).allow(LOSSES),
        changing("").just_created(),
        changing("ANY 2 (b, c)").with_unnamed_primary().allow(LOSSES),
        changing("ANY 1 (b)").allow(LOSSES),
        changing("ANY 1 (b)").holding_nothing().allow(TRIMS),
        five().allow(LOSSES),
        five().allow(TWINS),
        five().with_slot().allow(TRIMS),
        Scenario::new(5, &[FIVE, MAJORITY, "ANY 2 (c, d, e)", "ANY 2 (*)"]).allow(CHANGES),
    ];
    scenarios.map(|scenario| scenario.allow(USUAL)).into()
}

#[test]
fn two_nodes_are_safe_under_each_policy() {
    for policy in ["ANY 1 (b)", "ANY 2 (a, b)", "ANY 1 (*)", ""] {
        let scenario = Scenario::new(2, &[policy]).allow(&[(Append, 1), (TakeOver, 2), (Crash, 1)]);
        assert_safe(explore(&scenario));
    }
}

#[test]
fn two_nodes_are_safe_while_the_policy_changes() {
    let scenario = Scenario::new(2, &["ANY 1 (b)", "ANY 1 (*)", ""]).with_unnamed_primary();
    assert_safe(explore(&scenario.allow(&[(Append, 1), (TakeOver, 1), (Change, 2)])));
}

#[test]
fn two_nodes_are_safe_when_either_is_restored() {
    let events = [(Append, 1), (TakeOver, 1), (Copy, 1), (Restore, 1)];
    assert_safe(explore(&Scenario::new(2, &["ANY 1 (b)"]).allow(&events)));
}

#[test]
fn rival_candidates_are_safe() {
    let scenario = Scenario::new(3, &[MAJORITY]).allow(&[(Append, 1), (TakeOver, 2)]);
    assert_safe(explore(&scenario));
}

/// Any one node holds every commit here, so only the need for a majority keeps rivals apart.
#[test]
fn rivals_that_each_ask_for_a_weaker_policy_are_safe() {
    let opening = [Step::Stand(B, set_of(&[A]), Some(1))];
    let scenario = Scenario::new(3, &["ANY 3 (a, b, c)", ""]).after(&opening);
    assert_safe(explore(&scenario.allow(&[(Append, 1), (TakeOver, 1), (Change, 1)])));
}

/// `a` leads term 3 with two records of term 1, and the empty log of term 2 outranks a part of those.
#[test]
fn records_of_an_earlier_term_are_not_released_too_soon() {
    let (records, hears) = (vec![Step::Append(A); 2], vec![Step::Ask(A, B)]);
    let opening = [records, take_over(B, &[C]), hears, take_over(A, &[C])].concat();
    assert_safe(explore(&Scenario::new(3, &[MAJORITY]).after(&opening).allow(&[(TakeOver, 1)])));
}

#[test]
fn a_take_over_is_safe_with_late_replies() {
    let scenario = Scenario::new(3, &[MAJORITY]).allow(&[(Append, 1), (TakeOver, 1), (Stall, 1)]);
    assert_safe(explore(&scenario));
}

#[test]
fn no_deposed_primary_passes_a_read_barrier() {
    let events = [(Append, 1), (TakeOver, 1), (Barrier, 1)];
    assert_safe(explore(&Scenario::new(3, &[MAJORITY]).allow(&events).allow(&[(Stall, 1)])));
    let changing = Scenario::new(2, &["ANY 1 (b)", "ANY 1 (*)", ""]).allow(&[(Change, 1)]);
    assert_safe(explore(&changing.allow(&events)));
}

#[test]
fn a_take_over_is_safe_when_any_node_is_emptied() {
    for policy in [MAJORITY, "ANY 1 (b)"] {
        let scenario = Scenario::new(3, &[policy]).allow(&[(Append, 1), (TakeOver, 1), (Empty, 1)]);
        assert_safe(explore(&scenario));
    }
}

#[test]
fn a_clone_of_the_primary_is_safe_beside_it() {
    let scenario = Scenario::new(3, &[MAJORITY]).after(&[Step::Copy(A), Step::Clone]);
    assert_safe(explore(&scenario.allow(&[(Append, 1), (Reconfigure, 2)])));
}

#[test]
fn a_replaced_machine_may_come_back() {
    let scenario = Scenario::new(3, &[MAJORITY]).after(&[Step::Replace(B), Step::Connect(3, A)]);
    assert_safe(explore(&scenario.allow(&[(Append, 1), (TakeOver, 1), (Reconfigure, 0)])));
}

#[test]
fn random_walks_are_safe() {
    for scenario in deep_scenarios() {
        assert_safe(wander(&scenario, 30));
    }
}
