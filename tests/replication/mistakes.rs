//! Ordinary mistakes of an operator who passes no flag for safety. None may lose a commit or make a
//! second primary. Each test then does what the messages advise, until a commit passes.

use crate::cluster::{Cluster, FOLLOW, FOUND, commit, record, records, send, wait_until_settled};
use crate::node::{Node, stderr, stdout};

/// Returns why the node in `dir` cannot take over with the answer of `other` alone. A host that is
/// down would be waited for, so none is listed.
#[track_caller]
fn refusal(cluster: &Cluster, dir: &str, other: &Node) -> String {
    stderr(&mut cluster.node(dir, &format!("primary --take-over {}", other.url())), 1)
}

#[test]
fn a_weaker_policy_stays_pending_while_a_take_over_could_miss_it() {
    let (cluster, [mut a, b, c]) = Cluster::start(FOUND);
    drop((b, c));
    let said = stderr(&mut cluster.command("policy HOSTS ANY_1_(a,b,c)"), 3);
    assert!(said.contains("pending") && said.contains("more of b, c"), "{said}");
    a.send_until_blocked(records(1..=100).trim_end());
    a.freeze();

    let _c = cluster.follow("c");
    let b = cluster.take_over("b");
    commit(&b, 1..=1);
    a.thaw();
    assert_eq!(a.exit_code(), Some(3));
    assert_eq!(a.rest_of_output(), [""; 0]);
}

#[test]
fn a_restart_with_the_first_empty_policy_commits_nothing_after_a_take_over() {
    let line = "primary --policy=";
    let (cluster, [a, b, c]) = Cluster::start(line);
    stdout(&mut cluster.command("policy HOSTS ANY_2_(a,b,c) --wait"));
    wait_until_settled(&[&a, &b, &c]);
    drop((a, b));
    let b = cluster.take_over("b");

    // The new primary would soon tell the old one of its term, and safety must not depend on that.
    b.freeze();
    let mut a = cluster.run("a", line);
    send(&a, 1..=100);
    a.says("commits are blocked");
    b.thaw();
    a.says("start it as a standby");
    assert_eq!(a.exit_code(), Some(3));
    assert_eq!(a.rest_of_output(), [""; 0]);

    let _a = cluster.follow("a");
    drop(c);
    commit(&b, 1..=1);
    cluster.wait_until_holds("a", 0..=1);
}

#[test]
fn a_standby_that_starts_from_a_copy_helps_no_take_over() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    b.stop();
    cluster.copy("b", "backup");
    let b = cluster.follow("b");
    drop(c);
    commit(&a, 1..=100);
    drop((a, b));

    // Copying over the old files keeps their inodes, so it is the harder kind to notice.
    cluster.copy("backup", "b");
    let b = cluster.follow("b");
    let said = refusal(&cluster, "c", &b);
    assert!(said.contains("needs more of a") && said.contains("b does not count"), "{said}");

    let _a = cluster.run("a", FOUND);
    commit(&cluster.take_over("c"), 101..=101);
    cluster.wait_until_holds("c", 0..=101);
}

#[test]
fn a_primary_that_starts_from_a_copy_gives_way_to_the_standby_that_has_more() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    a.stop();
    cluster.copy("a", "a-copy");
    let a = cluster.run("a", FOUND);
    drop(c);
    commit(&a, 1..=100);
    drop(a);

    // The copy hears first from the standby that agrees with it.
    b.freeze();
    let mut a = cluster.run("a-copy", FOUND);
    send(&a, 201..=201);
    let c = cluster.follow("c");
    c.says("is a copy");
    b.thaw();
    assert!(a.says("error:").ends_with("start it as a standby, and take over on any node"));
    assert_eq!(a.exit_code(), Some(1));
    assert_eq!(a.rest_of_output(), [""; 0]);

    let _a = cluster.follow("a-copy");
    drop(c);
    let c = cluster.take_over("c");
    commit(&c, 101..=101);
    for dir in ["a-copy", "b", "c"] {
        cluster.wait_until_holds(dir, 0..=101);
    }
}

#[test]
fn an_emptied_standby_gives_a_deposed_primary_no_vote() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    drop((a, c));
    let c = cluster.take_over("c");
    commit(&c, 1..=100);
    c.freeze();
    drop(b);
    cluster.empty("b");

    let (_b, mut a) = (cluster.follow("b"), cluster.run("a", FOUND));
    a.wait_for_alert("change_pending");
    send(&a, 201..=201);
    a.says("commits are blocked");
    c.thaw();
    a.says("start it as a standby");
    assert_eq!(a.exit_code(), Some(3));
    assert_eq!(a.rest_of_output(), [""; 0]);

    let _a = cluster.follow("a");
    commit(&c, 101..=101);
    for dir in ["a", "b", "c"] {
        cluster.wait_until_holds(dir, 0..=101);
    }
}

#[test]
fn a_machine_that_was_replaced_helps_no_take_over() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    drop(b);
    let new = cluster.follow("b-new");
    wait_until_settled(&[&a, &new, &c]);
    drop(c);
    commit(&a, 1..=100);
    drop((a, new));

    let old = cluster.follow("b");
    let said = refusal(&cluster, "c", &old);
    assert!(said.contains("needs more of a") && said.contains("b does not count"), "{said}");

    let _a = cluster.run("a", FOUND);
    commit(&cluster.take_over("c"), 101..=101);
    cluster.wait_until_holds("c", 0..=101);
}

#[test]
fn a_clone_of_the_primary_commits_nothing_with_a_standby_that_follows_it() {
    let cluster = Cluster::of("abcd");
    let [a, b, c] = cluster.found([FOUND, FOLLOW, FOLLOW]);
    a.freeze();
    cluster.copy("a", "a-clone");
    a.thaw();
    let mut clone = Node::spawn(&mut cluster.node_at('d', "a-clone", FOUND));
    drop(c);
    let c = cluster.run("c", &format!("standby --primary {}", clone.url()));
    send(&clone, 201..=201);
    c.says("is a copy");
    commit(&a, 1..=100);

    // With both addresses listed, the standby chooses the original.
    drop((b, c));
    let _c = cluster.follow("c");
    commit(&a, 101..=101);
    clone.kill();
    assert_eq!(clone.rest_of_output(), [""; 0]);
    cluster.wait_until_holds("c", 0..=101);
}

#[test]
fn a_promoted_copy_is_ignored_and_rewind_keeps_released_commits() {
    let (cluster, [a, b, c]) = Cluster::start(FOUND);
    let fork = a.status()["flushed"].as_str().unwrap().to_owned();
    c.stop();
    cluster.copy("c", "c-copy");
    commit(&a, 1..=100);
    // A standby prints a record once it knows that to be released.
    (0..=100).for_each(|number| assert_eq!(b.line(), record(number)));
    let promoted = cluster.run("c-copy", "primary --promote --policy=");
    commit(&promoted, 201..=201);

    // Each looks at all the hosts again as it starts.
    [a, b].into_iter().for_each(Node::stop);
    for dir in ["a", "b"] {
        let said = stderr(&mut cluster.command(&format!("rewind {dir} --to {fork}")), 1);
        assert!(said.contains("released commits") && said.contains("--force"), "{said}");
    }
    let (_b, a) = (cluster.follow("b"), cluster.run("a", "primary --then-follow HOSTS"));
    commit(&a, 101..=101);
    cluster.wait_until_holds("b", 0..=101);
}

#[test]
fn hosts_of_two_clusters_are_refused_by_an_empty_node_and_by_a_command() {
    let cluster = Cluster::of("abc");
    let [a, b, c] = cluster.found([FOUND, FOLLOW, FOLLOW]);
    let theirs = cluster.run("d", "primary --policy c");
    let their_c = format!("standby --primary {}", theirs.url());
    let _their_c = Node::spawn(&mut cluster.node_at('e', "c-theirs", &their_c));
    commit(&theirs, 201..=201);
    drop(c);
    cluster.empty("c");

    let mixed = cluster.url("dabc");
    let empty = cluster.node("c", &format!("standby --primary {mixed}"));
    for mut command in [empty, cluster.command(&format!("policy {mixed} ANY_1_(b,c)"))] {
        let said = stderr(&mut command, 1);
        assert!(said.contains(&cluster.address('d')), "{said}");
        assert_eq!(said.matches("not one cluster").count(), 1, "{said}");
    }
    assert_eq!(
        [&theirs, &a].map(|it| it.status()["policy"].take()),
        ["FIRST 1 (c)", "ANY 2 (a, b, c)"]
    );
    commit(&theirs, 202..=202);
    assert_eq!(cluster.cat("c-theirs"), records(201..=202));

    let c = cluster.follow("c");
    wait_until_settled(&[&a, &b, &c]);
    drop(b);
    commit(&a, 1..=1);
    cluster.wait_until_holds("c", 0..=1);
}
