//! The state behind a quorum, and the two ways in which it changes.
//!
//! An *acknowledgement* stores positions and takes no lock. A *writer* (a connect, a disconnect, a
//! new policy, the close) replaces the roster under `writer`. Both then count the votes, and
//! neither runs a waker under the lock.
//!
//! ORDERING: each stores, has a `SeqCst` fence, and only then reads what the others stored. Of any
//! two that race, at least one therefore sees both changes and releases what they add up to.
//!
//! A count is published only if, after it, the roster and every candidacy are as they were before
//! it. Otherwise it could pair a position with a policy, or a set of candidates, that had ended
//! before that position was acknowledged.

use std::sync::Arc;

use super::connection::Connection;
use super::counters::Tallies;
use super::roster::Roster;
use super::{Ack, ConnectError, Mode, Policy, Quorum};
use crate::sync::Ordering::{AcqRel, Acquire, Release, SeqCst};
use crate::sync::{ArcSwap, AtomicU64, Mutex, fence, lock};
use crate::watermark::{Ending, Shared, Wakeups};
use crate::{Lsn, Watermark};

pub(super) struct State {
    pub(super) released: [Watermark; 3],
    /// Stands at the number of changes to the status so far.
    pub(super) changes: Watermark,
    changes_made: AtomicU64,
    /// Goes up by one whenever the policy becomes empty or ceases to be; odd while it is empty.
    epoch: AtomicU64,
    roster: ArcSwap<Roster>,
    /// That of `roster`, stored after it. Checking this is cheaper than loading that.
    version: AtomicU64,
    writer: Mutex<()>,
    count_duplicate_names: bool,
    pub(super) tallies: Tallies,
}

/// Tells a wait whether the policy has been empty at any time since it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch(u64);

impl State {
    pub(super) fn new(policy: Policy, start: Lsn, count_duplicate_names: bool) -> State {
        State {
            released: Mode::ALL.map(|_| Watermark::new(start)),
            changes: Watermark::new(Lsn::ZERO),
            changes_made: AtomicU64::new(0),
            epoch: AtomicU64::new(policy.is_none().into()),
            roster: ArcSwap::new(Arc::new(Roster::new(0, policy, Vec::new()))),
            version: AtomicU64::new(0),
            writer: Mutex::new(()),
            count_duplicate_names,
            tallies: Tallies::default(),
        }
    }

    #[inline]
    pub(super) fn released(&self, mode: Mode) -> &Shared {
        &self.released[mode as usize].shared
    }

    /// The watermark that `close` seals first, and which so stands for the whole quorum.
    #[inline]
    pub(super) fn first_closed(&self) -> &Watermark {
        &self.released[0]
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.first_closed().is_closed()
    }

    pub(super) fn roster(&self) -> Arc<Roster> {
        let roster = self.roster.load_full();
        // Its writer may have stalled before `version`. Once anyone has seen a roster, the one
        // before it must not pass for current.
        // ORDERING: as in `is_current` and `install`.
        if self.version.load(Acquire) < roster.version {
            self.version.fetch_max(roster.version, Release); // HELP
        }
        roster
    }

    #[inline]
    pub(super) fn is_current(&self, roster: &Roster) -> bool {
        // ORDERING: acquires the roster that was stored before it.
        self.version.load(Acquire) <= roster.version
    }

    #[inline]
    pub(super) fn epoch(&self) -> Epoch {
        // ORDERING: it is a condition of the wait lists.
        Epoch(self.epoch.load(SeqCst))
    }

    #[inline]
    pub(super) fn was_empty_since(&self, start: Epoch) -> bool {
        start.0 % 2 == 1 || self.epoch() != start
    }

    pub(super) fn set_policy(&self, policy: Policy) {
        let writer = lock(&self.writer);
        let old = self.roster();
        let emptied = policy.is_none() && !old.policy.is_none();
        // ORDERING: the epoch is a condition of the wait lists. It is even whenever a policy can
        // be seen, so whoever has seen one cannot then commit without it.
        if old.policy.is_none() && !policy.is_none() {
            self.epoch.fetch_add(1, SeqCst);
        }
        self.install(old.with_policy(policy));
        if emptied {
            self.epoch.fetch_add(1, SeqCst);
        }
        drop(writer);

        let mut wakeups = Wakeups::default();
        if emptied {
            self.released.iter().for_each(|mark| mark.shared.wake_all(&mut wakeups));
            self.tallies.woke(wakeups.count());
        }
        self.settle(&mut wakeups);
    }

    pub(super) fn connect(&self, name: &str) -> Result<Arc<Connection>, ConnectError> {
        if name.len() > Policy::MAX_NAME_BYTES {
            return Err(ConnectError::NameTooLong);
        }
        let connection = Arc::new(Connection::new(name));
        let _writer = lock(&self.writer);
        let old = self.roster();
        if self.is_closed() {
            return Err(ConnectError::Closed);
        }
        if old.members.len() >= Quorum::MAX_STANDBYS {
            return Err(ConnectError::TooManyStandbys);
        }
        self.install(old.with(&connection, !self.count_duplicate_names));
        Ok(connection)
    }

    pub(super) fn disconnect(&self, connection: &Arc<Connection>) {
        let _writer = lock(&self.writer);
        self.install(self.roster().without(connection));
    }

    /// A connection's own watermark. If it is new, it starts at `highest`.
    pub(super) fn mark(&self, connection: &Connection, mode: Mode, highest: Lsn) -> Watermark {
        // Under the lock, either a close finds it, or it finds the close.
        let _writer = lock(&self.writer);
        let mark = connection.marks[mode as usize].get_or_init(|| Watermark::new(highest).into());
        if let (_, Some(ending)) = self.first_closed().shared.read() {
            mark.shared.seal(ending);
        }
        mark.clone()
    }

    /// [`State::settle`] must follow, once the lock is released.
    fn install(&self, roster: Roster) {
        let version = roster.version;
        self.roster.store(Arc::new(roster));
        // ORDERING: releases the roster.
        self.version.fetch_max(version, Release);
    }

    /// Releases what a new roster covers, and announces the change.
    pub(super) fn settle(&self, wakeups: &mut Wakeups) {
        fence(SeqCst); // ORDERING: the writer's fence; see the top of this file.
        while !self.try_release(&self.roster(), &mut Ack::default(), wakeups) {}
        self.announce_change(wakeups);
    }

    /// Releases what the votes cover. Returns false, having released nothing, if `roster` or a
    /// candidacy changed meanwhile: some other thread has made progress, and the caller retries.
    #[inline]
    pub(super) fn try_release(
        &self,
        roster: &Roster,
        swept: &mut Ack,
        wakeups: &mut Wakeups,
    ) -> bool {
        let lull = roster.lull.as_ref().map(|lull| (lull, lull.before_count()));
        let count = roster.count_votes().filter(|_| self.is_current(roster)); // RECHECK
        let Some(count) = count else { return false };
        self.release(count.covered, swept, wakeups);
        if let Some((lull, start)) = lull {
            lull.after_count(start, count.missing);
        }
        true
    }

    #[inline]
    pub(super) fn all_released(&self) -> Ack {
        Ack::from_fn(|mode| self.released(mode).get())
    }

    /// Advances the watermarks, where `covered` is beyond what the caller has `swept` before.
    #[inline]
    pub(super) fn release(&self, covered: Ack, swept: &mut Ack, wakeups: &mut Wakeups) {
        let woken_before = wakeups.count();
        let mut moved = false;
        for mode in Mode::ALL {
            let lsn = covered.get(mode);
            moved |= lsn > swept.get(mode) && self.released(mode).advance(lsn, wakeups) < lsn;
        }
        *swept = swept.max(covered);
        if moved {
            self.tallies.released();
        }
        self.tallies.woke(wakeups.count() - woken_before);
    }

    pub(super) fn announce_change(&self, wakeups: &mut Wakeups) {
        // ORDERING: each announcement acquires those before it, so whoever sees a count in
        // `changes` sees all the changes that it counts.
        let made = self.changes_made.fetch_add(1, AcqRel) + 1;
        self.changes.shared.advance(Lsn::new(made), wakeups);
    }

    pub(super) fn close(&self, ending: &Ending) {
        // Under the lock, all modes get the same cause and no standby connects unseen.
        let writer = lock(&self.writer);
        let roster = self.roster();
        let standbys = roster.members.iter().flat_map(|member| member.connection.marks());
        let own = self.released.iter().chain([&self.changes]).map(|mark| &*mark.shared);
        let marks = own.chain(standbys.map(|(mark, _)| mark));
        marks.clone().for_each(|mark| mark.seal(ending));
        drop(writer);

        let mut wakeups = Wakeups::default();
        marks.for_each(|mark| mark.wake_all(&mut wakeups));
    }
}
