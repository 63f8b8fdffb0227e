//! The positions that one standby has acknowledged. Only its `StandbyHandle` writes them, and any
//! thread may read them.

use crossbeam_utils::CachePadded;

use super::{Ack, Mode};
use crate::sync::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{AtomicU64, OnceBox};
use crate::watermark::Shared;
use crate::{Lsn, Watermark};

pub(super) struct Connection {
    pub(super) name: String,
    /// Whether the standby counts in a list that has `*` and does not name it.
    pub(super) matches_wildcard: bool,
    /// The highest position ever acknowledged in each mode. The watermarks are made when someone
    /// first asks for one.
    pub(super) watermarks: OnceBox<[Watermark; 3]>,
    vote: CachePadded<Vote>,
    /// The highest positions as of the last acknowledgement whose flush was zero. Only the status
    /// reads them.
    unflushed: [AtomicU64; 3],
}

#[derive(Default)]
struct Vote {
    candidacy: AtomicU64,
    /// The last acknowledgement whose flush was not zero.
    positions: [AtomicU64; 3],
}

/// A version counter for a connection's vote. It rises by one when a connection becomes a candidate
/// or ceases to be one, and by two when it lowers a position. A reader that finds the same value
/// twice knows that what it read in between still holds, and never has to wait for the writer.
#[derive(Clone, Copy)]
pub(super) struct Candidacy(pub(super) u64);

impl Candidacy {
    /// Returns whether the last acknowledgement had a flush position.
    #[inline]
    pub(super) fn is_candidate(self) -> bool {
        self.0 % 2 == 1
    }
}

impl Connection {
    pub(super) fn new(name: &str, matches_wildcard: bool) -> Connection {
        Connection {
            name: name.to_owned(),
            matches_wildcard,
            watermarks: OnceBox::new(),
            vote: CachePadded::default(),
            unflushed: Default::default(),
        }
    }

    pub(super) fn watermarks(&self) -> impl Iterator<Item = (&Shared, Mode)> + Clone {
        self.watermarks.get().into_iter().flatten().map(|mark| &*mark.shared).zip(Mode::ALL)
    }

    /// Stores `ack`, and returns whether that changed the candidacy.
    #[inline]
    pub(super) fn store(&self, ack: Ack, highest: Ack) -> bool {
        // ORDERING: the stores release, so that whoever reads a position also sees every change of
        // policy or candidacy that came before it. The loads are relaxed because they read this
        // handle's own writes.
        let flushed = ack.flush != Lsn::ZERO;
        let mut fell = false;
        if flushed {
            for (position, mode) in self.vote.positions.iter().zip(Mode::ALL) {
                fell |= ack.get(mode).get() < position.load(Relaxed);
                position.store(ack.get(mode).get(), Release);
            }
        } else {
            for (position, mode) in self.unflushed.iter().zip(Mode::ALL) {
                position.store(highest.get(mode).get(), Release);
            }
        }
        let candidacy = Candidacy(self.vote.candidacy.load(Relaxed));
        let changed = candidacy.is_candidate() != flushed;
        if changed || fell {
            self.vote.candidacy.store(candidacy.0 + if changed { 1 } else { 2 }, Release);
        }
        changed
    }

    #[inline]
    pub(super) fn candidacy(&self) -> Candidacy {
        // ORDERING: this load acquires the positions stored before it.
        Candidacy(self.vote.candidacy.load(Acquire))
    }

    /// Returns the positions that the status shows for this connection.
    pub(super) fn report(&self) -> Ack {
        if self.candidacy().is_candidate() {
            return self.positions();
        }
        // ORDERING: these loads pair with the releases in `store`.
        let highest = |mode| Lsn::new(self.unflushed[mode as usize].load(Acquire));
        Ack { flush: Lsn::ZERO, ..Ack::from_fn(highest) }
    }

    /// Returns the positions that this connection votes with. They are valid only for a candidate.
    #[inline]
    pub(super) fn positions(&self) -> Ack {
        // ORDERING: these loads pair with the releases in `store`.
        Ack::from_fn(|mode| Lsn::new(self.vote.positions[mode as usize].load(Acquire)))
    }
}

#[cfg(all(test, not(commitwait_loom)))]
mod tests {
    use super::*;

    #[test]
    fn the_candidacy_rises_whenever_a_vote_is_first_cast_or_taken_back() {
        let connection = Connection::new("a", true);
        for (write, flush, candidacy) in
            [(5, 0, 0), (5, 5, 1), (5, 5, 1), (9, 7, 1), (8, 7, 3), (8, 6, 5), (8, 0, 6), (1, 1, 7)]
        {
            let ack = Ack { write: Lsn::new(write), ..Ack::flushed(flush) };
            connection.store(ack, ack);
            assert_eq!(connection.candidacy().0, candidacy, "after {ack:?}");
        }
    }
}
