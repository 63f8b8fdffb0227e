//! A restart with the same line does no harm, and a healthy majority commits again.

use std::fs;

use crate::cluster::{Cluster, FOLLOW, FOUND, TAKE_OVER, commit, record, wait_until_settled};
use crate::node::{Node, stderr, stdout};
use crate::support::wait_until;

/// Flags with which a node keeps about 128 kB of its log.
const RETAIN: &str = "--segment-bytes 64kB --retain 128kB";
/// This many records take 1 MB.
const MEGABYTE: u32 = 2000;

/// The status shows a trim before it is stored, so a kill may still undo it.
fn wait_until_trimmed(node: &Node) {
    wait_until("the log is trimmed", || node.status()["start"] != "0/40000000");
}

#[test]
fn a_primary_that_has_stepped_down_follows_again_with_the_same_line() {
    let line = "primary --policy ANY_2_(a,b,c) --then-follow HOSTS";
    let (cluster, [a, b, c]) = Cluster::start(line);
    drop(b);
    let b = cluster.take_over("b");
    a.says("streaming");
    drop((a, c));

    let a = cluster.run("a", line);
    commit(&b, 1..=1);
    assert_eq!(a.status()["role"], "standby");
}

#[test]
fn a_restart_does_not_repeat_a_take_over() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    drop((a, b));
    let _a = cluster.follow("a");
    let mut b = cluster.take_over("b");
    drop(c);
    let c = cluster.take_over("c");
    b.exit_code();

    let b = cluster.run("b", TAKE_OVER);
    b.says("streaming");
    drop((b, c));
    let (c, b) = (cluster.run("c", TAKE_OVER), cluster.run("b", TAKE_OVER));
    commit(&c, 1..=1);
    cluster.wait_until_holds("b", 0..=1);
    assert_eq!([&b, &c].map(|node| node.status()["promised"].take()), [3, 3]);

    // The operator can still have the same node take over again.
    drop((b, c));
    cluster.follow("b").stop();
    commit(&cluster.take_over("b"), 2..=2);
}

#[test]
fn of_two_take_overs_at_once_one_wins_and_the_other_follows_it() {
    let (cluster, nodes) = Cluster::start(FOUND);
    drop(nodes);
    let candidates = ["b", "c"].map(|dir| cluster.run(dir, TAKE_OVER));
    let is = |node: &Node, field: &str, value: &str| {
        node.try_status().is_some_and(|status| status[field] == value)
    };
    let mut winner = None;
    wait_until("one leads, and the other follows", || {
        winner = candidates.iter().find(|node| is(node, "role", "primary"));
        winner.is_some() && candidates.iter().any(|node| is(node, "state", "streaming"))
    });
    commit(winner.unwrap(), 1..=1);
    for dir in ["b", "c"] {
        cluster.wait_until_holds(dir, 0..=1);
    }
}

#[test]
fn an_old_primary_sets_its_unreleased_record_aside_and_votes_and_counts() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    drop((b, c));
    a.send("in flight");
    wait_until("the record is flushed", || cluster.cat("a").contains("in flight"));
    drop(a);
    let c = cluster.follow("c");
    let b = cluster.take_over("b");

    let a = cluster.follow("a");
    assert!(a.says("setting aside").contains(".tail"));
    wait_until_settled(&[&a, &b, &c]);
    drop(c);
    commit(&b, 1..=1);
    assert_eq!([a.line(), a.line()], [record(0), record(1)]);
    drop(b);
    commit(&cluster.take_over("c"), 2..=2);
    cluster.wait_until_holds("c", 0..=2);
}

#[test]
fn a_standby_that_is_down_during_a_switchover_catches_up_by_its_slot() {
    let cluster = Cluster::of("abc");
    let follow = |slot: &str| format!("{FOLLOW} {RETAIN} --slot {slot}");
    let found = format!("{FOUND} {RETAIN} --then-follow HOSTS");
    let [_a, b, c] = cluster.found([&found, &follow("b"), &follow("c")]);
    drop((b, c));
    let b = cluster.run("b", &format!("{TAKE_OVER} {RETAIN}"));
    commit(&b, 1..=MEGABYTE);

    let c = cluster.run("c", &follow("c"));
    (0..=MEGABYTE).for_each(|number| assert_eq!(c.line(), record(number)));
    wait_until_trimmed(&c);
    assert_eq!(c.status()["slots"], serde_json::json!([]));
}

#[test]
fn a_standby_that_lags_past_the_trim_starts_again_and_votes() {
    let cluster = Cluster::of("abc");
    let [found, follow, take_over] =
        [FOUND, FOLLOW, TAKE_OVER].map(|line| format!("{line} {RETAIN} --max-held-bytes 64kB"));
    let [a, b, c] = cluster.found([&found, &follow, &follow]);
    drop(c);
    commit(&a, 1..=MEGABYTE);
    wait_until_trimmed(&b);
    drop(a);
    b.stop();

    let c = cluster.run("c", &follow);
    let b = cluster.run("b", &take_over);
    commit(&b, MEGABYTE + 1..=MEGABYTE + 1);
    c.says("some records cannot be printed");
    while c.line() != record(MEGABYTE + 1) {}
}

#[test]
fn a_standby_that_is_to_print_the_whole_log_refuses_a_trimmed_one() {
    let cluster = Cluster::of("abc");
    let [found, follow] = [FOUND, FOLLOW].map(|line| format!("{line} {RETAIN}"));
    let [a, b, _c] = cluster.found([&found, &follow, &follow]);
    commit(&a, 1..=MEGABYTE);
    wait_until_trimmed(&b);
    wait_until_trimmed(&a);
    b.stop();

    // `b` has trimmed its own copy, and `d` starts empty.
    for dir in ["b", "d"] {
        let output = cluster.node(dir, &format!("{follow} --from 0/0")).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && said.contains("trimmed"), "{dir}: {said}");
        assert!(output.stdout.is_empty(), "{dir} printed a part of the log");
    }
}

#[test]
fn a_policy_with_a_slip_in_its_names_is_refused_before_anything_changes() {
    let (cluster, [a, b, _c]) = Cluster::start(FOUND);
    let said = stderr(&mut cluster.command("policy HOSTS --wait ANY_2_(a,nodeb,nodec)"), 1);
    assert!(said.contains("no node is known by the names nodeb, nodec"), "{said}");
    assert_eq!(stdout(&mut cluster.command("policy HOSTS")), "ANY 2 (a, b, c)\n");
    commit(&a, 1..=1);
    drop((a, b));
    commit(&cluster.take_over("b"), 2..=2);
}

#[test]
fn a_node_with_no_admin_password_says_at_its_start_that_no_take_over_can_work() {
    let cluster = Cluster::of("abc");
    let start = |dir: &str, line: &str, variables: &[(&str, &str)]| {
        Node::spawn(cluster.node(dir, line).envs(variables.iter().copied()))
    };
    let passwords = [("COMMITWAIT_PASSWORD", "one"), ("COMMITWAIT_ADMIN_PASSWORD", "two")];
    let lines = [("a", FOUND), ("b", FOLLOW), ("c", FOLLOW)];
    for (dir, line) in lines {
        let said = start(dir, line, &passwords[..1]).says("take-over");
        assert!(said.contains("--admin-password-file"), "{said}");
    }

    let [a, b, c] = lines.map(|(dir, line)| start(dir, line, &passwords));
    commit(&a, 0..=0);
    let counts = |node: &Node| {
        let mut status = cluster.command(&format!("status {}", node.url()));
        String::from_utf8_lossy(&status.envs(passwords).output().unwrap().stdout)
            .contains("it counts")
    };
    wait_until("the standbys count", || counts(&b) && counts(&c));
    drop((a, b));
    commit(&start("b", TAKE_OVER, &passwords), 1..=1);
}

#[test]
fn a_burst_is_trimmed_although_no_commit_follows_it() {
    let cluster = Cluster::of("abc");
    let [found, follow] = [FOUND, FOLLOW].map(|line| format!("{line} {RETAIN}"));
    let [a, _b, _c] = cluster.found([&found, &follow, &follow]);
    commit(&a, 1..=3 * MEGABYTE);
    for dir in ["a", "b", "c"] {
        wait_until(&format!("{dir} has at most 5 segments"), || {
            let paths = fs::read_dir(cluster.path(dir)).unwrap().map(|entry| entry.unwrap().path());
            paths.filter(|path| path.extension().is_some_and(|it| it == "wal")).count() <= 5
        });
    }
}
