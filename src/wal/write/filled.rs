//! Turns units that are copied into the ring in any order into one position, below which the ring
//! is filled.
//!
//! There is one bit for each word of the ring, and a writer flips those of its unit. Each bit
//! flips once a lap, so "filled" is 1 on even laps and 0 on odd ones, and nothing is ever cleared.
//! A unit's first bit flips last, so a scan from a unit's start stops at a unit's start.
//!
//! Every writer flips, fences, scans and tries to move `end`. Of two that finish together, the one
//! whose fence is later sees both, so no unit is left behind and no writer waits for another.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};

use crossbeam_utils::CachePadded;

use crate::sync::{AtomicU64, fence};
use crate::wal::allocate;
use crate::wal::error::Result;
use crate::wal::format::record::ALIGN;

const BITS: u64 = u64::BITS as u64;

pub(crate) struct Filled {
    cells: Box<[AtomicU64]>,
    /// The position of bit 0 of lap 0.
    base: u64,
    head: CachePadded<Head>,
}

/// Each writer changes both of these, so they share a cache line.
struct Head {
    end: AtomicU64,
    /// How many appends the next flush would take.
    ///
    /// ORDERING: this is relaxed, and hidden from loom, since it only decides when a flush starts.
    queued: std::sync::atomic::AtomicU64,
}

impl Filled {
    /// Tracks a ring of `capacity` bytes, a power of two and at least 512, from `base`.
    pub(crate) fn new(base: u64, capacity: u64) -> Result<Self> {
        let cells = allocate::zeroed(capacity / ALIGN / BITS)?;
        let head = Head { end: AtomicU64::new(base), queued: 0.into() };
        Ok(Self { cells, base, head: CachePadded::new(head) })
    }

    /// Counts an append that is about to finish, so that no flush takes it before it is counted.
    pub(super) fn count_queued(&self) {
        self.head.queued.fetch_add(1, Relaxed);
    }

    /// Returns how many appends have been counted since the last flush began.
    pub(super) fn queued(&self) -> u64 {
        self.head.queued.load(Relaxed)
    }

    /// Returns that count, and starts it again.
    pub(super) fn take_queued(&self) -> u64 {
        self.head.queued.swap(0, Relaxed)
    }

    /// Marks whole units as filled. Returns the new end of the filled prefix, if this moved it.
    pub(crate) fn finish(&self, units: Range<u64>) -> Option<u64> {
        let (first, mut next) = (self.bit(units.start), self.bit(units.end));
        while next > first {
            let low = first.max((next - 1) / BITS * BITS);
            let mask = (u64::MAX >> (BITS - (next - low))) << (low % BITS);
            // ORDERING: this flip publishes the unit's words, and its later bits, to `scan`.
            self.cell(low).fetch_xor(mask, Release);
            next = low;
        }
        // ORDERING: the fence is `SeqCst`, so that two writers cannot each miss the other's bits.
        fence(SeqCst);

        // ORDERING: `end` carries the words and bits below it from each writer that moves it to the
        // next.
        let mut end = self.head.end.load(Acquire);
        loop {
            // A scan from a stale `end` may misread a later lap's bits; then this swap fails.
            let further = Some(self.scan(end)).filter(|&further| further > end)?;
            match self.head.end.compare_exchange(end, further, AcqRel, Acquire) {
                Ok(_) => return Some(further),
                Err(current) => end = current,
            }
        }
    }

    /// Returns the first position at or above `lsn` that is not filled.
    fn scan(&self, lsn: u64) -> u64 {
        let mut bit = self.bit(lsn);
        loop {
            // ORDERING: this load pairs with the flips in `finish`.
            let cell = self.cell(bit).load(Acquire);
            let is_odd_lap = (bit / BITS) & self.cells.len() as u64 != 0;
            let filled = if is_odd_lap { !cell } else { cell };
            let run = u64::from((filled >> (bit % BITS)).trailing_ones());
            bit += run;
            if run == 0 || !bit.is_multiple_of(BITS) {
                return self.base + bit * ALIGN;
            }
        }
    }

    fn bit(&self, lsn: u64) -> u64 {
        (lsn - self.base) / ALIGN
    }

    fn cell(&self, bit: u64) -> &AtomicU64 {
        &self.cells[(bit / BITS) as usize & (self.cells.len() - 1)]
    }
}

impl fmt::Debug for Filled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Filled").field("end", &self.head.end).finish_non_exhaustive()
    }
}
