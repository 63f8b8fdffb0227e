//! Tests of the work that an acknowledgement does. A needless count changes no result, so only
//! these tests can catch it.

use crate::sync::freeze::count_accesses;
use crate::sync::task::Task;
use crate::{Ack, Mode, Quorum};

/// Returns the atomic accesses for each acknowledgement, when every standby gives one for every
/// position.
fn cost(policy: &str, standbys: usize) -> usize {
    const ROUNDS: u64 = 20;
    let quorum = Quorum::new(policy.parse().unwrap());
    let mut handles: Vec<_> =
        (0..standbys).map(|i| quorum.connect(i.to_string()).unwrap()).collect();
    handles.iter_mut().for_each(|standby| standby.ack(Ack::applied(1)).unwrap());
    let mut rng = fastrand::Rng::with_seed(1);
    let accesses = count_accesses(|| {
        for lsn in 2..2 + ROUNDS {
            rng.shuffle(&mut handles);
            handles.iter_mut().for_each(|standby| standby.ack(Ack::applied(lsn)).unwrap());
        }
    });
    accesses / (standbys * ROUNDS as usize)
}

#[test]
fn an_ack_costs_no_more_among_ten_times_the_standbys() {
    for (few, many) in
        [("ANY 6", "ANY 51"), ("ANY 1", "ANY 1"), ("FIRST 1", "FIRST 1"), ("FIRST 10", "FIRST 100")]
    {
        let (small, large) = (cost(&format!("{few} (*)"), 10), cost(&format!("{many} (*)"), 100));
        assert!(
            large <= small + small / 10,
            "{large} accesses under {many}, and {small} under {few}"
        );
    }
}

#[test]
fn an_expression_over_large_lists_skips_most_of_its_counts() {
    // One count reads three words of each of 120 votes, twice.
    let (accesses, count) = (cost("ANY 51 (*) AND FIRST 20 (*)", 100), 3 * 120 * 2);
    assert!(accesses < count / 6, "{accesses} accesses for each acknowledgement");
}

#[test]
fn a_requirement_costs_nothing_once_it_is_dropped() {
    let quorum = Quorum::new("a".parse().unwrap());
    let (mut a, mut lsn) = (quorum.connect("a").unwrap(), 0);
    let mut cost = || {
        lsn += 2;
        a.ack(Ack::applied(lsn)).unwrap();
        count_accesses(|| a.ack(Ack::applied(lsn + 1)).unwrap())
    };
    let before = cost();
    let (other, requirement) =
        (quorum.require("b".parse().unwrap()), quorum.require("a".parse().unwrap()));
    assert!(cost() > before);
    drop(requirement);
    assert_eq!(cost(), before, "{other:?} does not list the standby");
}

#[test]
fn an_ack_for_what_is_released_neither_counts_nor_sweeps() {
    let cost = |policy: &str, waiters: usize| {
        let quorum = Quorum::new(policy.parse().unwrap());
        let mut standbys = ["a", "b", "c", "d", "e"].map(|name| quorum.connect(name).unwrap());
        let _waits: Vec<_> =
            (0..waiters).map(|_| Task::start(quorum.wait(100, Mode::Flush))).collect();
        standbys.iter_mut().for_each(|standby| standby.ack(Ack::applied(1)).unwrap());
        let [others @ .., last] = &mut standbys;
        others.iter_mut().for_each(|standby| standby.ack(Ack::applied(2)).unwrap());
        count_accesses(|| last.ack(Ack::applied(2)).unwrap())
    };
    let least = cost("ANY 1 (a, e)", 0);
    for policy in ["ANY 2 (a, b, e)", "ANY 3 (*)", "FIRST 2 (*)", "ANY 1 (a, b) AND ANY 1 (c, e)"] {
        assert_eq!(cost(policy, 200), least, "{policy}");
    }
}
