//! A reader is shown only what no take-over can remove, and misses nothing without being told.

use std::process::Command;

use crate::cluster::{Cluster, FOLLOW, FOUND, commit, record, records};
use crate::node::{Node, stdout};
use crate::support::{Programs, wait_until};

/// Returns the command that runs `pg_recvlogical` on `node`, by default with the slot `feed`.
fn pg_recvlogical(programs: &Programs, node: &Node, flags: &str) -> Command {
    let mut command = programs.client("pg_recvlogical");
    let line = format!("-h 127.0.0.1 -p {} -U u -d log --slot feed -n {flags}", node.port);
    command.args(line.split(' '));
    command
}

/// Has a record reach only `b` of five nodes, and then loses it in a take-over. `read` starts the
/// readers, given `a` and `b`. They and `b` must print the next commit, and no more.
fn lose_an_unreleased_record(read: impl FnOnce(&Node, &Node) -> Vec<Node>) {
    let cluster = Cluster::of("abcde");
    let found = "primary --policy ANY_3_(a,b,c,d,e)";
    let [mut a, b, c, d, e] = cluster.found([found, FOLLOW, FOLLOW, FOLLOW, FOLLOW]);
    let mut readers = read(&a, &b);
    assert_eq!(b.line(), record(0));
    readers.push(b);
    commit(&a, 1..=1);
    readers.iter().for_each(|reader| assert_eq!(reader.line(), record(1)));
    drop((c, d, e));
    a.send("only on a and b");
    wait_until("b has the record", || cluster.cat("b").contains("only on a and b"));
    a.says("commits are blocked");
    for reader in &mut readers {
        reader.kill();
        assert_eq!(reader.rest_of_output(), [""; 0]);
    }
    a.kill();

    let _others = ["d", "e"].map(|dir| cluster.follow(dir));
    let c = cluster.take_over("c");
    commit(&c, 2..=2);
    let b = cluster.follow("b");
    (0..=2).for_each(|number| assert_eq!(b.line(), record(number)));
}

#[test]
fn a_standby_prints_no_record_that_a_take_over_can_remove() {
    lose_an_unreleased_record(|_, _| Vec::new());
}

#[test]
fn real_postgres_pg_recvlogical_gets_no_record_that_a_take_over_can_remove() {
    lose_an_unreleased_record(|a, b| {
        let programs = Programs::all().into_iter().next().unwrap();
        let read = |(node, slot): (&Node, &str)| {
            stdout(&mut pg_recvlogical(&programs, node, &format!("--slot {slot} --create-slot")));
            Node::spawn(&mut pg_recvlogical(
                &programs,
                node,
                &format!("--slot {slot} --start -f -"),
            ))
        };
        [(a, "on_a"), (b, "on_b")].map(read).into()
    });
}

#[test]
fn real_postgres_pg_recvlogical_resumes_with_no_gap_after_a_take_over() {
    for programs in Programs::all() {
        let (cluster, [a, b, _c]) = Cluster::start(FOUND);
        stdout(&mut pg_recvlogical(&programs, &a, "--create-slot"));
        let position = a.commit(&record(1));
        let flags = format!("--start -f - --endpos {position}");
        assert_eq!(stdout(&mut pg_recvlogical(&programs, &a, &flags)), records(1..=1));
        commit(&a, 2..=3);
        drop((a, b));

        let b = cluster.take_over("b");
        stdout(&mut pg_recvlogical(&programs, &b, "--create-slot --if-not-exists"));
        let end = b.commit(&record(4));
        let flags = format!("--start -f - --startpos {position} --endpos {end}");
        assert_eq!(stdout(&mut pg_recvlogical(&programs, &b, &flags)), records(2..=4));
    }
}
