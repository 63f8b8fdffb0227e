//! The log's newest bytes, in memory. Writers fill them in parallel, and readers take no lock.
//!
//! Position `p` lives at `p % capacity` until `p + capacity` is reserved. The ring does not stop
//! a writer from overrunning the flusher: writers claim [`Space`](super::write::space) first.
//!
//! A reader may copy words while they are being reused, so they are atomic, and it checks
//! afterwards. The check rests on one fact: `head` never goes back.
//!
//! ```text
//! writer: move `head`, release fence, store words
//! reader: load words, acquire fence, load `head`
//! ```
//!
//! A reader that loaded even one new word therefore sees the `head` that reserved it.

use std::fmt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::{allocate, error};
use crate::sync::{AtomicU64, fence};

const WORD: usize = size_of::<u64>();

/// A flag that is set in `head` once nothing more may be reserved. Positions are multiples of a
/// word.
const SEALED: u64 = 1;

pub(super) struct Ring {
    words: Box<[AtomicU64]>,
    /// The log's end when the ring was made. Nothing below it was ever here.
    base: u64,
    /// The end of the last reservation.
    head: CachePadded<AtomicU64>,
}

/// A read that came too late: the ring holds nothing below `oldest`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Miss {
    pub(super) oldest: u64,
}

impl Ring {
    /// Makes a ring of `capacity` bytes, a power of two, whose first reservation starts at `base`.
    pub(super) fn new(base: u64, capacity: u64) -> error::Result<Self> {
        let words = allocate::zeroed(capacity / WORD as u64)?;
        Ok(Self { words, base, head: CachePadded::new(AtomicU64::new(base)) })
    }

    pub(super) fn base(&self) -> u64 {
        self.base
    }

    pub(super) fn capacity(&self) -> u64 {
        (self.words.len() * WORD) as u64
    }

    /// Reserves whole words, and returns where they start, unless the ring is sealed.
    pub(super) fn reserve(&self, bytes: u64) -> Option<u64> {
        // ORDERING: writers may reserve in a different order from that in which they claimed space.
        // So each relies on another writer having seen that the flusher is done with the space, and
        // `AcqRel` passes that on.
        let mut head = self.head.load(Acquire);
        while head & SEALED == 0 {
            match self.head.compare_exchange(head, head + bytes, AcqRel, Acquire) {
                Ok(start) => {
                    // ORDERING: this fence pairs with the one in `read`.
                    fence(Release);
                    return Some(start);
                }
                Err(current) => head = current,
            }
        }
        None
    }

    /// Refuses all later reservations, and returns the end of the last one.
    pub(super) fn seal(&self) -> u64 {
        // ORDERING: `AcqRel` lets a writer that is refused also see the reason.
        self.head.fetch_or(SEALED, AcqRel) & !SEALED
    }

    /// Stores `bytes` at the reserved, aligned position `lsn`, and zeros to the end of a word.
    pub(super) fn put(&self, lsn: u64, bytes: &[u8]) {
        let (whole, rest) = bytes.as_chunks::<WORD>();
        let (before_wrap, after_wrap) = self.words_at(lsn, whole.len());
        // ORDERING: the writer publishes these words when it marks them as filled.
        for (words, chunks) in [(before_wrap, whole), (after_wrap, &whole[before_wrap.len()..])] {
            for (word, chunk) in words.iter().zip(chunks) {
                word.store(u64::from_ne_bytes(*chunk), Relaxed);
            }
        }
        if !rest.is_empty() {
            let mut last = [0; WORD];
            last[..rest.len()].copy_from_slice(rest);
            let at = self.index(lsn + bytes.len() as u64);
            self.words[at].store(u64::from_ne_bytes(last), Relaxed);
        }
    }

    /// Copies filled bytes that may be reused meanwhile. After a miss, `buf` is garbage.
    pub(super) fn read(&self, lsn: u64, buf: &mut [u8]) -> Result<(), Miss> {
        self.holds(lsn)?;
        self.copy(lsn, buf);
        // ORDERING: this fence pairs with the one in `reserve`.
        fence(Acquire);
        self.holds(lsn)
    }

    /// Copies filled bytes whose space has not been released.
    pub(super) fn copy(&self, lsn: u64, buf: &mut [u8]) {
        // ORDERING: the caller acquired these words when it learnt that they were filled.
        let load = |lsn| self.words[self.index(lsn)].load(Relaxed).to_ne_bytes();
        let end = lsn + buf.len() as u64;

        let skip = lsn as usize % WORD;
        let (first, buf) = buf.split_at_mut(buf.len().min((WORD - skip) % WORD));
        if !first.is_empty() {
            first.copy_from_slice(&load(lsn)[skip..][..first.len()]);
        }
        let (whole, last) = buf.as_chunks_mut::<WORD>();
        let (before_wrap, after_wrap) = self.words_at(lsn + first.len() as u64, whole.len());
        let (front, back) = whole.split_at_mut(before_wrap.len());
        for (words, chunks) in [(before_wrap, front), (after_wrap, back)] {
            for (word, chunk) in words.iter().zip(chunks) {
                *chunk = word.load(Relaxed).to_ne_bytes();
            }
        }
        if !last.is_empty() {
            last.copy_from_slice(&load(end)[..last.len()]);
        }
    }

    /// Succeeds if `lsn` and all that follows it, filled or not, was still in the ring when `head`
    /// was read.
    pub(super) fn holds(&self, lsn: u64) -> Result<(), Miss> {
        // ORDERING: after a miss the reader goes to the file, so it must see the flusher's write,
        // which came before the reservation that took the bytes away.
        let head = self.head.load(Acquire) & !SEALED;
        let oldest = head.saturating_sub(self.capacity()).max(self.base);
        if lsn >= oldest { Ok(()) } else { Err(Miss { oldest }) }
    }

    fn index(&self, lsn: u64) -> usize {
        (lsn / WORD as u64) as usize & (self.words.len() - 1)
    }

    /// Returns the `count` words from `lsn`: those before the ring wraps, and those after.
    fn words_at(&self, lsn: u64, count: usize) -> (&[AtomicU64], &[AtomicU64]) {
        let (front, back) = self.words.split_at(self.index(lsn));
        let before_wrap = count.min(back.len());
        (&back[..before_wrap], &front[..count - before_wrap])
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring").field("capacity", &self.capacity()).finish_non_exhaustive()
    }
}
