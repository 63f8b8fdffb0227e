//! Follows a node's metrics: its indexes become watermarks, and its terms bound its proposals.
//!
//! The committed log never changes, so one watermark serves for the committed index and one for the
//! applied index. Neither can tell a proposal that it is committed, since another leader's entry may
//! be committed at the same index. Only openraft tells it that. What this module adds is an end to
//! the wait: each term of leadership has a watermark that never moves, and is closed when the term
//! ends.

use std::fmt;
use std::sync::Arc;

use openraft::async_runtime::watch::WatchReceiver;
use openraft::errors::ForwardToLeader;
use openraft::impls::ProgressResponder;
use openraft::raft::ClientWriteResult;
use openraft::storage::RaftStateMachine;
use openraft::type_config::TypeConfigExt;
use openraft::type_config::alias::{InstantOf, LogIdOf, WatchReceiverOf};
use openraft::vote::{RaftLeaderId, RaftVote};
use openraft::{Raft, RaftMetrics, RaftTypeConfig};

use super::proposal::{Proposal, ProposalError, STOPPED};
use crate::sync::{Mutex, lock};
use crate::{Publisher, Watermark, watermark};

/// Commit futures for one openraft node, on any log store. Clones share it.
///
/// The watermarks stand at an entry's index as openraft gives it, so wait for `log_id.index()`.
/// They start at 0, which is the index of a cluster's first membership and of no proposal. They
/// are closed when the node stops.
///
/// Like a clone of the [`Raft`], this keeps the node running until it is shut down.
pub struct Commits<C: RaftTypeConfig, SM: RaftStateMachine<C>> {
    raft: Raft<C, SM>,
    committed: Watermark,
    applied: Watermark,
    term: Arc<Mutex<Option<Term<C>>>>,
}

/// A term in which this node has made proposals.
///
/// Whoever sets or takes it reads the node's metrics under its lock. So every report that is later
/// than the one on which a term was set is compared with that term.
struct Term<C: RaftTypeConfig> {
    leader: C::LeaderId,
    open: Publisher,
}

impl<C: RaftTypeConfig> Term<C> {
    /// Ends the waits of the term's proposals. This runs wakers, so the caller holds no lock.
    fn end(self) {
        self.open.close(format!("this node's leadership of term {} has ended", self.leader.term()));
    }
}

impl<C: RaftTypeConfig, SM: RaftStateMachine<C>> Commits<C, SM> {
    /// Starts a task on openraft's runtime, which follows `raft` until that stops.
    ///
    /// # Panics
    ///
    /// Where that runtime cannot spawn a task, as tokio cannot outside a runtime.
    pub fn new(raft: &Raft<C, SM>) -> Self {
        let mut task = MetricsTask {
            metrics: raft.metrics(),
            committed: watermark(0).0,
            applied: watermark(0).0,
            term: Arc::new(Mutex::new(None)),
            silence_millis_max: raft.config().election_timeout_max.saturating_mul(2),
            cut_off_since: None,
        };
        task.publish();
        let commits = Self {
            raft: raft.clone(),
            committed: task.committed.watermark(),
            applied: task.applied.watermark(),
            term: Arc::clone(&task.term),
        };
        drop(C::spawn(task.run()));
        commits
    }

    /// Returns the index up to which this node knows the log to be committed, and has the entries.
    ///
    /// It does not say whose entry is at an index. To await your own, use [`propose`](Self::propose).
    pub fn committed(&self) -> &Watermark {
        &self.committed
    }

    /// Returns the index up to which this node's state machine has applied the log. For a
    /// linearizable read on a follower, wait here for the index of the leader's read log id.
    pub fn applied(&self) -> &Watermark {
        &self.applied
    }

    /// Submits `data` to this node, and returns without waiting for it to be appended. Proposals
    /// that one task makes in turn are appended in that order.
    ///
    /// # Errors
    ///
    /// [`ProposalError::NotLeader`] if this node does not lead, or has stopped.
    ///
    /// # Cancel safety
    ///
    /// If this is dropped, the entry may still commit.
    pub async fn propose(&self, data: C::D) -> Result<Proposal<C>, ProposalError<C>>
    where
        C: RaftTypeConfig<
            Responder<ClientWriteResult<C>> = ProgressResponder<C, ClientWriteResult<C>>,
        >,
    {
        let (leader, term) = self.current_term().map_err(ProposalError::NotLeader)?;
        let (responder, commit, completion) = ProgressResponder::new();
        // The condition keeps the entry out of any term but the one that the proposal watches.
        let write = self.raft.write(data).with_leader(leader.to_committed()).responder(responder);
        write.await.map_err(|_stopped| ProposalError::NotLeader(ForwardToLeader::empty()))?;
        Ok(Proposal::new(commit, completion, term))
    }

    /// Returns the term that this node leads, and the watermark that is closed when it ends.
    fn current_term(&self) -> Result<(C::LeaderId, Watermark), ForwardToLeader<C>> {
        let mut term = lock(&self.term);
        let leader = self.raft.as_leader()?.leader_id().clone();
        let ended = term.take_if(|term| term.leader != leader);
        let begin = || Term { leader: leader.clone(), open: watermark(0).0 };
        let open = term.get_or_insert_with(begin).open.watermark();
        drop(term);
        ended.into_iter().for_each(Term::end);
        Ok((leader, open))
    }
}

impl<C: RaftTypeConfig, SM: RaftStateMachine<C>> Clone for Commits<C, SM> {
    fn clone(&self) -> Self {
        Self {
            raft: self.raft.clone(),
            committed: self.committed.clone(),
            applied: self.applied.clone(),
            term: Arc::clone(&self.term),
        }
    }
}

impl<C: RaftTypeConfig, SM: RaftStateMachine<C>> fmt::Debug for Commits<C, SM> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Commits")
            .field("committed", &self.committed)
            .field("applied", &self.applied)
            .finish_non_exhaustive()
    }
}

/// The task that follows a node's metrics.
struct MetricsTask<C: RaftTypeConfig> {
    metrics: WatchReceiverOf<C, RaftMetrics<C>>,
    committed: Publisher,
    applied: Publisher,
    term: Arc<Mutex<Option<Term<C>>>>,
    /// How long a leader may go without hearing from a quorum. After that its followers' leases and
    /// election timers have run out, so its term may have ended without its knowing.
    silence_millis_max: u64,
    /// The quorum's last answer before the latest silence that ended a term's proposals. Reports may
    /// be skipped, so this is what tells one silence from the next.
    cut_off_since: Option<InstantOf<C>>,
}

impl<C: RaftTypeConfig> MetricsTask<C> {
    async fn run(mut self) {
        while self.metrics.changed().await.is_ok() && self.publish() {}
        self.publish();
        let failure = self.metrics.borrow_watched().running_state.clone().err();
        let cause = failure.map_or(STOPPED.to_owned(), |fatal| format!("{STOPPED}: {fatal}"));
        let term = lock(&self.term).take();
        let publishers =
            [self.committed, self.applied].into_iter().chain(term.map(|term| term.open));
        publishers.for_each(|publisher| publisher.close(&*cause));
    }

    /// Publishes the latest report. Returns `false` if it says that the node has stopped.
    fn publish(&mut self) -> bool {
        let mut term = lock(&self.term);
        let metrics = self.metrics.borrow_watched();
        let index = |log_id: &Option<LogIdOf<C>>| log_id.as_ref().map_or(0, |id| id.index());
        let (committed, applied) = (index(&metrics.local_committed), index(&metrics.last_applied));
        let is_running = metrics.running_state.is_ok();
        let leading = metrics.state.is_leader().then(|| metrics.vote.leader_id());
        let ended = term.take_if(|term| is_running && leading.is_none_or(|id| *id != term.leader));

        #[allow(deprecated, reason = "its successor goes stale on a leader that is the only voter")]
        let silence = metrics.millis_since_quorum_ack;
        let is_cut_off = silence.is_some_and(|millis| millis > self.silence_millis_max);
        // A leader that is cut off refuses new proposals. Their term stays open, so that they end
        // with that refusal, which tells the caller more than an unknown outcome does.
        let since = metrics.last_quorum_acked.map(|acked| acked.into_inner());
        let is_new = is_cut_off && std::mem::replace(&mut self.cut_off_since, since) != since;
        let cut_off = term.take_if(|_| is_new);
        drop((metrics, term));

        self.committed.advance(committed);
        self.applied.advance(applied);
        ended.into_iter().for_each(Term::end);
        if let Some(Term { leader, open }) = cut_off {
            open.close(format!("the leader of term {} has lost its quorum", leader.term()));
        }
        is_running
    }
}
