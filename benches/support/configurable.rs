//! The list, with what a service would have to add before it could use it: a policy that is set at
//! run time, standbys that come and go, a close, and counters.
//!
//! It keeps the bare list's speed wherever it can. A standby counts outside the lock, under a copy
//! of the policy, and all counters but one are plain numbers under the lock that is taken anyway.

#![allow(refining_impl_trait, reason = "a wait may give any output")]

use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll, Waker};

use arrayvec::ArrayVec;
use commitwait::{Ack, Mode};
use crossbeam_utils::CachePadded;

use super::list::Queue;
use super::quorums::AnyTwo;

const MAX_VOTERS: usize = 32;

#[derive(Default)]
pub(crate) struct Configurable {
    // These three are written under the lock.
    released: [AtomicU64; 3],
    version: CachePadded<AtomicU64>,
    is_closed: CachePadded<AtomicBool>,
    fast_path_hits: AtomicU64,
    locked: Mutex<Locked>,
}

#[derive(Default)]
struct Locked {
    queues: [Queue; 3],
    counters: Counters,
    needed: usize,
    names: Vec<String>,
    connected: Vec<(String, Arc<Positions>)>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    sleeps: u64,
    releases: u64,
    wakeups: u64,
    cancellations: u64,
}

type Positions = CachePadded<[AtomicU64; 3]>;

pub(crate) struct Standby {
    positions: Arc<Positions>,
    /// The policy, as of this version.
    version: u64,
    needed: usize,
    voters: Vec<Arc<Positions>>,
}

pub(crate) struct Closed;

impl Configurable {
    /// Waits for any `needed` of `names`, from the next acknowledgement on.
    pub(crate) fn set_policy(&self, needed: usize, names: &[&str]) {
        assert!(needed > 0 && names.len() <= MAX_VOTERS);
        let mut locked = self.change();
        (locked.needed, locked.names) = (needed, names.iter().map(|&name| name.into()).collect());
    }

    pub(crate) fn disconnect(&self, name: &str) {
        self.change().connected.retain(|(other, _)| other != name);
    }

    pub(crate) fn close(&self) {
        let locked = self.change();
        self.is_closed.store(true, Release);
        self.wake(locked, [u64::MAX; 3]);
    }

    pub(crate) fn counters(&self) -> (Counters, u64) {
        (self.lock().counters, self.fast_path_hits.load(Relaxed))
    }

    fn lock(&self) -> MutexGuard<'_, Locked> {
        self.locked.lock().unwrap()
    }

    /// Takes the lock, and makes every standby copy the policy again.
    fn change(&self) -> MutexGuard<'_, Locked> {
        let locked = self.lock();
        self.version.fetch_add(1, SeqCst);
        locked
    }

    fn ack(&self, standby: &mut Standby, ack: Ack) -> Result<(), Closed> {
        for (position, mode) in standby.positions.iter().zip(Mode::ALL) {
            position.store(ack.get(mode).get(), Release);
        }
        // ORDERING: with no lock between them, two standbys could each miss the other's reply.
        fence(SeqCst);
        loop {
            if self.version.load(Acquire) != standby.version {
                self.copy_policy(standby)?;
            }
            let covered = standby.count();
            if self.released.iter().zip(covered).all(|(old, new)| old.load(Acquire) >= new) {
                return Ok(());
            }
            let mut locked = self.lock();
            if self.version.load(Relaxed) == standby.version {
                for (old, new) in self.released.iter().zip(covered) {
                    old.store(new.max(old.load(Relaxed)), Release);
                }
                locked.counters.releases += 1;
                self.wake(locked, covered);
                return Ok(());
            }
        }
    }

    #[cold]
    fn copy_policy(&self, standby: &mut Standby) -> Result<(), Closed> {
        let locked = self.lock();
        if self.is_closed.load(Relaxed) {
            return Err(Closed);
        }
        let listed = locked.connected.iter().filter(|(name, _)| locked.names.contains(name));
        standby.voters = listed.map(|(_, positions)| Arc::clone(positions)).collect();
        (standby.version, standby.needed) = (self.version.load(Relaxed), locked.needed);
        Ok(())
    }

    /// Wakes the waits up to `positions`, after the unlock.
    fn wake<'a>(&'a self, mut locked: MutexGuard<'a, Locked>, positions: [u64; 3]) {
        let mut wakers = ArrayVec::<Waker, 128>::new();
        loop {
            for (queue, position) in locked.queues.iter_mut().zip(positions) {
                while !wakers.is_full()
                    && let Some(waker) = queue.pop_covered(position)
                {
                    wakers.push(waker);
                }
            }
            locked.counters.wakeups += wakers.len() as u64;
            drop(locked);
            let more = wakers.is_full();
            wakers.drain(..).for_each(Waker::wake);
            if !more {
                return;
            }
            locked = self.lock();
        }
    }
}

impl Standby {
    /// Returns the position that enough voters have in each mode.
    fn count(&self) -> [u64; 3] {
        std::array::from_fn(|mode| match (self.needed, &*self.voters) {
            // The usual majority needs no sorting.
            (2, [a, b, c]) => {
                let [a, b, c] = [a, b, c].map(|voter| voter[mode].load(Acquire));
                a.min(b).max(a.max(b).min(c))
            }
            _ => self.select(mode),
        })
    }

    #[inline(never)]
    fn select(&self, mode: usize) -> u64 {
        let mut positions: ArrayVec<_, MAX_VOTERS> =
            self.voters.iter().map(|voter| voter[mode].load(Acquire)).collect();
        let rank = positions.len().checked_sub(self.needed);
        rank.map_or(0, |rank| *positions.select_nth_unstable(rank).1)
    }
}

impl AnyTwo for Configurable {
    type Standby = Standby;

    fn new() -> Self {
        let list = Configurable::default();
        list.set_policy(2, &["s0", "s1", "s2"]);
        list
    }

    fn connect(&self, index: usize) -> Standby {
        let (name, positions) = (format!("s{index}"), Arc::default());
        self.disconnect(&name);
        self.change().connected.push((name, Arc::clone(&positions)));
        Standby { positions, version: 0, needed: 0, voters: Vec::new() }
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        Wait { list: self, mode: Mode::Flush as usize, lsn, node: 0 }
    }

    fn drain(&self, standby: &mut Standby, replies: &[Ack]) {
        assert!(self.ack(standby, replies[replies.len() - 1]).is_ok());
    }
}

struct Wait<'a> {
    list: &'a Configurable,
    mode: usize,
    lsn: u64,
    /// The wait's node, which it owns only while it has no outcome.
    node: u32,
}

impl Wait<'_> {
    #[inline(always)]
    fn outcome(&self) -> Option<Result<u64, Closed>> {
        // The position is final once the list is closed, so it is read second.
        let is_closed = self.list.is_closed.load(Acquire);
        let released = self.list.released[self.mode].load(Acquire);
        if released >= self.lsn { Some(Ok(released)) } else { is_closed.then_some(Err(Closed)) }
    }

    /// Returns the outcome, or else queues `waker`.
    #[inline(always)]
    fn park(&mut self, waker: Waker) -> Option<Result<u64, Closed>> {
        let mut locked = self.list.lock();
        let outcome = self.outcome();
        if outcome.is_none() && self.node == 0 {
            self.node = locked.queues[self.mode].insert(self.lsn, waker);
            locked.counters.sleeps += 1;
        } else if outcome.is_none() {
            locked.queues[self.mode].set_waker(self.node, waker);
        }
        outcome
    }
}

impl Future for Wait<'_> {
    type Output = Result<u64, Closed>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(outcome) = self.outcome().or_else(|| self.park(cx.waker().clone())) else {
            return Poll::Pending;
        };
        if std::mem::take(&mut self.node) == 0 {
            self.list.fast_path_hits.fetch_add(1, Relaxed);
        }
        Poll::Ready(outcome)
    }
}

impl Drop for Wait<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.node != 0 && self.outcome().is_none() {
            let mut locked = self.list.lock();
            if self.outcome().is_none() {
                locked.queues[self.mode].remove(self.node);
                locked.counters.cancellations += 1;
            }
        }
    }
}
