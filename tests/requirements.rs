//! Policies that a commit chooses, and the watermarks of standbys by name.

mod common;

use commitwait::Mode::{Apply, Flush};
use commitwait::{Ack, Lsn, Policy, Quorum, QuorumRequirement, WaitErrorKind};
use common::{Probe, now};

fn quorum(policy: &str) -> Quorum {
    Quorum::new(policy.parse().unwrap())
}

fn require(quorum: &Quorum, policy: &str) -> QuorumRequirement {
    quorum.require(policy.parse().unwrap()).unwrap()
}

#[test]
fn each_commit_waits_for_the_policy_that_it_chose() {
    let quorum = quorum("ANY 1 (a, b)");
    let payments = require(&quorum, "ANY 1 (a, b) AND ANY 1 (far)");
    let [mut a, mut far] = ["a", "far"].map(|name| quorum.connect(name).unwrap());
    let click = Probe::pending(quorum.wait(10, Flush));
    let mut payment = Probe::pending(payments.wait(10, Flush));

    a.ack(Ack::flushed(20)).unwrap();
    click.finish().unwrap();
    payment.assert_asleep();
    quorum.set_policy(Policy::none());
    payment.assert_asleep();
    far.batch().ack(Ack::flushed(15)).unwrap();
    let receipt = payment.finish().unwrap();
    assert_eq!((receipt.lsn().get(), receipt.is_replicated()), (15, true));

    now(payments.wait(15, Flush)).unwrap();
    drop(Probe::pending(payments.wait(15, Apply)));
    let counters = quorum.counters();
    assert_eq!((counters.waits, counters.fast_path_hits, counters.cancellations), (4, 1, 1));
}

#[test]
fn a_requirement_starts_from_the_acknowledgements_and_not_from_the_quorums_start() {
    let quorum = Quorum::builder("a".parse().unwrap()).start_at(100).build();
    let mut b = quorum.connect("b").unwrap();
    b.ack(Ack::flushed(7)).unwrap();
    let status = quorum.status();
    assert_eq!(["a", "b"].map(|name| require(&quorum, name).released(Flush).get()), [0, 7]);
    Probe::pending(quorum.changed(&status));
    assert!(quorum.require(Policy::none()).unwrap_err().to_string().contains("empty policy"));
}

#[test]
fn a_requirement_lasts_as_long_as_its_clones_and_its_waits() {
    let quorum = quorum("");
    let mut a = quorum.connect("a").unwrap();
    let requirement = require(&quorum, "a");
    let (mark, wait) = (requirement.watermark(Flush), Probe::pending(requirement.wait(10, Flush)));
    let beyond = Probe::pending(mark.wait(20));
    drop(requirement);
    a.ack(Ack::flushed(10)).unwrap();
    wait.finish().unwrap();
    assert_eq!(beyond.finish().unwrap_err().kind(), WaitErrorKind::Dropped);
}

#[test]
fn requirements_and_standbys_watermarks_close_with_the_quorum() {
    let quorum = quorum("a");
    let (before, named) = (require(&quorum, "b"), quorum.standby_watermark("b", Flush).unwrap());
    let (wait, closed) =
        (Probe::pending(before.wait(1, Apply)), Probe::pending(quorum.closed_owned()));
    assert!(quorum.close_cause().is_none());
    quorum.close("deposed");
    closed.finish();
    for error in [wait.finish(), now(require(&quorum, "c").wait(1, Flush))] {
        assert!(error.unwrap_err().to_string().ends_with("deposed"));
    }
    for cause in [quorum.close_cause(), named.close_cause()] {
        assert_eq!(cause.unwrap().to_string(), "deposed");
    }

    let orphan = require(&self::quorum("a"), "a");
    assert_eq!(now(orphan.wait(1, Flush)).unwrap_err().kind(), WaitErrorKind::Dropped);
}

#[test]
fn a_wait_on_a_requirement_is_demand_on_the_quorum() {
    let quorum = quorum("a");
    let mut a = quorum.connect("a").unwrap();
    a.ack(Ack::applied(100)).unwrap();
    let [flush, mut apply] = [Flush, Apply].map(|mode| Probe::pending(quorum.demand(mode)));
    let wait = Probe::pending(require(&quorum, "b").wait(10, Flush));
    flush.finish().unwrap();
    apply.assert_asleep();

    let own = Probe::pending(quorum.wait(200, Flush));
    assert_eq!([Flush, Apply].map(|mode| quorum.lowest_awaited(mode)), [Some(Lsn::new(10)), None]);
    drop(wait);
    assert_eq!(quorum.lowest_awaited(Flush), Some(Lsn::new(200)));
    drop(own);
    Probe::pending(quorum.demand(Flush));
}

#[test]
fn a_standbys_watermark_follows_its_name_across_connections() {
    let quorum = quorum("a");
    let mark = quorum.standby_watermark("New", Apply).unwrap();
    let mut wait = Probe::pending(mark.wait(20));
    quorum.connect("new").unwrap().ack(Ack::applied(10)).unwrap();
    quorum.connect("a").unwrap().ack(Ack::applied(99)).unwrap();
    quorum.set_policy(Policy::none());
    wait.assert_asleep();
    assert_eq!(mark.get().get(), 10);

    quorum.connect("NEW").unwrap().ack(Ack::applied(20)).unwrap();
    assert_eq!(wait.finish().unwrap().get(), 20);
    let name = "n".repeat(1024);
    assert!(quorum.standby_watermark(&name, Flush).is_ok());
    assert!(quorum.standby_watermark(name + "n", Flush).is_err());
}

#[test]
fn a_rebuilt_standby_is_not_taken_to_have_caught_up() {
    for is_held in [true, false] {
        let quorum = quorum("a");
        let earlier = quorum.standby_watermark("b", Flush).unwrap();
        quorum.connect("b").unwrap().ack(Ack::flushed(100)).unwrap();
        let mut rebuilt = quorum.connect("b").unwrap();
        rebuilt.ack(Ack::flushed(10)).unwrap();
        let _earlier = is_held.then_some(earlier);

        let mark = quorum.standby_watermark("b", Flush).unwrap();
        assert_eq!(mark.get().get(), 10);
        let wait = Probe::pending(mark.wait(100));
        // Calls that would start at the same position share one count.
        assert_eq!(quorum.standby_watermark("B", Flush).unwrap().waiting(), 1);
        rebuilt.ack(Ack::flushed(100)).unwrap();
        wait.finish().unwrap();
    }
}

#[cfg(feature = "tokio")]
#[tokio::test(start_paused = true)]
async fn async_waits_time_out_with_the_position_that_was_reached() {
    use std::time::Duration;

    use tokio::time::Instant;

    let quorum = quorum("a");
    let (requirement, mark) = (require(&quorum, "a"), quorum.watermark(Flush));
    let mut a = quorum.connect("a").unwrap();
    a.ack(Ack::flushed(10)).unwrap();
    let (start, second) = (Instant::now(), Duration::from_secs(1));
    for error in [
        mark.wait_timeout(20, second).await.unwrap_err(),
        quorum.wait_timeout(20, Flush, start + 2 * second).await.unwrap_err(),
        requirement.wait_timeout(20, Flush, (start + 3 * second).into_std()).await.unwrap_err(),
    ] {
        let found = (error.kind(), error.reached().get(), error.target().get());
        assert_eq!(found, (WaitErrorKind::TimedOut, 10, 20));
    }
    assert_eq!((start.elapsed(), mark.waiting()), (3 * second, 0));

    assert!(quorum.wait_timeout(10, Flush, start).await.unwrap().is_replicated());
    let wait = requirement.wait_timeout(20, Flush, Duration::MAX);
    tokio::join!(biased; wait, async { a.ack(Ack::flushed(20)) }).0.unwrap();
}
