//! Counts the shared cache lines that a wait and an acknowledgement write.
//!
//! The benchmark runs itself under valgrind's lackey, which prints every access to memory. Two
//! committers and three standbys take turns, each on a thread of its own. A line is shared if the
//! operations of more than one thread touch it. The waker does nothing, so no executor is counted.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};
use std::{env, thread};

use commitwait::{Ack, Quorum};

use crate::support::harness::{Base, Samples, Table, is_quick};
use crate::support::list::Std;
use crate::support::quorums::{AnyTwo, Patched};

const LINE_BYTES: usize = 64;
const COMMITTERS: usize = 2;
const STANDBYS: usize = 3;
const THREADS: usize = COMMITTERS + STANDBYS;

/// How many rounds come before those that are counted, and how many are counted.
const WARM_UP: u64 = 128;
const COUNTED: u64 = 128;

/// How many waits are outstanding, and how many each round releases.
const WORKLOADS: [(u64, u64); 3] = [(1, 1), (128, 2), (750, 16)];

type Run = fn(u64, u64);
const CONTENDERS: [(&str, Run); 2] =
    [("commitwait", take_turns::<Quorum>), ("list, std", take_turns::<Patched<Std<3>>>)];

/// This variable tells the traced process which contender and workload to run, as two indices.
const TRACED: &str = "COMMITWAIT_TRACED";

/// A thread writes its element before and after each operation, which shows in the trace.
///
/// ORDERING: `SeqCst`, so that the compiler moves none of the operation's accesses across a write.
static MARKERS: [AtomicU8; THREADS] = [const { AtomicU8::new(0) }; THREADS];

pub(crate) fn measure(name: &str) {
    let mut table = Table::new(name, "lines written", Base::FirstColumn, CONTENDERS.map(|c| c.0));
    let workloads = WORKLOADS.into_iter().enumerate().take(if is_quick() { 1 } else { usize::MAX });
    for (workload, (waiters, step)) in workloads {
        let counts = [0, 1].map(|contender| count(contender, workload));
        let each =
            |lines: u64, per_round: u64| Samples(vec![lines as f64 / (per_round * COUNTED) as f64]);
        let (waits, acks) = (counts.map(|(waits, _)| waits), counts.map(|(_, acks)| acks));
        table.push(&format!("{waiters}/{step}, a wait"), waits.map(|lines| each(lines, step)));
        let acks = acks.map(|lines| each(lines, STANDBYS as u64));
        table.push(&format!("{waiters}/{step}, an acknowledgement"), acks);
    }
    table.finish();
}

/// Returns how many shared lines the committers' operations wrote, and how many the standbys' did.
fn count(contender: usize, workload: usize) -> (u64, u64) {
    let mut traced = Command::new("valgrind")
        .args(["--tool=lackey", "--trace-mem=yes"])
        .arg(env::current_exe().unwrap())
        .env(TRACED, format!("{contender} {workload}"))
        .stderr(Stdio::piped())
        .spawn()
        .expect("counting cache lines needs valgrind");

    let (mut markers, mut current) = (0..0, None);
    let mut users = HashMap::<usize, BTreeSet<usize>>::new();
    let mut operations = Vec::<(usize, BTreeSet<usize>)>::new();
    for line in BufReader::new(traced.stderr.take().unwrap()).lines().map(Result::unwrap) {
        // An access looks like " S 04a5c040,8": a load, a store or a modification, and an address.
        let Some((kind @ ("L" | "S" | "M" | "markers"), rest)) = line.trim_start().split_once(' ')
        else {
            continue;
        };
        let address = usize::from_str_radix(rest.split(',').next().unwrap(), 16).unwrap();
        if kind == "markers" {
            markers = address..address + THREADS;
        } else if markers.contains(&address) {
            if kind != "L" {
                current = current.is_none().then_some(address - markers.start);
                operations.extend(current.map(|thread| (thread, BTreeSet::new())));
            }
        } else if let (Some(thread), Some((_, written))) = (current, operations.last_mut()) {
            users.entry(address / LINE_BYTES).or_default().insert(thread);
            written.extend((kind != "L").then_some(address / LINE_BYTES));
        }
    }
    assert!(traced.wait().unwrap().success());
    let expected = COUNTED * (2 * WORKLOADS[workload].1 + STANDBYS as u64);
    assert_eq!(operations.len() as u64, expected, "the trace was misread");

    let shared_by = |are_committers: bool| {
        let own = operations.iter().filter(|(thread, _)| (*thread < COMMITTERS) == are_committers);
        own.flat_map(|(_, written)| written).filter(|line| users[line].len() > 1).count() as u64
    };
    (shared_by(true), shared_by(false))
}

/// Runs the workload and returns `true`, if this is the traced process.
pub(crate) fn run_if_traced() -> bool {
    let Ok(indices) = env::var(TRACED) else { return false };
    let (contender, workload) = indices.split_once(' ').unwrap();
    let (waiters, step) = WORKLOADS[workload.parse::<usize>().unwrap()];
    // Written in pieces, this line would be mixed with the trace.
    let announcement = format!("markers {:x}\n", MARKERS.as_ptr().addr());
    eprint!("{announcement}");
    CONTENDERS[contender.parse::<usize>().unwrap()].1(waiters, step);
    true
}

/// In each round the committers end the waits that were released and begin as many, and then each
/// standby acknowledges `step` more.
fn take_turns<Q: AnyTwo>(waiters: u64, step: u64) {
    let (quorum, barrier) = (&Q::new(), &Barrier::new(THREADS));
    let rounds = |thread: usize, act: &mut dyn FnMut(u64)| {
        for (round, turn) in (0..WARM_UP + COUNTED).flat_map(|r| (0..THREADS).map(move |t| (r, t)))
        {
            if turn == thread {
                act(round);
            }
            barrier.wait();
        }
    };
    let operation = |thread: usize, round: u64, run: &mut dyn FnMut()| {
        let mark = || (round >= WARM_UP).then(|| MARKERS[thread].store(1, SeqCst));
        mark();
        run();
        mark();
    };

    thread::scope(|scope| {
        for thread in 0..COMMITTERS {
            scope.spawn(move || {
                let (mut waits, mut next) = (VecDeque::new(), thread as u64 + 1);
                let cx = &mut Context::from_waker(Waker::noop());
                rounds(thread, &mut |round| {
                    while next <= round * step + waiters {
                        waits.push_back((next, Box::pin(quorum.wait(next))));
                        let (_, wait) = waits.back_mut().unwrap();
                        operation(thread, round, &mut || {
                            assert!(wait.as_mut().poll(cx).is_pending())
                        });
                        next += COMMITTERS as u64;
                    }
                    while waits.front().is_some_and(|(lsn, _)| *lsn <= round * step) {
                        let (_, mut wait) = waits.pop_front().unwrap();
                        operation(thread, round, &mut || {
                            assert!(wait.as_mut().poll(cx).is_ready())
                        });
                    }
                });
            });
        }
        for thread in COMMITTERS..THREADS {
            let mut standby = quorum.connect(thread - COMMITTERS);
            scope.spawn(move || {
                rounds(thread, &mut |round| {
                    let reply = [Ack::applied((round + 1) * step)];
                    operation(thread, round, &mut || quorum.drain(&mut standby, &reply));
                });
            });
        }
    });
}
