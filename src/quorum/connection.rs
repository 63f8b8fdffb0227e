//! The positions that one standby has acknowledged. Only its `StandbyHandle` writes them, and any
//! thread may read them.

use crossbeam_utils::CachePadded;

use super::Ack;
use crate::sync::Ordering::{Acquire, Release};
use crate::sync::{AtomicU64, OnceBox};
use crate::watermark::{Group, Shared};
use crate::{Lsn, Mode};

pub(super) struct Connection {
    pub(super) name: String,
    /// Whether the standby counts in a list that has `*` and does not name it.
    pub(super) matches_wildcard: bool,
    /// The highest position ever acknowledged in each mode. The watermarks are made when someone
    /// first asks for one.
    pub(super) watermarks: OnceBox<Group>,
    /// The last acknowledgement if it had a flush position, and otherwise all zeros.
    vote: CachePadded<AtomicAck>,
    /// The highest positions as of the last acknowledgement that had no flush position. Only the
    /// status reads them.
    unflushed: AtomicAck,
}

impl Connection {
    pub(super) fn new(name: &str, matches_wildcard: bool) -> Connection {
        Connection {
            name: name.to_owned(),
            matches_wildcard,
            watermarks: OnceBox::new(),
            vote: CachePadded::default(),
            unflushed: AtomicAck::default(),
        }
    }

    pub(super) fn watermarks(&self) -> impl Iterator<Item = &Shared> + Clone {
        self.watermarks.get().into_iter().flat_map(|marks| marks.iter()).map(|mark| &*mark.shared)
    }

    #[inline]
    pub(super) fn set_vote(&self, vote: Ack) {
        self.vote.store(vote);
    }

    /// Takes the vote back, for an acknowledgement that has no flush position.
    pub(super) fn abstain(&self, highest: Ack) {
        self.unflushed.store(Ack { flush: Lsn::ZERO, ..highest });
        self.vote.store(Ack::default());
    }

    /// Returns the positions that this connection votes with, which are zero unless it is a
    /// candidate.
    #[inline]
    pub(super) fn vote(&self) -> Ack {
        self.vote.load()
    }

    /// Returns whether the last acknowledgement had a flush position.
    #[inline]
    pub(super) fn is_candidate(&self) -> bool {
        self.vote.get(Mode::Flush) != Lsn::ZERO
    }

    /// Returns the positions that the status shows for this connection.
    pub(super) fn report(&self) -> Ack {
        let vote = self.vote();
        if vote.flush == Lsn::ZERO { self.unflushed.load() } else { vote }
    }
}

/// A position for each mode. A load that races a store may get some of each.
///
/// ORDERING: stores release and loads acquire, so that whoever reads a position also sees every
/// change of membership, and every revision of a vote, that came before it.
#[derive(Default)]
struct AtomicAck([AtomicU64; 3]);

impl AtomicAck {
    #[inline]
    fn load(&self) -> Ack {
        Ack::from_fn(|mode| self.get(mode))
    }

    #[inline]
    fn get(&self, mode: Mode) -> Lsn {
        Lsn::new(self.0[mode as usize].load(Acquire))
    }

    #[inline]
    fn store(&self, ack: Ack) {
        for (position, mode) in self.0.iter().zip(Mode::ALL) {
            position.store(ack.get(mode).get(), Release);
        }
    }
}
