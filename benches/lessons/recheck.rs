//! A sender that finds nothing to send, and joins the wait list without looking again.
//!
//! One thread commits, and another stands for the sender and its standby. A commit that comes
//! between the sender's look and its joining wakes nobody, and stalls until the next keepalive.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use commitwait::{Publisher, Watermark};

use crate::support::harness::{Base, Table, interleave_figures, sample_time};

/// The interval between keepalives. PostgreSQL's is several seconds.
const KEEPALIVE: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_millis(1);

pub(crate) fn compare(name: &str) {
    type Sampler = fn(Duration) -> [f64; 2];
    let senders: [(&str, Sampler); 3] = [
        ("no recheck", sample::<WaitList<false>>),
        ("recheck", sample::<WaitList<true>>),
        ("commitwait", sample::<(Publisher, Watermark)>),
    ];
    let columns = ["commits/s", "stalls in 1,000 commits"];
    let mut table = Table::new(name, "sender", Base::None, columns);
    for (pause, suffix) in
        [(Duration::ZERO, String::new()), (PAUSE, format!(", pausing {PAUSE:?}"))]
    {
        let rows = interleave_figures(3, &senders, |(_, sample)| sample(pause));
        for ((row, _), cells) in senders.iter().zip(rows) {
            table.push(&format!("{row}{suffix}"), cells);
        }
    }
    table.finish();
}

/// The sender sleeps for `pause` after each look that finds nothing, as if it were preempted.
fn sample<F: Flushed>(pause: Duration) -> [f64; 2] {
    let (flushed, (ack, acks)) = (&F::new(), mpsc::channel());
    thread::scope(|scope| {
        let sender = scope.spawn(move || {
            let (mut sent, mut stalls) = (0, 0);
            loop {
                if flushed.get() > sent {
                    sent += 1;
                    if ack.send(()).is_err() {
                        return stalls;
                    }
                } else {
                    thread::sleep(pause);
                    let start = Instant::now();
                    flushed.sleep(sent);
                    stalls += u64::from(start.elapsed() >= KEEPALIVE);
                }
            }
        });
        let (start, mut commits) = (Instant::now(), 0);
        while start.elapsed() < sample_time(500) {
            commits += 1;
            flushed.advance(commits);
            acks.recv().unwrap();
        }
        let seconds = start.elapsed().as_secs_f64();
        // One more commit, which nobody waits for, ends the sender.
        drop(acks);
        flushed.advance(commits + 1);
        let (commits, stalls) = (commits as f64, sender.join().unwrap() as f64);
        [commits / seconds, 1000.0 * stalls / (commits + 1.0)]
    })
}

/// The end of the flushed log.
trait Flushed: Sync {
    fn new() -> Self;
    fn get(&self) -> u64;
    fn advance(&self, lsn: u64);
    /// Returns when it is woken for more than `sent`, or a keepalive is due.
    fn sleep(&self, sent: u64);
}

#[derive(Default)]
struct WaitList<const RECHECK: bool> {
    position: AtomicU64,
    listed: Mutex<bool>,
    woken: Condvar,
}

impl<const RECHECK: bool> Flushed for WaitList<RECHECK> {
    fn new() -> Self {
        WaitList::default()
    }

    fn get(&self) -> u64 {
        self.position.load(SeqCst)
    }

    fn advance(&self, lsn: u64) {
        self.position.store(lsn, SeqCst);
        if std::mem::take(&mut *self.listed.lock().unwrap()) {
            self.woken.notify_one();
        }
    }

    fn sleep(&self, sent: u64) {
        let mut listed = self.listed.lock().unwrap();
        *listed = !(RECHECK && self.get() > sent);
        *self.woken.wait_timeout_while(listed, KEEPALIVE, |listed| *listed).unwrap().0 = false;
    }
}

impl Flushed for (Publisher, Watermark) {
    fn new() -> Self {
        commitwait::watermark(0)
    }

    fn get(&self) -> u64 {
        self.1.get().get()
    }

    fn advance(&self, lsn: u64) {
        self.0.advance(lsn);
    }

    fn sleep(&self, sent: u64) {
        let _ = self.1.wait_blocking_timeout(sent + 1, KEEPALIVE);
    }
}
