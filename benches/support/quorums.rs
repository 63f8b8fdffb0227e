//! Ways to wait for two standbys of three: ours, and PostgreSQL's with and without its patches.

#![allow(refining_impl_trait, reason = "a wait may give any output")]

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use commitwait::{Ack, Mode, Quorum, StandbyHandle};
use crossbeam_utils::CachePadded;

use super::list::{List, Lock, Queue};

/// Three standbys under `ANY 2`.
pub(crate) trait AnyTwo: Send + Sync + 'static {
    type Standby: Send;

    fn new() -> Self;
    fn connect(&self, index: usize) -> Self::Standby;
    /// Waits for the flush.
    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send;
    /// Takes the replies that were in a standby's socket together.
    fn drain(&self, standby: &mut Self::Standby, replies: &[Ack]);
}

impl AnyTwo for Quorum {
    type Standby = StandbyHandle;

    fn new() -> Self {
        Quorum::new("ANY 2 (s0, s1, s2)".parse().unwrap())
    }

    fn connect(&self, index: usize) -> StandbyHandle {
        Quorum::connect(self, format!("s{index}")).unwrap()
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        Quorum::wait(self, lsn, Mode::Flush)
    }

    fn drain(&self, standby: &mut StandbyHandle, replies: &[Ack]) {
        let mut batch = standby.batch();
        replies.iter().for_each(|&reply| batch.ack(reply).unwrap());
    }
}

// How far the release of a `SyncRep` is patched. Each level has the patches of those before it.
pub(crate) const WAKE_AFTER_UNLOCK: u8 = 1;
pub(crate) const COUNT_OUTSIDE_LOCK: u8 = 2;
pub(crate) const RELEASE_PER_BATCH: u8 = 3;

/// A [`SyncRep`] with every patch.
pub(crate) type Patched<L> = SyncRep<L, RELEASE_PER_BATCH, true>;

/// PostgreSQL's `syncrep.c` on the list: a queue for each mode, and positions for each standby.
///
/// It does less work than PostgreSQL or commitwait: the policy and the standbys are compiled in,
/// the positions need no spinlock, and it keeps no counters.
pub(crate) struct SyncRep<L, const LEVEL: u8, const FAST_PATH: bool> {
    standbys: [CachePadded<[AtomicU64; 3]>; 3],
    list: List<L, 3>,
}

impl<L: Lock<[Queue; 3]>, const LEVEL: u8, const FAST_PATH: bool> SyncRep<L, LEVEL, FAST_PATH> {
    fn reply(&self, standby: usize, reply: Ack) {
        for (position, mode) in self.standbys[standby].iter().zip(Mode::ALL) {
            position.store(reply.get(mode).get(), Release);
        }
        if LEVEL >= COUNT_OUTSIDE_LOCK {
            // ORDERING: with no lock between them, two standbys could each miss the other's reply.
            fence(SeqCst);
            let positions = self.count();
            if self.list.would_advance(positions) {
                self.list.release(|| positions);
            }
        } else if LEVEL >= WAKE_AFTER_UNLOCK {
            self.list.release(|| self.count());
        } else {
            self.list.release_under_lock(|| self.count());
        }
    }

    /// Returns the second highest position in each mode.
    fn count(&self) -> [u64; 3] {
        std::array::from_fn(|mode| {
            let [a, b, c] = self.standbys.each_ref().map(|standby| standby[mode].load(Acquire));
            a.min(b).max(a.max(b).min(c))
        })
    }
}

impl<L: Lock<[Queue; 3]>, const LEVEL: u8, const FAST_PATH: bool> AnyTwo
    for SyncRep<L, LEVEL, FAST_PATH>
{
    type Standby = usize;

    fn new() -> Self {
        SyncRep {
            standbys: std::array::from_fn(|_| CachePadded::new(Default::default())),
            list: List::new(),
        }
    }

    fn connect(&self, index: usize) -> usize {
        index
    }

    fn wait(&self, lsn: u64) -> impl Future<Output: Sized> + Send {
        self.list.wait_in::<FAST_PATH>(Mode::Flush as usize, lsn)
    }

    fn drain(&self, standby: &mut usize, replies: &[Ack]) {
        let superseded = if LEVEL >= RELEASE_PER_BATCH { replies.len() - 1 } else { 0 };
        replies[superseded..].iter().for_each(|&reply| self.reply(*standby, reply));
    }
}
