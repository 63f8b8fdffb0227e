//! The state behind a quorum, and the two ways in which it changes.
//!
//! An *acknowledgement* stores positions and takes no lock. A *writer* (a connect, a disconnect, a
//! new policy or requirement, the close) replaces the membership under `writer`. Both then count
//! the votes, and neither runs a waker under the lock.
//!
//! ORDERING: each of the two stores its change, has a `SeqCst` fence, and only then reads what the
//! others stored. Of any two that race, at least one therefore sees both changes and releases what
//! they add up to.
//!
//! A count reads the votes one by one, which is safe for as long as they only rise. An
//! acknowledgement that does anything else *revises* its vote: it lowers a position, or changes
//! whether the standby is a candidate. A count is published only if, after it, the membership and
//! the number of revisions are as they were before it. Otherwise it could pair a position with a
//! policy, a set of candidates or another position that had ended before it was acknowledged.

use std::sync::Arc;

use super::connection::Connection;
use super::counters::ShardedCounters;
use super::membership::{Membership, Tally};
use super::recount::RecountThreshold;
use super::voters::Voters;
use super::{Ack, ConnectError, Mode, Policy, Quorum};
use crate::sync::Ordering::{AcqRel, Acquire, Release, SeqCst};
use crate::sync::{ArcSwap, AtomicBool, AtomicU64, Mutex, fence, lock};
use crate::watermark::{CloseReason, Group, Shared, SharedDemand, Wakeups};
use crate::{Lsn, Watermark};

pub(super) struct State {
    /// The watermarks of the quorum's own tally.
    pub(super) released: [Watermark; 3],
    /// A watermark whose position is the number of changes to the status so far.
    pub(super) changes: Watermark,
    changes_made: AtomicU64,
    /// Increases by one whenever the policy becomes empty or ceases to be empty. It is odd while
    /// the policy is empty.
    epoch: AtomicU64,
    membership: ArcSwap<Membership>,
    /// The version of `membership`, stored after it. Checking the version is cheaper than loading
    /// the membership.
    version: AtomicU64,
    /// How many votes have been revised. Each is stored first, so a count never waits for one.
    ///
    /// ORDERING: release and acquire, so that a count which begins after a revision sees its vote.
    revisions: AtomicU64,
    /// Whether `membership` has requirements, stored after it.
    ///
    /// ORDERING: it is part of the check for demand, and so is `SeqCst`; see `watermark/demand.rs`.
    has_requirements: AtomicBool,
    writer: Mutex<()>,
    count_duplicate_names: bool,
    pub(super) counters: ShardedCounters,
}

/// Tells a wait whether the policy has been empty at any time since it started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Epoch(u64);

impl State {
    pub(super) fn new(policy: Policy, start: Lsn, count_duplicate_names: bool) -> State {
        let released = Group::new([start; 3]);
        State {
            released: (*released).clone(),
            changes: Watermark::new(Lsn::ZERO),
            changes_made: AtomicU64::new(0),
            epoch: AtomicU64::new(policy.is_none().into()),
            membership: ArcSwap::new(Arc::new(Membership::new(policy, released))),
            version: AtomicU64::new(0),
            revisions: AtomicU64::new(0),
            has_requirements: AtomicBool::new(false),
            writer: Mutex::new(()),
            count_duplicate_names,
            counters: ShardedCounters::default(),
        }
    }

    #[inline]
    pub(super) fn released(&self, mode: Mode) -> &Shared {
        &self.released[mode as usize].shared
    }

    /// Returns the watermark that `close` closes first. The quorum counts as closed once that one
    /// is.
    #[inline]
    pub(super) fn first_closed(&self) -> &Watermark {
        &self.released[0]
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.first_closed().shared.is_closed()
    }

    pub(super) fn membership(&self) -> Arc<Membership> {
        let membership = self.membership.load_full();
        // The writer may have stalled before storing `version`, so the reader stores it. Once any
        // thread has seen a membership, `is_current` must be false for the previous one.
        // ORDERING: as in `is_current` and `install`.
        if self.version.load(Acquire) < membership.version {
            self.version.fetch_max(membership.version, Release); // HELP
        }
        membership
    }

    #[inline]
    pub(super) fn is_current(&self, membership: &Membership) -> bool {
        // ORDERING: this load acquires the membership that was stored before it.
        self.version.load(Acquire) <= membership.version
    }

    #[inline]
    pub(super) fn epoch(&self) -> Epoch {
        // ORDERING: waiters recheck the epoch after parking, and the wait list needs that to be
        // `SeqCst`.
        Epoch(self.epoch.load(SeqCst))
    }

    #[inline]
    pub(super) fn was_empty_since(&self, start: Epoch) -> bool {
        start.0 % 2 == 1 || self.epoch() != start
    }

    pub(super) fn set_policy(&self, policy: Policy) {
        let writer = lock(&self.writer);
        let old = self.membership();
        let emptied = policy.is_none() && !old.policy().is_none();
        // ORDERING: waiters recheck the epoch after parking, so it is written with `SeqCst`. It is
        // even whenever a non-empty policy is visible, so a thread that has seen such a policy
        // cannot then commit without it.
        if old.policy().is_none() && !policy.is_none() {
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
            self.counters.woke(wakeups.count());
        }
        self.recount(&mut wakeups);
    }

    pub(super) fn connect(
        &self,
        name: &str,
        matches_wildcard: bool,
    ) -> Result<Arc<Connection>, ConnectError> {
        if name.len() > Policy::MAX_NAME_BYTES {
            return Err(ConnectError::NameTooLong);
        }
        let connection = Arc::new(Connection::new(name, matches_wildcard));
        let _writer = lock(&self.writer);
        let old = self.membership();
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
        self.install(self.membership().without(connection));
    }

    /// Starts to count `policy`, and returns its watermarks. If there is to be no owner, an equal
    /// policy that has none is used instead, if it stands where a new one would.
    pub(super) fn require(&self, policy: Policy, has_owner: bool) -> [Watermark; 3] {
        let writer = lock(&self.writer);
        let old = self.membership();
        let is_same = |other: &&Arc<Tally>| {
            let is_covered = |covered| positions(&other.released).is_within(covered);
            (!has_owner && !other.has_owner && other.voters.policy == policy)
                && self.count(&old, other).is_some_and(is_covered)
        };
        let released = match old.requirements().iter().find(is_same) {
            Some(same) => (*same.released).clone(),
            None => {
                let released = Group::sharing_demand_with(&self.released);
                self.close_if_closed(&released);
                let (marks, voters) = ((*released).clone(), Voters::new(policy, &old.members));
                let new = Arc::new(Tally { voters, released, has_owner });
                self.install(old.with_tallies(|all| all.push(new)));
                marks
            }
        };
        drop(writer);

        self.release_after_change(|tally| tally.released.has(&released), &mut Wakeups::default());
        released
    }

    /// Stops counting the requirement that has these watermarks, and closes them.
    pub(super) fn forget(&self, released: &[Watermark; 3]) {
        let writer = lock(&self.writer);
        let remove = |all: &mut Vec<Arc<Tally>>| all.retain(|other| !other.released.has(released));
        self.install(self.membership().with_tallies(remove));
        drop(writer);

        let mut wakeups = Wakeups::default();
        released.iter().for_each(|mark| mark.shared.mark_closed(&CloseReason::Dropped));
        released.iter().for_each(|mark| mark.shared.wake_all(&mut wakeups));
    }

    /// Returns a connection's own watermarks. If they are new, they start at `highest`.
    pub(super) fn connection_watermarks<'a>(
        &self,
        connection: &'a Connection,
        highest: Ack,
    ) -> &'a Group {
        let _writer = lock(&self.writer);
        let marks = connection.watermarks.get_or_init(|| Box::new(Group::new(highest.to_array())));
        self.close_if_closed(marks);
        marks
    }

    /// Closes new watermarks if the quorum is closed. The caller holds the lock, so that either
    /// `close` finds them, or this call sees the close.
    fn close_if_closed(&self, marks: &Group) {
        if let (_, Some(reason)) = self.first_closed().shared.read() {
            marks.iter().for_each(|mark| mark.shared.mark_closed(reason));
        }
    }

    /// Publishes a new membership. Once it has released the lock, the caller must count the votes
    /// under each policy whose result may have changed.
    fn install(&self, membership: Membership) {
        let version = membership.version;
        let has_requirements = !membership.requirements().is_empty();
        self.membership.store(Arc::new(membership));
        self.has_requirements.store(has_requirements, SeqCst);
        // ORDERING: this write releases the membership.
        self.version.fetch_max(version, Release);
    }

    /// Releases what a new membership covers, and announces the change.
    pub(super) fn recount(&self, wakeups: &mut Wakeups) {
        self.release_after_change(|_| true, wakeups);
        self.announce_change(wakeups);
    }

    /// Releases what the votes cover in each tally that is `chosen`, after a writer's change.
    fn release_after_change(&self, chosen: impl Fn(&Tally) -> bool, wakeups: &mut Wakeups) {
        fence(SeqCst); // ORDERING: the writer's fence; see the top of this file.
        loop {
            let membership = self.membership();
            let mut tallies = membership.tallies.iter().filter(|tally| chosen(tally));
            if tallies.all(|tally| self.try_count_and_release(&membership, tally, wakeups)) {
                return;
            }
        }
    }

    /// Makes every count that is under way start again, after a vote has been revised.
    #[cold]
    pub(super) fn note_revision(&self) {
        self.revisions.fetch_add(1, Release);
    }

    /// Returns the positions that a tally's votes cover. Returns `None` if `membership` was
    /// replaced or a vote was revised meanwhile, since what was read may never have held at once.
    #[inline(always)]
    fn count(&self, membership: &Membership, tally: &Tally) -> Option<Ack> {
        let revisions = self.revisions.load(Acquire);
        let covered = tally.voters.expression.covered();
        let is_unrevised = self.revisions.load(Acquire) == revisions; // RECHECK
        if is_unrevised && self.is_current(membership) { Some(covered) } else { None } // RECHECK
    }

    /// Releases what a tally's votes cover. Returns false, having released nothing, if the
    /// [count](State::count) failed: some other thread has made progress, and the caller retries.
    #[inline(always)]
    pub(super) fn try_count_and_release(
        &self,
        membership: &Membership,
        tally: &Tally,
        wakeups: &mut Wakeups,
    ) -> bool {
        let Voters { expression, threshold, .. } = &tally.voters;
        let count = threshold.as_ref().map(RecountThreshold::begin_count);
        let Some(covered) = self.count(membership, tally) else { return false };
        self.release(tally, covered, wakeups);
        if let Some(count) = count {
            count.finish(expression.missing(covered));
        }
        true
    }

    /// Raises a tally's watermarks to `covered`, and wakes the waits that they cover. It does that
    /// even if another thread has raised them, since that one may have stalled in its sweep.
    #[inline(always)]
    pub(super) fn release(&self, tally: &Tally, covered: Ack, wakeups: &mut Wakeups) {
        if !tally.released.has_swept(covered.to_array()) {
            self.raise_and_sweep(
                &tally.released,
                covered.write,
                covered.flush,
                covered.apply,
                wakeups,
            );
        }
    }

    /// The positions are passed one by one, so that they stay in registers.
    #[inline(never)]
    fn raise_and_sweep(
        &self,
        released: &Group,
        write: Lsn,
        flush: Lsn,
        apply: Lsn,
        wakeups: &mut Wakeups,
    ) {
        if released.raise([write, flush, apply]) {
            self.counters.released();
        }
        let woken_before = wakeups.count();
        released.sweep(wakeups);
        self.counters.woke(wakeups.count() - woken_before);
    }

    pub(super) fn announce_change(&self, wakeups: &mut Wakeups) {
        // ORDERING: each announcement acquires those before it, so whoever sees a count in
        // `changes` sees all the changes that it counts.
        let made = self.changes_made.fetch_add(1, AcqRel) + 1;
        self.changes.shared.advance(Lsn::new(made), wakeups);
    }

    pub(super) fn close(&self, reason: &CloseReason) {
        // The lock ensures that all modes get the same cause, and that no standby connects without
        // being closed.
        let writer = lock(&self.writer);
        let membership = self.membership();
        let standbys = membership.members.iter().flat_map(|member| member.connection.watermarks());
        let released = membership.tallies.iter().flat_map(|tally| tally.released.iter());
        let watermarks = released.chain([&self.changes]).map(|mark| &*mark.shared).chain(standbys);
        watermarks.clone().for_each(|mark| mark.mark_closed(reason));
        drop(writer);

        let mut wakeups = Wakeups::default();
        watermarks.for_each(|mark| mark.wake_all(&mut wakeups));
    }
}

impl SharedDemand for State {
    fn others_have_demand(&self, mode: usize) -> bool {
        let has_demand =
            |tally: &Arc<Tally>| matches!(tally.released[mode].shared.demand(), Some(Ok(())));
        self.has_requirements.load(SeqCst)
            && self.membership().requirements().iter().any(has_demand)
    }
}

/// Returns the position of each mode's watermark.
pub(super) fn positions(marks: &[Watermark; 3]) -> Ack {
    Ack::from_fn(|mode| marks[mode as usize].get())
}
