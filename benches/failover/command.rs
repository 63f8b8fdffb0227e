//! Changes of primary in which each node is a process of the command.

use std::io::{BufRead, BufReader, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::Lsn;

use crate::harness::clients::RECORD;
use crate::nodes::{Nodes, Process, TIMEOUT};
use crate::{CLIENTS, LOAD_TIME, POLICY, longest_pause};

/// When a commit was printed, and its position.
type Commit = (Instant, Lsn);

/// Returns the longest pause, from the moment that the standby `b` is told to stop.
pub(crate) fn switchover(freezes: bool) -> Duration {
    let nodes = Nodes::new();
    let ([a, b, c], commits) = start(&nodes);
    if freezes {
        c.freeze();
    }
    thread::sleep(LOAD_TIME);

    let started = Instant::now();
    b.terminate();
    let first = take_over(&nodes);
    drop(a);
    longest_pause(times_before(first, commits), started, first.0)
}

/// Returns the time from starting the new primary's process to its first commit.
pub(crate) fn take_over_after_kill() -> Duration {
    let nodes = Nodes::new();
    let ([a, b, _c], commits) = start(&nodes);
    thread::sleep(LOAD_TIME);
    drop(a);
    b.terminate();

    let started = Instant::now();
    let first = take_over(&nodes);
    assert!(!times_before(first, commits).is_empty(), "nothing was committed before the kill");
    first.0 - started
}

/// Starts the three nodes, and puts `a` under load.
fn start(nodes: &Nodes) -> ([Process; 3], Receiver<Commit>) {
    let mut a = nodes.primary("a", &["--policy", POLICY, "--then-follow", &nodes.url()]);
    let [b, c] = ["b", "c"].map(|name| nodes.standby(name));
    nodes.wait_until_all_count();
    let commits = load(&mut a);
    thread::sleep(LOAD_TIME);
    ([a, b, c], commits)
}

/// Starts `b` as the primary, and returns its first commit.
fn take_over(nodes: &Nodes) -> Commit {
    let mut b = nodes.primary("b", &["--take-over", &nodes.url()]);
    load(&mut b).recv_timeout(TIMEOUT).expect("the new primary has not committed")
}

/// Returns the times of the old primary's commits, which must all lie below the new one's `first`.
fn times_before(first: Commit, commits: Receiver<Commit>) -> Vec<Instant> {
    let time = |(time, lsn)| {
        assert!(lsn < first.1, "the commit at {lsn} was lost");
        time
    };
    commits.into_iter().map(time).collect()
}

/// Keeps [`CLIENTS`] lines in flight until the process ends, and passes on each commit.
fn load(primary: &mut Process) -> Receiver<Commit> {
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
