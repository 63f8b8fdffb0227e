//! What a primary's log has beyond a standby's: the quorum, and the right to take records.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Log;
use super::barrier::Rounds;
use super::requirements::Requirements;
use crate::replication::error::{Error, ErrorKind, Result};
use crate::replication::proto::configuration::MemberSet;
use crate::replication::proto::hard_state::HardState;
use crate::replication::proto::identity::Activity;
use crate::replication::proto::progress::Began;
use crate::sync::lock;
use crate::wal::Wal;
use crate::wal::replica::FIRST_LSN;
use crate::{Lsn, Mode, Policy, Publisher, Quorum, StandbyHandle, WaitError, Watermark};

/// How long a request waits for a primary that is starting.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Leadership {
    pub(crate) quorum: Quorum,
    pub(crate) requirements: Requirements,
    pub(crate) rounds: Rounds,
    /// The name under which the primary votes for itself.
    pub(crate) name: Option<String>,
    /// Its place in the quorum, until it begins to vote.
    own_vote: Mutex<Option<StandbyHandle>>,
    phase: Mutex<Phase>,
    /// Appends wait until this has moved.
    gate: (Publisher, Watermark),
    /// For each mode, the latest position at which the acknowledgements of any stream begin.
    ///
    /// ORDERING: Relaxed. It rises before that stream's first acknowledgement, which a wait acquires
    /// through the watermark that it moves.
    latest_began: [AtomicU64; 3],
    /// The position up to which the primary's own vote may have released commits with no standby.
    ///
    /// ORDERING: Relaxed. It rises before such a policy is set, and a wait acquires that through
    /// the watermark that the policy moves. It falls only to the log's end, once the policy is gone.
    alone_up_to: AtomicU64,
}

/// A primary goes down this list, and may skip steps.
pub(crate) enum Phase {
    /// It is asking its hosts whether it is still the primary.
    Asking,
    /// Its directory is a copy, so it must win a new term. `needs` says who has yet to answer.
    Electing {
        needs: String,
        proposal: Option<MemberSet>,
    },
    Leading,
    /// It takes no more records. Until `handed_over_at`, a candidate may still need its log.
    Deposed {
        cause: Error,
        has_successor: bool,
        handed_over_at: Instant,
    },
}

impl Leadership {
    /// Makes the leader of `wal`, which takes no records until [`Log::begin`].
    pub(crate) fn new(wal: &Wal, state: &HardState) -> Result<Leadership> {
        let wrong = |error| ErrorKind::Log.error("the stored policies are wrong").caused_by(error);
        // Nothing is released yet: the local log says nothing of what the standbys hold.
        let quorum = Quorum::new(state.own_configuration().awaited().map_err(wrong)?);
        let join = |quorum: &Quorum| {
            let vote = state.name.as_deref().map(|name| quorum.connect_by_name_only(name));
            vote.transpose().map_err(|error| ErrorKind::Invalid.error(error))
        };
        let confirmations = Quorum::new(quorum.policy());
        let (own_vote, own_confirmation) = (Mutex::new(join(&quorum)?), join(&confirmations)?);
        let gate = crate::watermark(Lsn::ZERO);
        wal.hold_appends(gate.1.clone());
        let is_alone = is_met_alone(&quorum.policy(), state.name.as_deref());
        Ok(Leadership {
            quorum,
            requirements: Requirements::default(),
            rounds: Rounds::new(confirmations, own_confirmation, wal.end()),
            name: state.name.clone(),
            own_vote,
            phase: Mutex::new(Phase::Asking),
            gate,
            latest_began: Default::default(),
            alone_up_to: AtomicU64::new(if is_alone { u64::MAX } else { 0 }),
        })
    }

    /// Has commits in `wal` wait for `policy`.
    pub(super) fn set_commit_policy(&self, policy: Policy, wal: &Wal) {
        let is_alone = is_met_alone(&policy, self.name.as_deref());
        if is_alone {
            self.alone_up_to.store(u64::MAX, Relaxed);
        }
        self.quorum.set_policy(policy);
        if !is_alone {
            self.alone_up_to.fetch_min(wal.end().get(), Relaxed);
        }
    }

    /// Returns `true` if the commit at `lsn` may have been released on the primary's own vote alone.
    #[inline]
    pub(crate) fn may_be_alone(&self, lsn: Lsn) -> bool {
        lsn.get() <= self.alone_up_to.load(Relaxed) && lsn > Lsn::ZERO
    }

    /// Returns `true` if the primary has ever taken records, and takes no lock.
    pub(super) fn has_begun(&self) -> bool {
        self.gate.1.get() > Lsn::ZERO
    }

    pub(crate) fn phase(&self) -> MutexGuard<'_, Phase> {
        lock(&self.phase)
    }

    pub(super) fn take_own_vote(&self) -> Option<StandbyHandle> {
        lock(&self.own_vote).take()
    }

    pub(crate) fn activity(&self) -> Activity {
        match *self.phase() {
            Phase::Asking | Phase::Electing { .. } => Activity::Starting,
            Phase::Leading => Activity::Leading,
            Phase::Deposed { .. } => Activity::Deposed,
        }
    }

    /// Fails unless the primary takes records.
    pub(crate) fn check_leading(&self) -> Result<()> {
        match &*self.phase() {
            Phase::Leading => Ok(()),
            Phase::Asking => {
                Err(ErrorKind::Unavailable.error("this primary is starting; try again later"))
            }
            Phase::Electing { needs, .. } => Err(ErrorKind::Unavailable.error(format_args!(
                "this primary's directory is a copy, and may lack commits: {needs}; if the \
                 original still runs, stop this copy; otherwise start those nodes, or if they are \
                 gone for good, run: commitwait policy URL '{}' --force",
                self.quorum.policy()
            ))),
            Phase::Deposed { cause, .. } => Err(cause.clone()),
        }
    }

    /// Returns whether `voters` satisfy `policy`, together with this primary's own vote.
    pub(crate) fn is_met(&self, policy: &Policy, voters: &[impl AsRef<str>]) -> bool {
        let is_own =
            |name: &str| self.name.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name));
        let standbys =
            Vec::from_iter(voters.iter().map(AsRef::as_ref).filter(|name| !is_own(name)));
        policy.is_satisfied_with(self.name.as_deref(), &standbys)
    }

    /// Notes where a stream's acknowledgements begin. This must come before its first.
    pub(super) fn note_began(&self, began: Began) {
        for mode in Mode::ALL {
            self.latest_began[mode as usize].fetch_max(began.get(mode).get(), Relaxed);
        }
    }

    /// Returns `true` if a peer that skipped the commit at `lsn` may have acknowledged it in `mode`.
    #[inline]
    pub(crate) fn may_be_skipped(&self, lsn: Lsn, mode: Mode) -> bool {
        lsn.get() <= self.latest_began[mode as usize].load(Relaxed) && lsn.get() > FIRST_LSN
    }
}

/// Returns `true` if `policy` is not empty, and yet the primary called `name` meets it with no standby.
pub(super) fn is_met_alone(policy: &Policy, name: Option<&str>) -> bool {
    !policy.is_none() && policy.is_satisfied_with(name, &[])
}

impl Log {
    /// Lets a primary that is starting take records.
    pub(crate) fn begin(&self) {
        let Some(leader) = self.leader.as_ref().filter(|it| it.activity() == Activity::Starting)
        else {
            return;
        };
        if let Some(bytes) = self.context.settings.limits.max_unreleased_bytes {
            self.wal.limit_appends(self.released().clone(), bytes);
        }
        *leader.phase() = Phase::Leading;
        leader.gate.0.advance(1);
        self.context.announce_change();
    }

    /// Waits while this is a primary that is starting, and returns `true` if it then leads.
    pub(super) async fn has_begun(&self) -> bool {
        let Some(leader) = &self.leader else { return false };
        let activity = || Some(leader.activity()).filter(|&it| it != Activity::Starting);
        self.context.wait_for(activity).await == Activity::Leading
    }

    /// Fails on a primary that does not lead, once it has had a moment to start.
    pub(crate) async fn check_begun(&self) -> Result<()> {
        let Some(leader) = &self.leader else { return Ok(()) };
        let _ = timeout(START_TIMEOUT, self.has_begun()).await;
        leader.check_leading()
    }

    /// Fails unless the peers that `policy` asks for have acknowledged the commit at `lsn` itself in
    /// `mode`, and not just a later part of the log.
    pub(crate) fn check_held(
        &self,
        policy: &Policy,
        lsn: Lsn,
        mode: Mode,
    ) -> Result<(), WaitError> {
        let is_held = |leader: &Leadership| {
            !leader.may_be_skipped(lsn, mode)
                || leader.is_met(policy, &self.peers.holders(lsn, mode))
        };
        if self.leader.as_deref().is_some_and(is_held) {
            return Ok(());
        }
        let (what, done) = match mode {
            Mode::Write | Mode::Flush => ("a standby's copy of the log", "stored"),
            Mode::Apply => ("what a standby has applied", "applied"),
        };
        let cause = format!(
            "{what} begins after this position, and those that are known to have {done} it do not \
             satisfy {policy}"
        );
        Err(WaitError::unverified(lsn, cause))
    }

    /// The watermarks on which commits wait for standbys.
    pub(super) fn awaited_marks(&self) -> Vec<Watermark> {
        let Some(leader) = &self.leader else { return Vec::new() };
        let own = Mode::ALL.map(|mode| leader.quorum.watermark(mode));
        own.into_iter().chain(leader.requirements.watermarks()).collect()
    }

    /// Waits until a primary's whole log is released, in each mode and requirement that has waiters.
    pub(crate) async fn finish_commits(&self) {
        for mark in self.awaited_marks() {
            if mark.waiting() > 0 {
                let _ = mark.wait(self.wal.end()).await;
            }
        }
    }
}
