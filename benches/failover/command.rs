//! Changes of primary in which each node is a process of the command.

use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::Lsn;

use crate::harness::clients::RECORD;
use crate::nodes::{Nodes, Process, TIMEOUT};
use crate::{CLIENTS, LOAD_TIME, longest_pause};

/// When a commit was printed, and its position.
pub(crate) type Commit = (Instant, Lsn);

/// Returns the longest pause, from the moment that `commitwait take-over` is started for `b`.
pub(crate) fn switchover(freezes: bool) -> Duration {
    let nodes = Nodes::new();
    let ([a, mut b, c], commits) = start(&nodes);
    let firsts = first_own_commit(&mut b);
    if freezes {
        c.freeze();
    }
    thread::sleep(LOAD_TIME);

    let started = Instant::now();
    nodes.take_over("b");
    let first = firsts.recv_timeout(TIMEOUT).expect("the new primary has not committed");
    drop(a);
    longest_pause(times_before(first, commits), started, first.0)
}

/// Returns the time from starting `commitwait take-over` to the new primary's first commit.
pub(crate) fn take_over_after_kill() -> Duration {
    let nodes = Nodes::new();
    let ([a, mut b, _c], commits) = start(&nodes);
    let firsts = first_own_commit(&mut b);
    thread::sleep(LOAD_TIME);
    drop(a);

    let started = Instant::now();
    nodes.take_over("b");
    let first = firsts.recv_timeout(TIMEOUT).expect("the new primary has not committed");
    assert!(!times_before(first, commits).is_empty(), "nothing was committed before the kill");
    first.0 - started
}

/// Starts the three nodes, and puts `a` under load. The records that `b` prints must be read.
fn start(nodes: &Nodes) -> ([Process; 3], Receiver<Commit>) {
    let mut a = nodes.first_primary();
    let (b, c) = (nodes.printing_standby("b"), nodes.standby("c"));
    nodes.wait_until_all_count();
    let commits = load(&mut a);
    ([a, b, c], commits)
}

/// Gives a standby a line to commit once it has taken over, and passes on when it prints that.
fn first_own_commit(standby: &mut Process) -> Receiver<Commit> {
    const LINE: &str = "first";
    writeln!(standby.0.stdin.as_ref().unwrap(), "{LINE}").unwrap();
    let (stdout, (sender, firsts)) = (standby.0.stdout.take().unwrap(), mpsc::channel());
    thread::spawn(move || {
        for line in BufReader::with_capacity(1 << 16, stdout).lines().map_while(Result::ok) {
            if let Some((lsn, LINE)) = line.split_once('\t') {
                let _ = sender.send((Instant::now(), lsn.parse().unwrap()));
            }
        }
    });
    thread::sleep(LOAD_TIME);
    firsts
}

/// Returns the times of the old primary's commits, which must all lie below the new one's `first`.
pub(crate) fn times_before(first: Commit, commits: Receiver<Commit>) -> Vec<Instant> {
    let time = |(time, lsn)| {
        assert!(lsn < first.1, "the commit at {lsn} was lost");
        time
    };
    commits.into_iter().map(time).collect()
}

/// Keeps [`CLIENTS`] lines in flight until the process ends, and passes on each commit.
pub(crate) fn load(primary: &mut Process) -> Receiver<Commit> {
    let (mut stdin, stdout) = (primary.0.stdin.take().unwrap(), primary.0.stdout.take().unwrap());
    let ((done, room), (sender, commits)) = (mpsc::channel(), mpsc::channel());
    thread::spawn(move || {
        let line = "x".repeat(RECORD.len()) + "\n";
        let mut count = CLIENTS;
        while stdin.write_all(line.repeat(count).as_bytes()).is_ok() && room.recv().is_ok() {
            count = 1 + room.try_iter().count();
        }
    });
    thread::spawn(move || {
        for line in BufReader::new(stdout).lines() {
            // Nobody may be listening any more.
            let _ = sender.send((Instant::now(), line.unwrap().parse().unwrap()));
            let _ = done.send(());
        }
    });
    commits
}
