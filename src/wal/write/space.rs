//! Room in the ring, handed out first come, first served.
//!
//! Each claim takes the next range of a running total of bytes, and a watermark says how much of
//! that total fits. So a large claim is never overtaken by small ones, and one release admits all
//! that fit. A writer gets its position in the log only once admitted, and can be cancelled until
//! then.
//!
//! An abandoned claim is given back when the watermark reaches it, and no sooner: until then it
//! holds no room, and giving it back would admit those ahead of it into a full ring.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use crate::WaitError;
use crate::sync::{Mutex, lock};
use crate::wal::Error;
use crate::wal::mark::Mark;

#[derive(Debug)]
pub(crate) struct Space {
    /// The end of the last claim.
    claimed: CachePadded<AtomicU64>,
    /// Claims that end at or below this fit.
    admitted: Mark,
    /// This lock is taken by the flusher and by a cancelled writer, but never by one that goes on
    /// to append.
    ledger: Mutex<Ledger>,
}

#[derive(Debug)]
struct Ledger {
    admitted: u64,
    /// Starts and ends of abandoned claims above `admitted`. Neighbours are merged, so there is
    /// at most one entry for each live claim.
    abandoned: BTreeMap<u64, u64>,
}

impl Space {
    pub(crate) fn new(capacity: u64) -> Self {
        Self {
            claimed: CachePadded::new(AtomicU64::new(0)),
            admitted: Mark::new(capacity),
            ledger: Mutex::new(Ledger { admitted: capacity, abandoned: BTreeMap::new() }),
        }
    }

    /// Queues a claim for `bytes` of room.
    pub(crate) fn claim(&self, bytes: u64) -> Claim<'_> {
        // ORDERING: this only fixes the claim's place in the queue. The watermark orders the use of
        // the space.
        let start = self.claimed.fetch_add(bytes, Relaxed);
        Claim { space: self, range: start..start + bytes }
    }

    /// Gives back room that the flusher has finished with.
    pub(crate) fn release(&self, bytes: u64) {
        self.settle(|ledger| ledger.admitted += bytes);
    }

    /// Fails the claims that are waiting.
    pub(crate) fn close(&self, cause: &Error) {
        self.admitted.close(cause);
    }

    /// Waits until the space is closed.
    pub(crate) async fn closed(&self) {
        self.admitted.watermark().closed().await;
    }

    fn abandon(&self, Range { mut start, end }: Range<u64>) {
        self.settle(|Ledger { abandoned, .. }| {
            let end = abandoned.remove(&end).unwrap_or(end);
            if let Some((&before, _)) =
                abandoned.range(..start).next_back().filter(|(_, e)| **e == start)
            {
                start = before;
            }
            abandoned.insert(start, end);
        });
    }

    fn settle(&self, change: impl FnOnce(&mut Ledger)) {
        let mut guard = lock(&self.ledger);
        let ledger = &mut *guard;
        change(ledger);
        while let Some(first) =
            ledger.abandoned.first_entry().filter(|e| *e.key() <= ledger.admitted)
        {
            let (start, end) = first.remove_entry();
            ledger.admitted += end - start;
        }
        let admitted = ledger.admitted;
        drop(guard);
        self.admitted.advance(admitted);
    }

    #[cfg(all(test, not(commitwait_loom)))]
    pub(crate) fn abandoned(&self) -> usize {
        lock(&self.ledger).abandoned.len()
    }
}

/// A place in the queue for room. Dropping it gives the place up.
#[derive(Debug)]
pub(crate) struct Claim<'a> {
    space: &'a Space,
    range: Range<u64>,
}

impl Claim<'_> {
    pub(crate) fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub(crate) fn is_admitted(&self) -> bool {
        self.space.admitted.get() >= self.range.end
    }

    pub(crate) async fn wait(&self) -> Result<(), WaitError> {
        self.space.admitted.watermark().wait(self.range.end).await.map(drop)
    }

    pub(crate) fn wait_blocking(&self) -> Result<(), WaitError> {
        self.space.admitted.watermark().wait_blocking(self.range.end).map(drop)
    }

    /// Keeps the room, which the flusher will release.
    pub(crate) fn keep(&mut self) {
        self.range.end = self.range.start;
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.range.is_empty() {
            self.space.abandon(self.range.clone());
        }
    }
}
