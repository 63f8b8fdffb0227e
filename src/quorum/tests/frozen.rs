//! Tests of lock-freedom. A thread is frozen before each of its atomic accesses in turn.

use crate::sync::freeze;
use crate::sync::task::Task;
use crate::{Ack, Mode, Quorum, StandbyHandle};

const PAGE: usize = 64;

/// Under `ANY 2 (a, b, c)`, `b` and `c` must commit whatever the victim has done with `a`.
fn freeze_everywhere(victim: fn(&Quorum, &mut Option<StandbyHandle>)) {
    for access in 0.. {
        let quorum = Quorum::new("ANY 2 (a, b, c)".parse().unwrap());
        let [a, mut b, mut c] = ["a", "b", "c"].map(|name| quorum.connect(name).unwrap());
        let mut a = Some(a);
        let mut earlier: Vec<_> =
            (0..3 * PAGE).map(|_| Task::start(quorum.wait(10, Mode::Flush))).collect();
        b.ack(Ack::applied(10)).unwrap();

        let was_frozen = freeze::at(
            access,
            || victim(&quorum, &mut a),
            || {
                let mut later = Task::start(quorum.wait(20, Mode::Flush));
                b.ack(Ack::applied(20)).unwrap();
                c.ack(Ack::applied(20)).unwrap();
                assert!(later.succeeded(), "frozen at access {access}");
                let delayed = earlier.iter_mut().map(Task::succeeded).filter(|done| !done).count();
                assert!(delayed <= PAGE, "frozen at access {access}");
            },
        );
        if !was_frozen {
            return assert!(access > 3, "the victim was hardly ever frozen");
        }
        assert!(earlier.iter_mut().all(Task::succeeded), "thawed at access {access}");
    }
}

#[test]
fn a_frozen_ack_delays_at_most_one_page_of_earlier_waits() {
    freeze_everywhere(|_, a| a.as_mut().unwrap().ack(Ack::applied(10)).unwrap());
}

#[test]
fn a_frozen_revision_of_a_vote_stops_no_commit() {
    fn revise(a: &mut Option<StandbyHandle>, to: u64) {
        let a = a.as_mut().unwrap();
        [10, to].into_iter().for_each(|lsn| a.ack(Ack::applied(lsn)).unwrap());
    }
    freeze_everywhere(|_, a| revise(a, 5));
    freeze_everywhere(|_, a| revise(a, 0));
}

#[test]
fn a_frozen_ack_neither_delays_a_recount_nor_keeps_its_sweep_from_a_laggard() {
    for access in 0.. {
        let quorum = Quorum::new("ANY 3 (*)".parse().unwrap());
        let [mut victim, mut others @ ..] =
            ["a", "b", "c", "d", "e", "f"].map(|name| quorum.connect(name).unwrap());
        others.iter_mut().for_each(|standby| standby.ack(Ack::flushed(1)).unwrap());
        let mut earlier: Vec<_> =
            (0..3 * PAGE).map(|_| Task::start(quorum.wait(10, Mode::Flush))).collect();
        others[..2].iter_mut().for_each(|standby| standby.ack(Ack::flushed(10)).unwrap());

        let frozen = || victim.ack(Ack::flushed(10)).unwrap();
        let was_frozen = freeze::at(access, frozen, || {
            others[4].ack(Ack::flushed(2)).unwrap();
            let delayed = earlier.iter_mut().map(Task::succeeded).filter(|done| !done).count();
            let is_released = quorum.released(Mode::Flush).get() == 10;
            assert!(delayed <= PAGE || !is_released, "frozen at access {access}");

            let mut later = Task::start(quorum.wait(20, Mode::Flush));
            others[..3].iter_mut().for_each(|standby| standby.ack(Ack::flushed(20)).unwrap());
            assert!(later.succeeded(), "frozen at access {access}");
        });
        if !was_frozen {
            return assert!(access > 3, "the victim was hardly ever frozen");
        }
    }
}

#[test]
fn a_writer_frozen_with_its_lock_stops_no_commit() {
    freeze_everywhere(|quorum, _| quorum.set_policy("ANY 2 (*)".parse().unwrap()));
    freeze_everywhere(|quorum, _| drop(quorum.connect("a")));
    freeze_everywhere(|_, a| *a = None);
    freeze_everywhere(|quorum, _| drop(quorum.require("a".parse().unwrap())));
}

#[test]
fn nothing_that_is_frozen_stops_an_expression_or_a_requirement() {
    type Victim = fn(&Quorum, &mut StandbyHandle);
    let victims: [Victim; 3] = [
        |_, a| a.ack(Ack::flushed(10)).unwrap(),
        |quorum, _| drop(quorum.connect("a")),
        |quorum, _| drop(quorum.require("b".parse().unwrap())),
    ];
    for victim in victims {
        let was_frozen = |&access: &usize| {
            let quorum = Quorum::new("ANY 1 (a, b) AND ANY 1 (a, c)".parse().unwrap());
            let requirement = quorum.require("ANY 2 (*) OR ANY 1 (a)".parse().unwrap()).unwrap();
            let [mut a, mut b, mut c] = ["a", "b", "c"].map(|name| quorum.connect(name).unwrap());
            let others = || {
                let mut own = Task::start(quorum.wait(20, Mode::Flush));
                let mut required = Task::start(requirement.wait(20, Mode::Flush));
                b.ack(Ack::flushed(20)).unwrap();
                c.ack(Ack::flushed(20)).unwrap();
                assert!(own.succeeded() && required.succeeded(), "frozen at access {access}");
            };
            freeze::at(access, || victim(&quorum, &mut a), others)
        };
        assert!((0..).take_while(was_frozen).count() > 3, "the victim was hardly ever frozen");
    }
}

#[test]
fn a_frozen_wait_hides_no_demand() {
    for access in 0.. {
        let quorum = Quorum::new("a".parse().unwrap());
        let mut demand = Task::start(quorum.demand(Mode::Flush));
        let victim = || drop(Task::start(quorum.wait(10, Mode::Flush)));
        let was_frozen = freeze::at(access, victim, || {
            let _later = Task::start(quorum.wait(20, Mode::Flush));
            assert!(demand.succeeded(), "frozen at access {access}");
        });
        if !was_frozen {
            return assert!(access > 3, "the victim was hardly ever frozen");
        }
    }
}
