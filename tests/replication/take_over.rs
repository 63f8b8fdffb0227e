//! Changing the primary with the command.

use std::fs;

use rustix::process::Signal;

use crate::cluster::{Cluster, FOLLOW, FOUND, TAKE_OVER, record, wait_until_settled};
use crate::node::{stderr, stdout};
use crate::support::wait_until;

/// Returns what a take-over by the stopped node `b` would change on it and on the running `c`.
/// That leaves out the control file of `c`, which it rewrites by itself to note its progress.
fn stored(cluster: &Cluster) -> [Vec<u8>; 3] {
    ["b/control", "b/node.meta", "c/node.meta"].map(|file| fs::read(cluster.path(file)).unwrap())
}

#[test]
fn after_a_kill_one_command_takes_over_and_the_old_primary_rejoins() {
    let (cluster, [mut a, b, mut c]) = Cluster::start(FOUND);
    b.stop();
    a.commit("only on a and c");
    c.kill();
    a.send("never acknowledged");
    wait_until("the record to be flushed", || {
        stdout(&mut cluster.command("cat a")).contains("never")
    });
    a.kill();

    let c = cluster.follow("c");
    let before = stored(&cluster);
    let plan = stdout(&mut cluster.node("b", "primary --take-over HOSTS --dry-run"));
    assert!(plan.starts_with("b would open term 2") && plan.contains("from c at"), "{plan}");
    assert!(before == stored(&cluster));

    let b = cluster.take_over("b");
    b.commit("second");
    let expected = [&record(0), "only on a and c", "second"];
    assert_eq!([(); 3].map(|()| c.line()), expected);
    let status = stdout(&mut cluster.command("status HOSTS"));
    assert!(status.contains("name      b\nterm      2\ntake-over it counts"), "{status}");

    let a = cluster.follow("a");
    assert_eq!([(); 3].map(|()| a.line()), expected);
}

#[test]
fn a_switchover_ends_the_old_primary_or_makes_it_a_standby() {
    let (cluster, [mut a, b, _c]) = Cluster::start(FOUND);
    b.stop();
    let mut b = cluster.take_over("b");
    assert_eq!(a.exit_code(), Some(0));
    assert!(
        stderr(&mut cluster.node("a", "primary --timeout 1s"), 1).contains("start it as a standby")
    );

    b.commit("second");
    let a = cluster.run("a", TAKE_OVER);
    a.commit("back on a");
    assert_eq!(b.exit_code(), Some(0));

    let (cluster, [a, b, c]) = Cluster::start(&format!("{FOUND} --then-follow HOSTS"));
    b.stop();
    c.freeze();
    cluster.take_over("b").commit("with the vote of a");
    assert_eq!(a.status()["role"], "standby");
    a.stop();
}

#[test]
fn a_take_over_that_is_not_safe_names_who_is_needed_and_can_be_forced() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    stdout(&mut cluster.command("policy HOSTS ANY_1_(a,b,c) --wait"));
    wait_until_settled(&[&a, &b, &c]);
    b.stop();
    drop(a);
    // With only hosts that answer, the refusal need not wait for any.
    let before = stored(&cluster);
    let said = stderr(&mut cluster.node("b", &format!("primary --take-over {}", c.url())), 1);
    assert!(said.contains("only the primary of term 1, a,") && said.contains("--force"), "{said}");
    assert!(before == stored(&cluster));

    let b = cluster.run("b", &format!("primary --take-over {} --force", c.url()));
    assert!(b.says("forcing a take-over").contains("only the primary of term 1, a,"));
    b.commit("second");
}

#[test]
fn a_change_of_policy_that_cannot_settle_is_left_pending_and_can_be_forced() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    drop((b, c));
    let said = stderr(&mut cluster.command("policy HOSTS ANY_1_(b) --wait --timeout 100ms"), 3);
    assert!(said.contains("stays pending"), "{said}");
    wait_until("the change to arrive", || a.status()["policy"] == "ANY 2 (a, b, c) AND ANY 1 (b)");
    assert!(stderr(&mut cluster.command("policy HOSTS ANY_1_(a)"), 3).contains("--force"));
    stdout(&mut cluster.command("policy HOSTS ANY_1_(a) --force"));
    a.commit("passes");
}

#[test]
fn a_standby_resumes_from_a_position_and_a_bounded_primary_still_stops() {
    let (cluster, [mut a, b, c]) = Cluster::start(&format!("{FOUND} --max-unreleased-bytes 1"));
    b.stop();
    let b = cluster.run("b", &format!("{FOLLOW} --show-position"));
    let position = b.line().split_once('\t').unwrap().0.to_owned();
    b.stop();
    a.commit("second");
    assert_eq!(cluster.run("b", &format!("{FOLLOW} --from {position}")).line(), "second");

    drop(c);
    a.send_until_blocked("waits for a standby\nwaits for room");
    a.signal(Signal::TERM);
    assert!(a.says("no line from this one on").contains("line=4"));
    assert_eq!(a.exit_code(), Some(3));
}

#[test]
fn a_running_standby_takes_over_when_told_to_and_a_restart_with_its_line_keeps_it_the_primary() {
    let (cluster, [a, mut b, c]) = Cluster::start(&format!("{FOUND} --then-follow HOSTS"));
    let take_over =
        |flags: &str| cluster.command(format!("take-over {} {flags}", cluster.url("b")).trim());
    let before = stored(&cluster);
    assert!(stdout(&mut take_over("--dry-run")).starts_with("b would open term 2"));
    let said = stdout(&mut take_over("--if-no-primary"));
    assert_eq!(said, format!("nothing to do: a leads term 1 at {}\n", cluster.address('a')));
    assert!(stderr(&mut take_over("--if-term 2"), 1).contains("the latest term is 1, and not 2"));
    assert!(stderr(&mut cluster.command("take-over HOSTS"), 2).contains("one node"));
    assert!(before[1..] == stored(&cluster)[1..]);

    assert!(stdout(&mut take_over("--if-term 1")).starts_with("took over: b leads term 2"));
    assert!(stdout(&mut take_over("")).starts_with("nothing to do: b leads term 2"));
    b.send("by b");
    for node in [&b, &c] {
        assert_eq!([node.line(), node.line()], [record(0), "by b".into()]);
    }
    wait_until("a to follow", || a.try_status().is_some_and(|it| it["state"] == "streaming"));

    b.kill();
    let b = cluster.follow("b");
    b.send("after a restart");
    assert_eq!(c.line(), "after a restart");
    assert_eq!(b.status()["term"], 2);
}

#[test]
fn of_two_blind_take_overs_after_a_freeze_one_wins_and_both_exit_with_0() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    a.freeze();
    let said = std::thread::scope(|scope| {
        let commands = [&b, &c]
            .map(|node| cluster.command(&format!("take-over {} --if-no-primary", node.url())));
        commands
            .map(|mut command| scope.spawn(move || stdout(&mut command)))
            .map(|it| it.join().unwrap())
    });
    let [winner] = Vec::from_iter(said.iter().filter(|it| it.starts_with("took over")))[..] else {
        panic!("{said:?}");
    };
    let primary = if winner.contains(" b leads") { &b } else { &c };
    primary.send("second");
    assert!([&b, &c].iter().all(|node| [node.line(), node.line()][1] == "second"));
}

#[test]
fn a_running_node_that_has_too_few_others_takes_over_only_by_force() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    stdout(&mut cluster.command("policy HOSTS ANY_1_(a,b,c) --wait"));
    wait_until_settled(&[&a, &b, &c]);
    drop((a, c));
    let line = format!("take-over {} --force", b.url());
    assert!(stdout(&mut cluster.command(&format!("{line} --dry-run"))).contains("at risk: "));
    assert!(stdout(&mut cluster.command(&line)).starts_with("took over"));
    b.send("second");
    assert_eq!([b.line(), b.line()][1], "second");
}

#[test]
fn a_node_that_leads_again_goes_on_reading_unless_a_line_came_in_between() {
    let (cluster, [a, b, _c]) = Cluster::start(&format!("{FOUND} --then-follow HOSTS"));
    assert_eq!(b.line(), record(0));
    for round in ["one", "two"] {
        cluster.hand_over("b", &a);
        b.send(round);
        assert_eq!(b.line(), round);
        cluster.hand_over("a", &b);
        a.commit("by a");
        assert_eq!(b.line(), "by a");
    }

    cluster.hand_over("b", &a);
    a.send("too late");
    assert!(a.says("stdin is closed").contains("line=4"));
    cluster.hand_over("a", &b);
    assert!(a.says("stdin is closed").contains("line=4"));
    a.stop();
    assert!(!cluster.cat("a").contains("too late"));
}
